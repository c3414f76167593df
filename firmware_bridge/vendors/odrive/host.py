"""What an ODrive needs beyond its signal map: the right firmware family, and its settings read back."""

import math
import struct
from collections.abc import Sequence
from dataclasses import replace

from firmware_bridge.clock import Clock
from firmware_bridge.drives import Demands, Finding
from firmware_bridge.errors import NoAnswer, SetupError
from firmware_bridge.links.link import REMOTE, Frame, Link
from firmware_bridge.preflight import Ratings
from firmware_bridge.vendors.dbc.host import DbcDrives
from firmware_bridge.vendors.dbc.layout import Layout
from firmware_bridge.vendors.declared import lowest, undeclared
from firmware_bridge.vendors.odrive import endpoints as names
from firmware_bridge.vendors.odrive.endpoints import (
    GET_VERSION,
    READ_SETTING,
    SETTING,
    SETTING_REPLY,
)
from firmware_bridge.vendors.odrive.settings import ODriveSetup, endpoints_of, is_legacy

BEACON_PATIENCE_S = 1.0
WATCHDOG_ADVICE = "With odrivetool, set axis0.config.watchdog_timeout and enable_watchdog, and save them"


class ODriveDrives(DbcDrives):
    timeout_advice = f"{WATCHDOG_ADVICE}. State that time as timeout_s"

    def __init__(self, link: Link, setup: ODriveSetup, clock: Clock, layouts: Sequence[Layout]) -> None:
        super().__init__(link, setup, clock, layouts)
        self._endpoints, self._legacy = endpoints_of(setup), is_legacy(setup)
        self._scale_keys = ("torque_constant_nm_per_a",) if self._legacy else ()
        self.declared_keys = (*self.declared_keys, *self._scale_keys)
        self._listening_since: float | None = None

    def poll_frames(self, drive: int, now: float) -> Sequence[Frame]:
        if self._listening_since is None:
            self._listening_since = now
        advice = undeclared(self.names[drive], self.setup.drives[drive], self._scale_keys)
        if advice and not self.beacons and now - self._listening_since > BEACON_PATIENCE_S:
            raise SetupError(f"Firmware 0.5.6 reports amperes, and no torque. {advice}.")
        return super().poll_frames(drive, now)

    def rate(
        self, drive: int, demands: Demands, emulated_timeout_s: float | None, findings: list[Finding]
    ) -> Ratings:
        # The families give the same error bits other meanings, and only 0.6 tells its version.
        version = self._version(drive)
        if self._legacy and version:
            raise SetupError(f'it runs firmware {version[1]}. Set link.protocol = "odrive-0.6".')
        if not self._legacy and not version:
            raise SetupError('it tells no version, like firmware 0.5. Set link.protocol = "odrive-0.5.6".')
        identity = f"hardware {version[0]}, firmware {version[1]}" if version else ""
        endpoints, declared = self._endpoints[drive], self.setup.drives[drive]
        if endpoints is None:
            detail = (
                "not read: torque mode is limited by vel_limit unless enable_torque_mode_vel_limit is off"
            )
            findings.append(Finding("velocity limit", True, detail))
            return replace(super().rate(drive, demands, emulated_timeout_s, findings), identity=identity)
        if version != (endpoints.hardware, endpoints.firmware):
            raise SetupError(
                f"it is {identity}, but its endpoints file is for hardware {endpoints.hardware}, firmware "
                f"{endpoints.firmware}. Use the flat_endpoints.json of its own build."
            )
        stored = {name: self._read_setting(drive, name, number) for name, number in endpoints.ids.items()}
        limit_rad_s = stored[names.VELOCITY_MAX] * math.tau
        return Ratings(
            stored[names.WATCHDOG_S] if stored[names.WATCHDOG_ON] else 0.0,
            WATCHDOG_ADVICE,
            lowest(
                stored[names.CURRENT_MAX] * stored[names.TORQUE_CONSTANT] * (1 + 1e-6),  # single precision
                stored[names.TORQUE_MAX],
                -stored[names.TORQUE_MIN],
                declared.torque_max_nm,
            ),
            lowest(limit_rad_s if stored[names.VELOCITY_LIMITS_TORQUE] else None, declared.speed_max_rad_s),
            stored[names.CURRENT_MAX],
            identity,
            emulated_timeout_s is not None,
            tuple(findings),
        )

    def _version(self, drive: int) -> tuple[str, str] | None:
        """Of the hardware and of the firmware."""
        frame_id = self.layouts[drive].id_offset + GET_VERSION
        patience_s, attempts = (0.1, 1) if self._legacy else (0.5, 3)
        try:
            data = self.ask(
                [(frame_id | REMOTE, bytes(8))], frame_id, lambda d: len(d) == 8, patience_s, attempts
            )
        except NoAnswer:
            return None
        return ".".join(map(str, data[1:4])), ".".join(map(str, data[4:7]))

    def _read_setting(self, drive: int, name: str, number: int) -> float:
        offset, request = self.layouts[drive].id_offset, SETTING.pack(0, number)
        size = SETTING.size + struct.calcsize(names.FORMATS[name])
        reply = self.ask(
            [(offset + READ_SETTING, request)],
            offset + SETTING_REPLY,
            lambda data: data[1:3] == request[1:3] and len(data) >= size,
        )
        value = float(struct.unpack_from(names.FORMATS[name], reply, SETTING.size)[0])
        if math.isnan(value) or (name == names.WATCHDOG_S and math.isinf(value)):
            raise SetupError(f"its {name} is {value}. Set it with odrivetool.")
        return value
