"""An emulated ODrive axis: modes, a watchdog that latches, and each family's error bits."""

import math
import struct

from firmware_bridge.links.link import REMOTE
from firmware_bridge.vendors.dbc.device import DbcDevice
from firmware_bridge.vendors.dbc.layout import Incoming
from firmware_bridge.vendors.odrive import endpoints as names
from firmware_bridge.vendors.odrive.endpoints import (
    GET_VERSION,
    READ_SETTING,
    SETTING,
    SETTING_REPLY,
)
from firmware_bridge.vendors.odrive.settings import ODriveSetup, endpoints_of, is_legacy

ESTOP, SET_STATE, SET_MODE, SET_TORQUE, CLEAR_ERRORS = 0x02, 0x07, 0x0B, 0x0E, 0x18
CLOSED_LOOP, TORQUE_PASSTHROUGH, FACTORY_MODE = 8, (1, 1), (3, 1)
ESTIMATES_PERIOD_S = 0.01
VERSION = "4.4.58.0.6.10"


class ODriveDevice(DbcDevice):
    def power_up(self, setup: ODriveSetup) -> None:
        self.modes = [FACTORY_MODE] * len(self.layouts)
        self._endpoints, self._legacy = endpoints_of(setup), is_legacy(setup)
        self.settings = [
            {
                names.WATCHDOG_ON: plate.timeout_s > 0,
                names.WATCHDOG_S: plate.timeout_s,
                names.TORQUE_MAX: math.inf,
                names.TORQUE_MIN: -math.inf,
                names.CURRENT_MAX: plate.current_max_a,
                names.TORQUE_CONSTANT: plate.torque_max_nm / plate.current_max_a,
                names.VELOCITY_MAX: 2.0,
                names.VELOCITY_LIMITS_TORQUE: False,
            }
            for plate in self.nameplates
        ]

    def trip(self, drive: int) -> None:
        self.fail(drive, 0x40 | 1 << 32 if self._legacy else 0x1000)  # the motor's flag, or the current limit

    def take(self, drive: int, frame_id: int, data: bytes, now: float) -> None:
        unit, offset = self.units[drive], self.layouts[drive].id_offset
        command = (frame_id & ~REMOTE) - offset
        if not 0 <= command < 32:
            return
        if self._legacy:  # any frame feeds it, even a poll
            unit.fed_at = now
        if frame_id & REMOTE:
            if command == GET_VERSION and not self._legacy:
                file = self._endpoints[drive]
                version = f"{file.hardware}.{file.firmware}" if file else VERSION
                self.send(offset, bytes([2, *(int(part) & 255 for part in version.split(".")), 0]))
        elif command == ESTOP:
            self.fail(drive, 0x4000 if self._legacy else 0x200_0000)
        elif command == CLEAR_ERRORS:
            unit.fault = 0
        elif len(data) >= 4:
            self._set(drive, command, data, now)

    def shaft_torque_nm(self, drive: int) -> float:
        return self.units[drive].torque_nm if self.modes[drive] == TORQUE_PASSTHROUGH else 0.0

    def broadcast_period_s(self, drive: int, message: Incoming) -> float:
        if message is self.layouts[drive].speed:
            return ESTIMATES_PERIOD_S
        return super().broadcast_period_s(drive, message)

    def _set(self, drive: int, command: int, data: bytes, now: float) -> None:
        unit = self.units[drive]
        if command == SET_STATE:  # entering closed loop keeps an old torque input
            unit.enabled = int.from_bytes(data[:4], "little") == CLOSED_LOOP and not unit.fault
        elif command == SET_MODE and len(data) == 8:
            self.modes[drive] = struct.unpack("<II", data)
        elif command == SET_TORQUE:
            (torque_nm,) = struct.unpack_from("<f", data)
            if math.isfinite(torque_nm):
                unit.torque_nm, unit.fed_at = torque_nm, now
        elif command == READ_SETTING and (file := self._endpoints[drive]):
            for name, number in file.ids.items():
                if SETTING.unpack_from(data) == (0, number):
                    value = struct.pack(names.FORMATS[name], self.settings[drive][name])
                    self.send(self.layouts[drive].id_offset + SETTING_REPLY, data[:4] + value.ljust(4, b"\0"))
