"""Runs a protocol's device side on a wire and on its own clock, with faults injected on request."""

import math
import select
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from firmware_bridge.device import Nameplate
from firmware_bridge.drives import Array, Feedback, Plant
from firmware_bridge.errors import LinkError
from firmware_bridge.links.link import Frame, Link, Traffic
from firmware_bridge.links.target import open_link
from firmware_bridge.registry import resolve, wire_for

LONGEST_SLEEP_S = 0.005  # how late a time-out can be noticed
IDLE_SLEEP_S = 0.02
BLIND_SLEEP_S = 0.0005  # on a link that cannot be waited for

FrameFault = Literal["dropped", "repeated", "swapped", "corrupted"]


class SensorFault(NamedTuple):
    """The sensor shows `gain` times the truth plus `offset`: a wrong sign is gain -1, a jump an offset."""

    gain: float = 1.0
    offset: float = 0.0
    frozen: bool = False


class Sensors:
    """A plant as its drives measure it. `faults` is keyed by row and drive."""

    def __init__(self, plant: Plant) -> None:
        self.plant = plant
        self.feedback: Array = plant.feedback.copy()
        self.faults: dict[tuple[Feedback, int], SensorFault] = {}

    def step(self, command: Array, dt: float) -> None:
        self.plant.step(command, dt)
        faulty = {
            at: self.feedback[at] if fault.frozen else fault.gain * self.plant.feedback[at] + fault.offset
            for at, fault in list(self.faults.items())
        }
        self.feedback[:] = self.plant.feedback
        for at, value in faulty.items():
            self.feedback[at] = value


class Tamperer:
    """One direction of a wire. While `fault` is set, it hits every `every`-th frame of each id."""

    def __init__(self) -> None:
        self.fault: FrameFault | None = None
        self.every = 1
        self._seen: dict[int, int] = {}
        self._last: dict[int, bytes] = {}
        self._delayed: dict[int, bytes] = {}

    def apply(self, frames: Sequence[Frame]) -> list[Frame]:
        passed: list[Frame] = []
        for frame_id, data in frames:
            seen = self._seen[frame_id] = self._seen.get(frame_id, 0) + 1
            fault = None if seen % self.every else self.fault
            if frame_id in self._delayed:
                passed += [(frame_id, data), (frame_id, self._delayed.pop(frame_id))]
            elif fault == "swapped":
                self._delayed[frame_id] = data
            elif fault == "repeated":
                passed.append((frame_id, self._last.setdefault(frame_id, data)))
            elif fault == "corrupted" and data:
                passed.append((frame_id, bytes([data[0] ^ 0x10]) + data[1:]))
            elif fault != "dropped":
                self._last[frame_id] = data
                passed.append((frame_id, data))
        return passed


class TamperedLink(Link):
    """A device's link, with a `Tamperer` each way. Like a real drive, it outlives a bus that is down."""

    def __init__(self, link: Link) -> None:
        super().__init__(link.name)
        self.link = link
        self.is_can = link.is_can
        self.feedback = Tamperer()
        self.commands = Tamperer()

    def send(self, frames: Sequence[Frame]) -> bool:
        try:
            return self.link.send(self.feedback.apply(frames))
        except LinkError:
            return False

    def receive(self) -> list[Frame]:
        try:
            return self.commands.apply(self.link.receive())
        except LinkError:
            if self.link.fileno() == -1:  # a serial port that has gone does not come back
                raise
            return []

    def load(self, traffic: Iterable[Traffic]) -> float:
        return self.link.load(traffic)


class Emulator:
    """The drives of a `[link]` table on `target`, where `pty` or `slcan:pty` makes a pseudo-terminal.

    To inject a fault, from the observer or from another thread:

        emulator.sensors.faults[Feedback.SPEED, 0] = SensorFault(frozen=True)
        emulator.wire.feedback.fault = "corrupted"  # or wire.commands; "dropped" is silence
        emulator.device.trip(0)  # from the observer only

    The truth is in `plant.feedback`, and what the drives really apply in `device.applied`.
    """

    def __init__(
        self,
        target: str,
        link: dict[str, Any],
        drive_names: Sequence[str],
        folder: Path,
        plant: Plant,
        nameplates: Sequence[Nameplate],
    ) -> None:
        protocol, setup = resolve(link, drive_names, folder)
        self.plant = plant
        self.sensors = Sensors(plant)
        self._link = open_link(wire_for(target, protocol, setup))
        self.wire = TamperedLink(self._link)
        self.device = protocol.device(self.wire, setup, self.sensors, nameplates)
        self.name = self._link.name  # of a pseudo-terminal, the path for the host
        self._running = True

    def run(self, duration_s: float = math.inf, observer: Callable[[float], None] | None = None) -> None:
        """Until `stop`. The observer gets `time.monotonic()` after every step, so after every command."""
        descriptor = self._link.fileno()
        waited_for = [] if descriptor is None else [descriptor]
        end = time.monotonic() + duration_s
        while self._running and (now := time.monotonic()) < end:
            self.device.step(now)
            if observer:
                observer(now)
            longest_s = LONGEST_SLEEP_S if observer or self.device.applied.any() else IDLE_SLEEP_S
            sleep_s = min(self.device.next_due - time.monotonic(), longest_s if waited_for else BLIND_SLEEP_S)
            select.select(waited_for, [], [], max(sleep_s, 0))

    def stop(self) -> None:
        """Safe in a signal handler, an observer or another thread."""
        self._running = False

    def close(self) -> None:
        self._link.close()
