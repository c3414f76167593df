"""The host side of hil's own protocol."""

import math
from collections.abc import Sequence
from functools import partial

from firmware_bridge.clock import Clock
from firmware_bridge.drives import Demands, Feedback, Finding
from firmware_bridge.errors import LinkError, SetupError
from firmware_bridge.host import DROPPED, ENABLED, FAULT, RUNNING, WireDrives
from firmware_bridge.links.link import Frame, Link, Traffic
from firmware_bridge.native.messages import (
    BOOT_PERIOD_S,
    COUNTER_MASK,
    LENGTH,
    SUPPLY_PERIOD_S,
    VERSION,
    Messages,
    choices,
    counter_of,
)
from firmware_bridge.native.settings import NativeSetup, capabilities, nodes
from firmware_bridge.native.stream import Stream
from firmware_bridge.preflight import MAX_LOAD, Ratings
from firmware_bridge.recipe import Confirm, StopPlan

SPEED, POSITION, TORQUE, CURRENT, CURRENT_D, CURRENT_Q, FLUX, DC_VOLTAGE, TEMPERATURE = range(
    Feedback.ENABLED
)
SHORTEST_DETAIL_PERIOD_S = 0.005  # lets two drives run at 1 kHz on 1 Mbit/s
OVERSAMPLING_LOAD = 0.5
SUPPLY_ALLOWED_AGE_S = 3 * SUPPLY_PERIOD_S
UNNAMED_FAULT = 255
ROUND_TRIP_SAMPLES = 5


