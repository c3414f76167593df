"""An emulated Cascadia inverter: lockout, direction rule, latched time-out and parameters."""

import struct
from dataclasses import dataclass
from typing import Any

from firmware_bridge.drives import Feedback
from firmware_bridge.protocol import Setup
from firmware_bridge.vendors.cascadia.host import PARAMETER, TIMEOUT_STEP_S, Parameter
from firmware_bridge.vendors.dbc.device import DbcDevice
from firmware_bridge.vendors.dbc.layout import Incoming

COMMAND = struct.Struct("<hxxBBh")  # torque, direction, flags and counter, limit
COMMAND_ID, REQUEST_ID, REPLY_ID = 0x20, 0x21, 0x22
CLEAR_FAULTS = 20
OVERCURRENT, COMMAND_LOST = 1 << 1, 1 << 11
REGENERATION_FADE_RAD_S = 1.0
COUNTER_PENALTY, COUNTER_REWARD, COUNTER_TRIP = 5, 3, 20


@dataclass
class Inverter:
    parameters: dict[int, int]
    forward: bool = False
    count: int | None = None
    counter_errors: int = 0


class CascadiaDevice(DbcDevice):
    checks_counter = False

    def power_up(self, setup: Setup[Any, Any]) -> None:
        self.inverters = [
            Inverter(
                {
                    Parameter.IQ_LIMIT: min(round(plate.current_max_a * 10), 0x7FFF),
                    Parameter.TORQUE_LIMIT: min(int(plate.torque_max_nm * 10 + 0.999), 0x7FFF),
                    Parameter.RUN_MODE: 0,
                    Parameter.COMMAND_MODE: 0,
                    Parameter.TIMEOUT_ON: int(plate.timeout_s > 0),
                    Parameter.TIMEOUT: min(round(plate.timeout_s / TIMEOUT_STEP_S), 0xFFFF) or 333,
                }
            )
            for plate in self.nameplates
        ]

    def trip(self, drive: int) -> None:
        self.fail(drive, OVERCURRENT)

    def take(self, drive: int, frame_id: int, data: bytes, now: float) -> None:
        offset = self.layouts[drive].id_offset
        if len(data) != 8:
            return
        if frame_id == offset + COMMAND_ID and not self.inverters[drive].parameters[Parameter.COMMAND_MODE]:
            self._command(drive, data, now)
        elif frame_id == offset + REQUEST_ID:
            address, write, value = PARAMETER.unpack(data)
            parameters = self.inverters[drive].parameters
            if (address, write, value) == (CLEAR_FAULTS, 1, 0):
                self.units[drive].fault = 0
                reply = (address, 1, 0)
            else:
                reply = (address, 0, parameters[address]) if address in parameters else (0, 0, 0)
            self.send(offset + REPLY_ID, PARAMETER.pack(*reply))

    def shaft_torque_nm(self, drive: int) -> float:
        direction = 1 if self.inverters[drive].forward else -1
        torque_nm = self.units[drive].torque_nm
        if torque_nm < 0:
            speed = direction * self.measure(drive)[Feedback.SPEED]
            torque_nm *= min(max(speed / REGENERATION_FADE_RAD_S, 0), 1)
        return direction * torque_nm

    def status_word(self, drive: int, message: Incoming) -> int:
        if not message.state:
            return super().status_word(drive, message)
        unit, inverter = self.units[drive], self.inverters[drive]
        states = bytes(
            (
                7 if unit.fault else 6 if unit.enabled else 4,
                12,
                8 if unit.enabled else 9,
                0,
                inverter.parameters[Parameter.RUN_MODE],
                inverter.parameters[Parameter.COMMAND_MODE] | (inverter.count or 0) << 4,
                unit.enabled | unit.locked_out << 7,
                inverter.forward and unit.enabled,
            )
        )
        return int.from_bytes(states, "little")

    def _command(self, drive: int, data: bytes, now: float) -> None:
        unit, inverter = self.units[drive], self.inverters[drive]
        torque, direction, flags, limit = COMMAND.unpack(data)
        forward, count = bool(direction & 1), flags >> 4
        if self.checks_counter and inverter.count is not None:
            change = -COUNTER_REWARD if count == (inverter.count + 1) % 16 else COUNTER_PENALTY
            inverter.counter_errors = min(max(inverter.counter_errors + change, 0), COUNTER_TRIP)
            if inverter.counter_errors == COUNTER_TRIP:
                self.fail(drive, COMMAND_LOST)
        if not flags & 1:
            unit.enabled = unit.locked_out = False
        elif unit.enabled and forward != inverter.forward:
            unit.enabled, unit.locked_out = False, True  # and no fault bit says why
        elif not unit.locked_out and not unit.fault:
            unit.enabled = True
        unit.torque_nm = (min(max(torque, -limit), limit) if limit > 0 else torque) / 10
        unit.fed_at, inverter.forward, inverter.count = now, forward, count


class Gen5Device(CascadiaDevice):
    checks_counter = True
