"""Emulated VESCs: the first on the port, the others behind it. Nothing latches, as on the real ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from firmware_bridge.device import Device, Nameplate
from firmware_bridge.drives import Feedback, Plant
from firmware_bridge.links.link import Link
from firmware_bridge.vendors.vesc import packets
from firmware_bridge.vendors.vesc.settings import VescSetup, forwarded_ids

FAULT_STOP_S = 0.5
OVERCURRENT = 4
SMALLEST_CURRENT_A = 0.05
CONFIGURATION_BYTES = 400


@dataclass
class Vesc:
    unit: int
    current_a: float = 0.0
    fed_at: float = -math.inf
    fault_until: float = -math.inf


class VescDevice(Device):
    firmware = (6, 5)
    hardware = packets.EMULATOR_NAME

    def __init__(self, link: Link, setup: VescSetup, plant: Plant, nameplates: Sequence[Nameplate]) -> None:
        super().__init__(link, setup, plant, nameplates)
        routes = forwarded_ids(setup)
        spare = next(unit for unit in range(23, 255) if unit not in routes)
        self.vescs = [Vesc(spare if route is None else route) for route in routes]
        self._drive_at = {route: drive for drive, route in enumerate(routes)}
        self._settings = setup.drives
        self._now = 0.0

    def trip(self, drive: int) -> None:
        self.vescs[drive].fault_until = self._now + FAULT_STOP_S

    def on_frame(self, frame_id: int, data: bytes, now: float) -> None:
        route = None
        if frame_id == packets.FORWARD_CAN and len(data) >= 2:
            route, frame_id, data = data[0], data[1], data[2:]
        if (drive := self._drive_at.get(route)) is None:
            return
        vesc = self.vescs[drive]
        if frame_id == packets.SET_CURRENT and len(data) == 4:
            vesc.current_a, vesc.fed_at = int.from_bytes(data, signed=True) / 1000, now
        elif frame_id == packets.ALIVE:
            vesc.fed_at = now
        elif frame_id == packets.GET_VALUES:
            self.send(frame_id, packets.pack_values(packets.ALL_VALUES, self._values(drive, now)))
        elif frame_id == packets.GET_VALUES_SELECTIVE and len(data) == 4:
            self.send(frame_id, data + packets.pack_values(int.from_bytes(data), self._values(drive, now)))
        elif reply := self._describe(drive, frame_id):
            self.send(frame_id, reply)

    def update(self, now: float) -> None:
        self._now = now
        for drive, vesc in enumerate(self.vescs):
            if self._timed_out(drive, now) or now < vesc.fault_until:
                vesc.current_a = 0.0
            if abs(vesc.current_a) >= SMALLEST_CURRENT_A:
                self.apply(drive, vesc.current_a * self._settings[drive].nm_per_a)
            else:
                self.switch_off(drive)

    def _timed_out(self, drive: int, now: float) -> bool:
        return 0 < self.nameplates[drive].timeout_s < now - self.vescs[drive].fed_at

    def _values(self, drive: int, now: float) -> dict[str, float]:
        measured, settings, vesc = self.measure(drive), self._settings[drive], self.vescs[drive]
        return {
            "fet_c": measured[Feedback.TEMPERATURE],
            "motor_c": measured[Feedback.TEMPERATURE],
            "q_a": measured[Feedback.TORQUE] / settings.nm_per_a,
            "erpm": measured[Feedback.SPEED] / settings.rad_s_per_erpm,
            "input_v": measured[Feedback.DC_VOLTAGE],
            "tachometer": measured[Feedback.POSITION] / settings.rad_per_count,
            "fault": OVERCURRENT * (now < vesc.fault_until),
            "unit": vesc.unit,
            "status": packets.TIMED_OUT * self._timed_out(drive, now),
        }

    def _describe(self, drive: int, packet: int) -> bytes | None:
        plate, settings, unit = self.nameplates[drive], self._settings[drive], self.vescs[drive].unit
        current_a, erpm = (
            plate.torque_max_nm / settings.nm_per_a,
            plate.speed_max_rad_s / settings.rad_s_per_erpm,
        )
        application = packets.APP_CONFIG.pack(unit, round(plate.timeout_s * 1e3), 0)
        return {
            packets.FW_VERSION: bytes(self.firmware) + self.hardware + b"\0" + unit.to_bytes(12),
            packets.GET_APPCONF: application.ljust(CONFIGURATION_BYTES, b"\0"),
            packets.GET_MCCONF: packets.MOTOR_CONFIG.pack(current_a, -current_a).ljust(
                CONFIGURATION_BYTES, b"\0"
            ),
            packets.GET_MCCONF_TEMP: packets.LIVE_LIMITS.pack(1, 1, -erpm, erpm).ljust(49, b"\0"),
        }.get(packet)
