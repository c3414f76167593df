"""What a Cascadia inverter needs beyond its signal map: parameter read-back, and the direction rule."""

import struct
from collections.abc import Sequence
from enum import IntEnum

from firmware_bridge.drives import Demands, Feedback, Finding
from firmware_bridge.errors import LinkError
from firmware_bridge.links.link import Frame
from firmware_bridge.preflight import Ratings
from firmware_bridge.vendors.dbc.host import DbcDrives
from firmware_bridge.vendors.declared import lowest

PARAMETER = struct.Struct("<HBxHxx")  # address, write or written, value
TIMEOUT_STEP_S = 0.003
SPEED = int(Feedback.SPEED)


class Parameter(IntEnum):
    IQ_LIMIT = 100  # 0.1 A
    TORQUE_LIMIT = 129  # 0.1 N·m
    RUN_MODE = 142  # 0 is torque
    COMMAND_MODE = 143  # 0 is CAN
    TIMEOUT_ON = 146
    TIMEOUT = 172


class CascadiaDrives(DbcDrives):
    def run_frames(self, drive: int, torque_nm: float, flux_vs: float, now: float) -> Sequence[Frame]:
        direction = self._signs[drive]
        # A negative command is for braking: the manual forbids it against the selected direction.
        if torque_nm * direction < 0 and self.reported[drive][SPEED] * direction <= 0:
            self.counts["braking commands withheld at standstill"] += 1
            torque_nm = 0.0
        return super().run_frames(drive, torque_nm, flux_vs, now)

    def rate(
        self, drive: int, demands: Demands, emulated_timeout_s: float | None, findings: list[Finding]
    ) -> Ratings:
        declared = self.setup.drives[drive]
        stored = {parameter: self._read_parameter(drive, parameter) for parameter in Parameter}
        wrong = [
            f"it is in {mode} mode. Set parameter {parameter} to 0 and cycle its power."
            for parameter, mode in ((Parameter.COMMAND_MODE, "pedal (VSM)"), (Parameter.RUN_MODE, "speed"))
            if stored[parameter]
        ]
        findings += [Finding("mode", False, detail) for detail in wrong] or [self._check_live_mode(drive)]
        findings.append(
            Finding("direction", True, "it drives the rig forward only: negative torque brakes to standstill")
        )
        return Ratings(
            stored[Parameter.TIMEOUT] * TIMEOUT_STEP_S if stored[Parameter.TIMEOUT_ON] else 0.0,
            "Set parameter 146 to 1 and parameter 172 to the time in steps of 3 ms, then cycle its power",
            lowest(stored[Parameter.TORQUE_LIMIT] / 10, declared.torque_max_nm),
            declared.speed_max_rad_s,
            stored[Parameter.IQ_LIMIT] / 10,
            emulated=emulated_timeout_s is not None,
            findings=tuple(findings),
        )

    def _check_live_mode(self, drive: int) -> Finding:
        """Stored parameters take effect only after a power cycle."""
        layout = self.layouts[drive]
        states = self.ask([], layout.status.envelope.frame_id)
        if any(signal.bits(states) for signal, _ in layout.status.ready if signal.name.endswith("Mode")):
            return Finding("mode", False, "it still runs in pedal or speed mode. Cycle its power.")
        return Finding("mode", True, "torque commands over CAN")

    def _read_parameter(self, drive: int, parameter: Parameter) -> int:
        layout = self.layouts[drive]
        request = (layout.envelope("ParameterRequest").frame_id, PARAMETER.pack(parameter, 0, 0))
        reply = self.ask(
            [request],
            layout.envelope("ParameterReply").frame_id,
            lambda data: len(data) == PARAMETER.size and PARAMETER.unpack(data)[0] in (0, parameter),
        )
        address, _, value = PARAMETER.unpack(reply)
        if not address:
            raise LinkError(f"it does not know parameter {parameter}. Check link.protocol and its firmware.")
        return int(value)
