"""The device side of hil's own protocol: the state machine that docs/protocol.md asks of firmware."""

import math
import random
from collections.abc import Sequence

from firmware_bridge.device import Device, Nameplate
from firmware_bridge.drives import Feedback, Plant
from firmware_bridge.links.link import Link
from firmware_bridge.native.messages import (
    BOOT_PERIOD_S,
    COUNTER_MASK,
    MAX_COUNTER_JUMP,
    SUPPLY_PERIOD_S,
    VERSION,
    Message,
    Messages,
    choices,
    counter_of,
)
from firmware_bridge.native.settings import NativeSetup, nodes

CHALLENGE_MASK = 0xFFF
LONGEST_CHALLENGE_S = 0.1


class Unit:
    """The protocol state of one drive."""

    def __init__(self, node: int, serial_number: int) -> None:
        self.messages = Messages(node)
        self.serial_number = serial_number
        self.enabled = False
        self.fault = 0
        self.challenge = random.getrandbits(12)  # frames from before a reboot must not fit
        self.command_counter = 0
        self.commanded_at = 0.0
        self.motion_period_s = self.detail_period_s = BOOT_PERIOD_S
        self.announced = (False, 0)
        self.counters: dict[int, int] = {}

    def answers_challenge(self, echo: float) -> bool:
        return (self.challenge - int(echo)) & CHALLENGE_MASK <= 1


class NativeDevice(Device):
    def __init__(self, link: Link, setup: NativeSetup, plant: Plant, nameplates: Sequence[Nameplate]) -> None:
        super().__init__(link, setup, plant, nameplates)
        self.flux_command = setup.link.flux_command
        self.units = [
            Unit(node, node + 1 if drive.serial_number is None else drive.serial_number)
            for node, drive in zip(nodes(setup), setup.drives, strict=True)
        ]
        self._modes = choices("Command", "Mode")
        self._states = choices("State", "State")
        self._faults = choices("State", "Fault")
        self._handlers = {
            message.id: (drive, message, handler)
            for drive, unit in enumerate(self.units)
            for message, handler in (
                (unit.messages.command, self._on_command),
                (unit.messages.enable, self._on_enable),
                (unit.messages.setup, self._on_setup),
            )
        }

    def on_frame(self, frame_id: int, data: bytes, now: float) -> None:
        if frame_id in self._handlers:
            drive, message, handler = self._handlers[frame_id]
            if (values := message.unpack(data)) is not None:
                handler(drive, values, counter_of(data), now)

    def update(self, now: float) -> None:
        for drive, (unit, plate) in enumerate(zip(self.units, self.nameplates, strict=True)):
            measured = self.measure(drive)
            if not math.isfinite(sum(measured)):
                self._fail(drive, "Sensor")
                measured = [value if math.isfinite(value) else 0.0 for value in measured]
            if abs(measured[Feedback.SPEED]) > plate.speed_max_rad_s:
                self._fail(drive, "Overspeed")
            if unit.enabled and plate.timeout_s and now - unit.commanded_at > plate.timeout_s:
                self._fail(drive, "CommandTimeout")
            challenge_s = min(plate.timeout_s / 2 or math.inf, LONGEST_CHALLENGE_S)
            if self.due((drive, "challenge"), challenge_s, now) and not unit.enabled:
                unit.challenge = (unit.challenge + 1) & CHALLENGE_MASK
            self._broadcast(drive, measured, now)

    def trip(self, drive: int) -> None:
        self._fail(drive, "Overcurrent")

    def _on_command(self, drive: int, values: list[float], counter: int, now: float) -> None:
        torque_nm, flux_vs, mode = values
        if mode == self._modes["Run"]:
            self._follow(drive, torque_nm, flux_vs, counter, now)
            return
        self._disable(drive)
        if mode == self._modes["ClearFault"]:
            self.units[drive].fault = 0

    def _on_enable(self, drive: int, values: list[float], counter: int, now: float) -> None:
        unit = self.units[drive]
        if unit.fault or not unit.answers_challenge(values[0]):
            return
        if not unit.enabled:
            unit.enabled, unit.command_counter = True, counter - 1
        self._follow(drive, 0.0, 0.0, counter, now)

    def _on_setup(self, drive: int, values: list[float], counter: int, now: float) -> None:
        unit, plate = self.units[drive], self.nameplates[drive]
        if not unit.enabled and all(values):
            unit.motion_period_s, unit.detail_period_s = values
        # Rounded up, so that a rig whose limit equals the nameplate still fits after rounding to the fields.
        rated = zip(
            (plate.torque_max_nm, plate.speed_max_rad_s, plate.current_max_a),
            unit.messages.ratings.fields.values(),
            strict=True,
        )
        ratings = [math.ceil(value / field.scale - 1e-6) * field.scale for value, field in rated]
        identity = VERSION, 1, self.flux_command, plate.timeout_s, unit.serial_number
        self.send(*unit.messages.ratings.pack(ratings, counter))
        self.send(*unit.messages.identity.pack(identity, counter))

    def _follow(self, drive: int, torque_nm: float, flux_vs: float, counter: int, now: float) -> None:
        unit = self.units[drive]
        if unit.enabled and 0 < (counter - unit.command_counter) & COUNTER_MASK <= MAX_COUNTER_JUMP:
            unit.command_counter, unit.commanded_at = counter, now
            self.apply(drive, torque_nm, flux_vs if self.flux_command else None)

    def _disable(self, drive: int) -> None:
        unit = self.units[drive]
        if unit.enabled:
            unit.challenge = (unit.challenge + 2) & CHALLENGE_MASK  # no echo that was sent so far fits
        unit.enabled = False
        self.switch_off(drive)

    def _fail(self, drive: int, fault: str) -> None:
        self._disable(drive)
        self.units[drive].fault = self.units[drive].fault or self._faults[fault]

    def _broadcast(self, drive: int, measured: list[float], now: float) -> None:
        unit = self.units[drive]
        messages = unit.messages
        speed, position, torque, _, current_d, current_q, flux, dc_voltage, temperature = measured
        if self.due((drive, "motion"), unit.motion_period_s, now):
            self._publish(unit, messages.motion, speed, math.remainder(position, messages.position_span_rad))
        details = self.due((drive, "details"), unit.detail_period_s, now)
        if details or unit.announced != (unit.enabled, unit.fault):
            unit.announced = unit.enabled, unit.fault
            state = self._states["Faulted" if unit.fault else "Enabled" if unit.enabled else "Disabled"]
            self._publish(unit, messages.state, torque, state, unit.fault, unit.challenge)
        if details:
            self._publish(unit, messages.currents, current_d, current_q, flux)
        if self.due((drive, "supply"), SUPPLY_PERIOD_S, now):
            self._publish(unit, messages.supply, dc_voltage, temperature)

    def _publish(self, unit: Unit, message: Message, *values: float) -> None:
        counter = unit.counters[message.id] = unit.counters.get(message.id, -1) + 1
        self.send(*message.pack(values, counter))