class NativeDrives(WireDrives):
    def __init__(self, link: Link, setup: NativeSetup, clock: Clock) -> None:
        super().__init__(link, setup, clock, capabilities(setup))
        self._setup = setup
        self._messages = [Messages(node) for node in nodes(setup)]
        self._counters = [0] * len(self.names)
        self._challenges = [0.0] * len(self.names)
        self._setup_counter = 0
        self._ratings: list[list[float] | None] = [None] * len(self.names)
        self._trouble = ""
        modes, states = choices("Command", "Mode"), choices("State", "State")
        self._disable, self._run, self._clear = modes["Disable"], modes["Run"], modes["ClearFault"]
        self._enabled, self._faulted = states["Enabled"], states["Faulted"]
        for drive, messages in enumerate(self._messages):
            self.torque_field_nm[drive] = messages.command.fields["Torque"].largest
            self.flux_field_vs = messages.command.fields["Flux"].largest
            self.feedback_fields[drive] = {
                Feedback.SPEED: messages.motion.fields["Speed"].largest,
                Feedback.CURRENT: messages.currents.fields["CurrentQ"].largest,
                Feedback.DC_VOLTAGE: messages.supply.fields["DcVoltage"].largest,
                Feedback.TEMPERATURE: messages.supply.fields["Temperature"].largest,
            }
            self._listen_to(drive, messages)

    def read(self, now: float) -> None:
        super().read(now)
        if self._trouble:
            trouble, self._trouble = self._trouble, ""
            raise LinkError(
                f"{trouble} on {self.link.name}. Check the cable, its shield and its termination."
            )

    def disable_frames(self, drive: int, now: float) -> Sequence[Frame]:
        return (self._messages[drive].command.pack((0, 0, self._disable), self._count(drive)),)

    def enable_frames(self, drive: int, now: float) -> Sequence[Frame]:
        return (self._messages[drive].enable.pack((self._challenges[drive],), self._count(drive)),)

    def run_frames(self, drive: int, torque_nm: float, flux_vs: float, now: float) -> Sequence[Frame]:
        return (self._messages[drive].command.pack((torque_nm, flux_vs, self._run), self._count(drive)),)

    def clear_frames(self, drive: int, now: float) -> Sequence[Frame]:
        return (self._messages[drive].command.pack((0, 0, self._clear), self._count(drive)),)

    def inspect(self, drive: int, demands: Demands) -> Ratings:
        messages = self._messages[drive]
        fits = self.link.load(self.traffic(demands.rate_hz)) <= MAX_LOAD
        # A rate that will be refused must not leave the drives flooding the wire.
        periods = self._periods_s(demands.rate_hz) if fits else (BOOT_PERIOD_S, BOOT_PERIOD_S)
        self._ratings[drive] = None
        self.transmit(self.disable_frames(drive, self.clock.now()))  # an enabled drive keeps its periods
        for _ in range(ROUND_TRIP_SAMPLES):
            version, emulated, flux_command, timeout_s, serial_number = self._identify(messages, periods)
        if version != VERSION:
            raise SetupError(
                f"It speaks protocol version {version:g}, not {VERSION}. Rebuild it with `hil codegen`."
            )
        if not (ratings := self._ratings[drive]):
            raise SetupError("It answers Setup with Identity alone. Its firmware must send Ratings first.")
        for message in (messages.state, messages.currents):
            self.require(drive, message.id, periods[1] - periods[0])
        findings = []
        if self._setup.link.flux_command and not flux_command:
            findings.append(
                Finding("flux", False, "it takes no flux command. Set link.flux_command = false.")
            )
        if (expected := self._setup.drives[drive].serial_number) not in (None, serial_number):
            detail = f"it is {serial_number:.0f}, not {expected}. Check the nodes, or correct the rig file."
            findings.append(Finding("serial number", False, detail))
        return Ratings(
            timeout_s,
            "Change the time-out in its firmware",
            torque_max_nm=round(ratings[0], 6),
            speed_max_rad_s=ratings[1],
            current_max_a=round(ratings[2], 6),
            identity=f"serial number {serial_number:.0f}",
            emulated=bool(emulated),
            findings=tuple(findings),
        )

    def traffic(self, rate_hz: float) -> list[Traffic]:
        return self._traffic(rate_hz, *self._periods_s(rate_hz))

    def stop_plan(self, drive: int) -> StopPlan:
        messages = self._messages[drive]
        byte, bit = divmod(messages.state.fields["State"].shift, 8)
        # Of the three states, only Enabled has this bit.
        confirm = Confirm(messages.state.id, byte, mask=self._enabled << bit)
        return StopPlan([[messages.command.pack((0, 0, self._disable), 0)]], confirm)

    def describe_fault(self, code: int) -> str:
        names = {value: name for name, value in choices("State", "Fault").items()}
        return names.get(code, f"code {code}")

    def _count(self, drive: int) -> int:
        counter = self._counters[drive] = (self._counters[drive] + 1) & COUNTER_MASK
        return counter

    def _identify(self, messages: Messages, periods_s: tuple[float, float]) -> list[float]:
        counter = self._setup_counter = (self._setup_counter + 1) & COUNTER_MASK
        reply = self.ask(
            [messages.setup.pack(periods_s, counter)],
            messages.identity.id,
            lambda data: messages.identity.unpack(data) is not None and counter_of(data) == counter,
        )
        return messages.identity.unpack(reply) or []

    def _periods_s(self, rate_hz: float) -> tuple[float, float]:
        """For Motion, and for the details: twice a tick if the wire has room, as the clocks drift."""
        for per_tick in (2, 1):
            motion_s = min(1 / (per_tick * rate_hz), BOOT_PERIOD_S)
            periods = motion_s, max(motion_s, SHORTEST_DETAIL_PERIOD_S)
            if self.link.load(self._traffic(rate_hz, *periods)) <= OVERSAMPLING_LOAD:
                break
        return periods

    def _traffic(self, rate_hz: float, motion_s: float, detail_s: float) -> list[Traffic]:
        feedback_per_s = 1 / motion_s + 2 / detail_s + 1 / SUPPLY_PERIOD_S
        return [Traffic(rate_hz, LENGTH, True), Traffic(feedback_per_s, LENGTH, False)] * len(self.names)

    def _listen_to(self, drive: int, messages: Messages) -> None:
        reported, span = self.reported[drive], messages.position_span_rad

        def state(values: list[float]) -> None:
            reported[TORQUE], condition, fault, self._challenges[drive] = values
            reported[ENABLED] = condition == self._enabled
            reported[FAULT] = fault or (UNNAMED_FAULT if condition >= self._faulted else 0)

        def motion(values: list[float]) -> None:
            reported[SPEED], wrapped = values
            reported[POSITION] = wrapped + span * round((reported[POSITION] - wrapped) / span)

        def currents(values: list[float]) -> None:
            reported[CURRENT_D], reported[CURRENT_Q], reported[FLUX] = values
            reported[CURRENT] = math.hypot(values[0], values[1])

        def supply(values: list[float]) -> None:
            reported[DC_VOLTAGE], reported[TEMPERATURE] = values

        def ratings(data: bytes) -> None:
            self._ratings[drive] = messages.ratings.unpack(data)

        cyclic = {
            messages.state: state,
            messages.motion: motion,
            messages.currents: currents,
            messages.supply: supply,
        }
        for message, store in cyclic.items():
            self.listen(
                message.id, LENGTH, Stream(message, store, self.counts, partial(self._drop, drive)).take
            )
            self.require(drive, message.id, SUPPLY_ALLOWED_AGE_S if message is messages.supply else 0.0)
        self.listen(messages.ratings.id, LENGTH, ratings)

    def _drop(self, drive: int, trouble: str) -> None:
        if self.phases[drive] is RUNNING:
            self.phases[drive] = DROPPED
            self._trouble = f"{self.names[drive]}: {trouble}"
