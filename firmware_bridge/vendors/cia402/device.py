"""Emulated CiA 402 drives. Like real ones, they hold their last torque until told to watch a heartbeat."""

import math
import struct
from collections.abc import Sequence

from firmware_bridge.device import Device, Nameplate
from firmware_bridge.drives import Feedback, Plant
from firmware_bridge.links.link import Link
from firmware_bridge.vendors.cia402 import profile
from firmware_bridge.vendors.cia402.node import EmulatedNode
from firmware_bridge.vendors.cia402.profile import State
from firmware_bridge.vendors.cia402.settings import Cia402Setup, nodes

OVERCURRENT = 0x2310


class Cia402Device(Device):
    def __init__(self, link: Link, setup: Cia402Setup, plant: Plant, nameplates: Sequence[Nameplate]) -> None:
        super().__init__(link, setup, plant, nameplates)
        self._settings = setup.drives
        self.nodes = [
            EmulatedNode(node, self.send, self._dictionary(drive), nameplates[drive].timeout_s > 0)
            for drive, node in enumerate(nodes(setup))
        ]

    def trip(self, drive: int) -> None:
        self.nodes[drive].fail(OVERCURRENT)

    def on_frame(self, frame_id: int, data: bytes, now: float) -> None:
        for drive, node in enumerate(self.nodes):
            if frame_id in (profile.SYNC, profile.SDO_REQUEST + node.node):
                self._sample(drive)
            node.take(frame_id, data, now)

    def update(self, now: float) -> None:
        for drive, node in enumerate(self.nodes):
            node.watch(now)
            if node.state is State.OPERATING:
                limit = node.get(profile.MAX_TORQUE)
                in_torque_mode = any(node.get(profile.MODE) == number for number, _ in profile.MODES.values())
                share = min(max(node.get(profile.TARGET_TORQUE), -limit), limit) * in_torque_mode
                self.apply(drive, share * self._rated_torque_nm(drive) / 1000)
            else:
                self.switch_off(drive)

    def _rated_torque_nm(self, drive: int) -> float:
        return (
            self._settings[drive].rated_torque_nm
            or math.ceil(self.nameplates[drive].torque_max_nm * 1e3) / 1e3
        )

    def _dictionary(self, drive: int) -> dict[profile.Entry, float]:
        plate, settings, rated_nm = (
            self.nameplates[drive],
            self._settings[drive],
            self._rated_torque_nm(drive),
        )
        sources = (*settings.fast_sources(), *settings.slow_sources())
        measured = (profile.TORQUE, profile.VELOCITY, profile.POSITION, profile.CURRENT, profile.DC_VOLTAGE)
        return dict.fromkeys((*measured, *(source.entry for source in sources)), 0.0) | {
            profile.RATED_TORQUE: round(rated_nm * 1e3),
            profile.RATED_CURRENT: round(plate.current_max_a * 1e3),
            profile.MAX_TORQUE: min(math.ceil(1000 * plate.torque_max_nm / rated_nm), 0xFFFF),
            profile.MAX_CURRENT: 1000,
        }

    def _sample(self, drive: int) -> None:
        measured, node, settings = self.measure(drive), self.nodes[drive], self._settings[drive]
        measured[Feedback.CURRENT] /= self.nameplates[drive].current_max_a
        counts = {
            profile.TORQUE: 1000 * measured[Feedback.TORQUE] / self._rated_torque_nm(drive),
            profile.VELOCITY: measured[Feedback.SPEED] / settings.rad_s_per_count,
        }
        for source in (*settings.fast_sources(), *settings.slow_sources()):
            counts[source.entry] = (measured[source.row] - source.offset) / source.gain
        for entry, count in counts.items():
            if entry.code == "f":
                node.objects[entry[:2]] = struct.pack("<f", count)
            else:
                node.set(entry, round(count))
