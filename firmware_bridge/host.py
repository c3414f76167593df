"""What every protocol's host side shares: signs, ages, the enable sequence and failed sends."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from firmware_bridge.clock import Clock
from firmware_bridge.drives import NEVER_HEARD_S, Array, Capabilities, Demands, Drives, Feedback, Finding
from firmware_bridge.errors import Congested, LinkError, NoAnswer
from firmware_bridge.links.link import EXTENDED, Frame, Link, Traffic
from firmware_bridge.links.target import Wire
from firmware_bridge.preflight import Ratings, check_drives
from firmware_bridge.protocol import Setup
from firmware_bridge.recipe import StopPlan, to_recipe

SIGNED = (Feedback.SPEED, Feedback.POSITION, Feedback.TORQUE, Feedback.CURRENT_Q)
# Plain integers: an enum lookup costs more than the array access that it indexes.
ENABLED, FAULT, AGE = int(Feedback.ENABLED), int(Feedback.FAULT), int(Feedback.AGE)
FAILED_TICKS_TO_TRIP = 3
ANSWER_PATIENCE_S = 0.5
LOOK_S = 0.0002
LOOK_SHARE = 0.05  # a long wait is looked at less often, and still timed to within this share
EMULATOR_BEACON = EXTENDED | 0x1FFF_FF00
BEACON_PREFIX = b"emu:"

Decoder: TypeAlias = Callable[[bytes], bool | None]  # returning False rejects the frame as not fresh


class Phase(Enum):
    OFF = "off"
    ENABLING = "enabling"
    RUNNING = "running"
    DROPPED = "dropped"  # until ENABLE has been 0


OFF, ENABLING, RUNNING, DROPPED = Phase


class WireDrives(Drives):
    """A protocol registers decoders with `listen`, and says which frames each situation takes.

    It works in the drives' own frame: `reported` and the torque it is given are without the rig's signs.
    """

    def __init__(self, link: Link, setup: Setup[Any, Any], clock: Clock, capabilities: Capabilities) -> None:
        count = len(setup.names)
        super().__init__(count)
        self.link = link
        self.names = setup.names
        self.emulator_only: bool = setup.link.emulator_only
        self.clock = clock
        self.capabilities = capabilities
        self.reported = [[0.0] * len(Feedback) for _ in range(count)]  # [drive][Feedback row]
        self.torque_field_nm = [math.inf] * count  # the most that each command frame can hold
        self.flux_field_vs = math.inf
        self.feedback_fields: list[dict[Feedback, float]] = [
            {} for _ in range(count)
        ]  # likewise, where narrow
        self.lapse_s = [ANSWER_PATIENCE_S] * count  # pre-flight sets this to each drive's time-out
        self.phases = [OFF] * count
        self.counts = link.counts
        self.round_trips_s: list[float] = []
        self.identities: dict[int, str] = {}
        self.beacons: set[int] = set()
        self.wire: Wire | None = None
        self.held = ExitStack()
        self._signs = [float(drive.sign) for drive in setup.drives]
        self._row_signs = np.ones((count, len(Feedback)))
        self._row_signs[:, SIGNED] = np.array(self._signs)[:, None]
        self._decoders: dict[int, tuple[int, Decoder]] = {}
        self._fresh_at: dict[int, float] = {}
        self._required: list[dict[int, float]] = [{} for _ in range(count)]
        self._last_read = math.inf
        self._failed_ticks = 0

    @abstractmethod
    def disable_frames(self, drive: int, now: float) -> Sequence[Frame]: ...

    @abstractmethod
    def enable_frames(self, drive: int, now: float) -> Sequence[Frame]:
        """The next step of the handshake, at zero torque. Called until `reported` says ENABLED."""

    @abstractmethod
    def run_frames(self, drive: int, torque_nm: float, flux_vs: float, now: float) -> Sequence[Frame]: ...

    @abstractmethod
    def clear_frames(self, drive: int, now: float) -> Sequence[Frame]: ...

    @abstractmethod
    def inspect(self, drive: int, demands: Demands) -> Ratings:
        """Set a drive up and read its ratings back, with `ask`. A `BridgeError` becomes a failed finding."""

    @abstractmethod
    def traffic(self, rate_hz: float) -> list[Traffic]:
        """Everything on the wire while all drives run."""

    @abstractmethod
    def stop_plan(self, drive: int) -> StopPlan: ...

    def poll_frames(self, drive: int, now: float) -> Sequence[Frame]:
        """Read-only requests for feedback, in listen-only runs."""
        return ()

    def closing_frames(self, now: float) -> Sequence[Frame]:
        """Sent after the drives' frames in every `write`, such as a SYNC."""
        return ()

    def describe_fault(self, code: int) -> str:
        return f"code {code:#x}"

    def listen(self, frame_id: int, length: int, decoder: Decoder) -> None:
        """Pass frames with this id and at least `length` bytes to `decoder`, which updates `reported`."""
        self._decoders[frame_id] = (length, decoder)

    def require(self, drive: int, frame_id: int, allowed_age_s: float = 0.0) -> None:
        """Count this message towards the drive's AGE, beyond its allowed age. May be called again."""
        self._required[drive][frame_id] = allowed_age_s
        self._fresh_at.setdefault(frame_id, -math.inf)

    def read(self, now: float) -> None:
        try:
            self._absorb(self.link.receive(), now)
        finally:
            fresh_at = self._fresh_at
            for reported, required in zip(self.reported, self._required, strict=True):
                age = 0.0 if required else NEVER_HEARD_S
                for frame_id, allowed in required.items():
                    if (late := now - fresh_at[frame_id] - allowed) > age:
                        age = late
                reported[AGE] = age if age < NEVER_HEARD_S else NEVER_HEARD_S
            np.multiply(self.reported, self._row_signs, out=self.feedback.T)

    def write(self, command: Array, now: float) -> None:
        torques, fluxes, enables = command.tolist()
        for drive, enable in enumerate(enables):
            # Written so that NaN fails too.
            fits = (
                abs(torques[drive]) <= self.torque_field_nm[drive]
                and 0 <= fluxes[drive] <= self.flux_field_vs
            )
            if enable and not (enable == 1 and fits and math.isfinite(torques[drive] + fluxes[drive])):
                self.write(np.zeros_like(command), now)
                self.phases = [DROPPED] * len(enables)
                raise LinkError(
                    f"The command for {self.names[drive]} ({torques[drive]} N·m, {fluxes[drive]} Vs) "
                    "does not fit its frame, so all drives were disabled. Lower the rig's limits."
                )
        frames: list[Frame] = []
        for drive, enable in enumerate(enables):
            phase = self.phases[drive] = self._next_phase(drive) if enable else OFF
            if phase is RUNNING:
                frames += self.run_frames(drive, self._signs[drive] * torques[drive], fluxes[drive], now)
            elif phase is ENABLING:
                frames += self.enable_frames(drive, now)
            else:
                frames += self.disable_frames(drive, now)
        frames += self.closing_frames(now)
        self.transmit(frames)

    def poll(self, now: float) -> None:
        self.transmit([frame for drive in range(len(self.names)) for frame in self.poll_frames(drive, now)])

    def clear_faults(self, now: float) -> None:
        self.link.reopen()
        self.transmit([frame for drive in range(len(self.names)) for frame in self.clear_frames(drive, now)])

    def preflight(self, demands: Demands) -> list[Finding]:
        return check_drives(self, demands)

    def stop_recipe(self) -> dict[str, Any] | None:
        if self.wire is None:
            return None
        return to_recipe(self.wire, {name: self.stop_plan(drive) for drive, name in enumerate(self.names)})

    def close(self) -> None:
        self.held.close()

    def transmit(self, frames: Sequence[Frame]) -> None:
        """Send once. What a full queue drops is never retried: the next tick has a newer command."""
        if not frames:
            return
        if self.link.send(frames):
            self._failed_ticks = 0
            return
        self.counts["failed sends"] += 1
        self._failed_ticks += 1
        if self._failed_ticks >= FAILED_TICKS_TO_TRIP:
            raise Congested(
                f"{self.link.name} takes no more frames: nothing acknowledges them. "
                "Check the drives' power, the bit rate, the wiring and both 120 Ω terminators."
            )

    def ask(
        self,
        request: Sequence[Frame],
        reply_id: int,
        matches: Callable[[bytes], bool] = lambda data: True,
        patience_s: float = ANSWER_PATIENCE_S,
        attempts: int = 6,
    ) -> bytes:
        """Block for the reply to a request, and time it. Retries outlast a board that boots when opened."""
        for _ in range(attempts):
            self.read(self.clock.now())
            self.transmit(request)
            asked = self.clock.now()
            while (waited_s := self.clock.now() - asked) < patience_s:
                self.clock.sleep(max(LOOK_S, LOOK_SHARE * waited_s))
                frames = self.link.receive()
                answered = self.clock.now()
                self._absorb(frames, answered)
                for frame_id, data in frames:
                    if frame_id == reply_id and matches(data):
                        if request:
                            self.round_trips_s.append(answered - asked)
                        return data
        raise NoAnswer("no answer")

    def _absorb(self, frames: list[Frame], now: float) -> None:
        # After a long pause nothing tells how long these frames have waited, so assume the worst.
        arrived = now if now - self._last_read < max(self.lapse_s) else min(now, self._last_read)
        self._last_read = now
        if self.link.backlog:
            self.counts["discarded backlog"] += len(frames)
            return
        for frame_id, data in frames:
            if known := self._decoders.get(frame_id):
                if len(data) < known[0]:
                    self.counts["short frames"] += 1
                elif known[1](data) is not False:
                    self._fresh_at[frame_id] = arrived
            elif frame_id == EMULATOR_BEACON and data.startswith(BEACON_PREFIX):
                self.beacons.add(int.from_bytes(data[len(BEACON_PREFIX) :], "little"))

    def _next_phase(self, drive: int) -> Phase:
        phase, reported = self.phases[drive], self.reported[drive]
        healthy = not reported[FAULT] and reported[AGE] <= self.lapse_s[drive]
        if phase is OFF:
            # An ENABLED that is left over from before is no answer to this handshake.
            return ENABLING if healthy and not reported[ENABLED] else OFF
        if phase is DROPPED or not healthy:
            return DROPPED
        if reported[ENABLED]:
            return RUNNING
        return ENABLING if phase is ENABLING else DROPPED
