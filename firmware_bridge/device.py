"""What every emulated inverter shares. Time is passed in, so tests can run it in lock-step with its host."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from firmware_bridge.drives import Array, Command, Feedback, Plant
from firmware_bridge.errors import Congested, LinkError
from firmware_bridge.host import BEACON_PREFIX, EMULATOR_BEACON, SIGNED
from firmware_bridge.links.link import Frame, Link
from firmware_bridge.protocol import Setup

PLANT_STEP_S = 1e-4
BEACON_PERIOD_S = 0.1


@dataclass(frozen=True)
class Nameplate:
    """One emulated drive."""

    torque_max_nm: float
    speed_max_rad_s: float
    current_max_a: float
    timeout_s: float  # 0 switches it off, where the real drive allows that
    flux_vs: float = 0.0  # what the drive holds by itself where the protocol has no flux command


class Device(ABC):
    """All emulated drives on one wire. A protocol works in the drives' own frame, without the rig's signs."""

    def __init__(
        self, link: Link, setup: Setup[Any, Any], plant: Plant, nameplates: Sequence[Nameplate]
    ) -> None:
        self.link = link
        self.plant = plant
        self.nameplates = nameplates
        self.applied: Array = np.zeros(
            (len(Command), len(nameplates))
        )  # what the plant gets, in the rig's frame
        self.next_due = math.inf  # when `update` next wants to send
        self._signs = [drive.sign for drive in setup.drives]
        self._plant_time: float | None = None
        self._due: dict[Hashable, float] = {}
        self._outbox: list[Frame] = []
        self._own_ids: set[int] = set()

    @abstractmethod
    def on_frame(self, frame_id: int, data: bytes, now: float) -> None:
        """Take any frame from the wire, of any length."""

    @abstractmethod
    def update(self, now: float) -> None:
        """Watch the time-outs, and send what is `due`."""

    @abstractmethod
    def trip(self, drive: int) -> None:
        """Raise a fault of the drive's own, such as an overcurrent. It lasts until the host clears it."""

    def step(self, now: float) -> None:
        """Bring the plant up to `now`, then take the waiting frames and answer."""
        if self._plant_time is None:
            self._plant_time = now
        if steps := int((now - self._plant_time) / PLANT_STEP_S + 1e-6):
            self.plant.step(self.applied, steps * PLANT_STEP_S)
            self._plant_time += steps * PLANT_STEP_S
        for frame_id, data in self.link.receive():
            if frame_id in self._own_ids:
                raise LinkError(
                    f"Another drive on {self.link.name} sends frame {frame_id:#x} too. "
                    "Never run the emulator on a bus with real drives."
                )
            self.on_frame(frame_id, data, now)
        self.next_due = math.inf
        self.update(now)
        if self._outbox:
            frames, self._outbox = self._outbox, []
            with suppress(Congested):  # like a real drive, it talks whether or not anyone listens
                self.link.send(frames)

    def apply(self, drive: int, torque_nm: float, flux_vs: float | None = None) -> None:
        """Enable the power stage, and hold this torque within the drive's rating."""
        plate = self.nameplates[drive]
        torque_nm = min(max(torque_nm, -plate.torque_max_nm), plate.torque_max_nm)
        self.applied[:, drive] = (
            self._signs[drive] * torque_nm,
            plate.flux_vs if flux_vs is None else flux_vs,
            1,
        )

    def switch_off(self, drive: int) -> None:
        self.applied[:, drive] = 0

    def measure(self, drive: int) -> list[float]:
        """The drive's sensors, indexed by `Feedback`."""
        values: list[float] = self.plant.feedback[: Feedback.ENABLED, drive].tolist()
        for row in SIGNED:
            values[row] *= self._signs[drive]
        return values

    def send(self, frame_id: int, data: bytes) -> None:
        self._outbox.append((frame_id, data))
        if self.link.is_can:
            self._own_ids.add(frame_id)

    def due(self, key: Hashable, period_s: float, now: float) -> bool:
        """True once per period for each key, with no burst after a stall."""
        at = min(self._due.get(key, now), now + period_s)
        is_due = now >= at - 1e-9
        if is_due:
            at = at + period_s if at + period_s > now else now + period_s
        self._due[key] = at
        self.next_due = min(self.next_due, at)
        return is_due

    def beacon(self, address: int, now: float) -> None:
        """For CAN protocols with no identity to read: puts `address` into the host's `beacons`."""
        if self.due((EMULATOR_BEACON, address), BEACON_PERIOD_S, now):
            self._outbox.append((EMULATOR_BEACON, BEACON_PREFIX + address.to_bytes(4, "little")))
