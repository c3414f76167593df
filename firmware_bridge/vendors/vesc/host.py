"""The host side of VESC over UART. A VESC has no enable and latches nothing, so this side does both."""

import math
from collections.abc import Sequence
from functools import partial

from firmware_bridge.clock import Clock
from firmware_bridge.drives import Capabilities, Demands, Feedback, Finding
from firmware_bridge.errors import SetupError
from firmware_bridge.host import ENABLED, FAULT, WireDrives
from firmware_bridge.links.link import Frame, Link, Traffic
from firmware_bridge.preflight import Ratings
from firmware_bridge.recipe import Confirm, StopPlan
from firmware_bridge.vendors.declared import check_declared, lowest, undeclared
from firmware_bridge.vendors.vesc import packets
from firmware_bridge.vendors.vesc.packets import GET_VALUES, GET_VALUES_SELECTIVE, SET_CURRENT, addressed
from firmware_bridge.vendors.vesc.settings import MOTOR_KEYS, VescSetup, forwarded_ids

CAPABILITIES = Capabilities(False, frozenset(Feedback(row) for row in range(ENABLED)) - {Feedback.FLUX})
NEEDED = ("fet_c", "motor_c", "d_a", "q_a", "erpm", "input_v", "tachometer", "fault", "unit")
NEEDED_MASK = packets.mask_of(*NEEDED)
POLL_MASK = NEEDED_MASK | packets.mask_of("status")
OLDEST_FIRMWARE = (3, 48)  # the first that we know to answer selective polls
READABLE_FIRMWARE = (5, 0)  # before it, the layout of the configuration is not known to us
KILL_SWITCH_FAULT = 0x100
ROUND_TRIPS = 5
UNKNOWN_LAYOUT = "its configuration has a layout that hil does not know. Use firmware 5.0 to 7.0."
FAULTS = {
    1: "overvoltage",
    2: "undervoltage",
    3: "gate driver",
    4: "overcurrent",
    5: "FETs hot",
    6: "motor hot",
    10: "watchdog reset",
    KILL_SWITCH_FAULT: "kill switch",
}


class VescDrives(WireDrives):
    def __init__(self, link: Link, setup: VescSetup, clock: Clock) -> None:
        super().__init__(link, setup, clock, CAPABILITIES)
        self._settings = setup.drives
        self._routes = forwarded_ids(setup)
        self._scales = [(d.nm_per_a, d.rad_s_per_erpm, d.rad_per_count) for d in setup.drives]
        self.torque_field_nm = [packets.CURRENT_FIELD_MAX_A * drive.nm_per_a for drive in setup.drives]
        self._polls = [
            addressed(route, GET_VALUES_SELECTIVE, POLL_MASK.to_bytes(4)) for route in self._routes
        ]
        self._released = [
            (addressed(route, SET_CURRENT, packets.milliamperes(0)), poll)
            for route, poll in zip(self._routes, self._polls, strict=True)
        ]
        self._units = list(self._routes)  # that of the VESC on the port is learnt from its first answer
        self._wanted = [False] * len(self._routes)
        self._hardware: bytes | None = None
        self.listen(packets.FW_VERSION, 3, self._take_version)
        for unit in range(256):
            if unit in self._routes or self._routes[0] is None:
                drive = self._routes.index(unit) if unit in self._routes else 0
                for packet in (GET_VALUES, GET_VALUES_SELECTIVE):
                    self.listen(packets.reply_id(packet, unit), 0, partial(self._decode, drive, packet, unit))
        for drive, route in enumerate(self._routes):
            if route is not None:
                self.require(drive, packets.reply_id(GET_VALUES_SELECTIVE, route))

    def disable_frames(self, drive: int, now: float) -> Sequence[Frame]:
        self._wanted[drive] = False
        return self._released[drive]

    def enable_frames(self, drive: int, now: float) -> Sequence[Frame]:
        self._wanted[drive] = True
        return self._released[drive]

    def run_frames(self, drive: int, torque_nm: float, flux_vs: float, now: float) -> Sequence[Frame]:
        current = packets.milliamperes(torque_nm / self._scales[drive][0])
        return addressed(self._routes[drive], SET_CURRENT, current), self._polls[drive]

    def clear_frames(self, drive: int, now: float) -> Sequence[Frame]:
        self.reported[drive][FAULT] = 0.0  # the next answer sets it again if the cause remains
        return self.disable_frames(drive, now)

    def poll_frames(self, drive: int, now: float) -> Sequence[Frame]:
        advice = undeclared(self.names[drive], self._settings[drive], MOTOR_KEYS)
        if advice and self._hardware != packets.EMULATOR_NAME:
            if self._hardware is None:
                return (addressed(self._routes[drive], packets.FW_VERSION),)
            raise SetupError(f"A VESC reports amperes and electrical speed only. {advice}.")
        return (self._polls[drive],)

    def stop_plan(self, drive: int) -> StopPlan:
        # The VESC on the port need not have answered yet: its reply is the one that names no unit.
        route = self._routes[drive]
        mask = packets.mask_of("q_a") if route is None else packets.mask_of("q_a", "unit")
        frame_id = GET_VALUES_SELECTIVE if route is None else packets.reply_id(GET_VALUES_SELECTIVE, route)
        noise = round(packets.RELEASED_A * 100) - 1
        return StopPlan(
            [[self._released[drive][0], addressed(route, GET_VALUES_SELECTIVE, mask.to_bytes(4))]],
            Confirm(frame_id, 4, 4, low=-noise, high=noise, big_endian=True, signed=True),
        )

    def describe_fault(self, code: int) -> str:
        return f"{FAULTS[code]} (code {code})" if code in FAULTS else f"code {code}"

    def traffic(self, rate_hz: float) -> list[Traffic]:
        reply = Traffic(rate_hz, 4 + len(packets.pack_values(POLL_MASK, {})), False)
        sent = [Traffic(rate_hz, len(data), True) for frames in self._released for _, data in frames]
        return [reply] * len(self.names) + sent

    def inspect(self, drive: int, demands: Demands) -> Ratings:
        name, settings = self.names[drive], self._settings[drive]
        timed = len(self.round_trips_s)
        version = self._read(drive, packets.FW_VERSION, 2)
        firmware = f"firmware {version[0]}.{version[1]:02}"
        if tuple(version[:2]) < OLDEST_FIRMWARE:
            raise SetupError(f"it runs {firmware}, and hil needs 3.48 or later. Update it with VESC Tool.")
        hardware, _, rest = version[2:].partition(b"\0")
        emulated = hardware == packets.EMULATOR_NAME
        unit = self._find_unit(drive)
        findings: list[Finding] = []
        timeout_s, torque_nm, speed_rad_s = (
            settings.timeout_s,
            settings.torque_max_nm,
            settings.speed_max_rad_s,
        )
        advice = "In VESC Tool, set App Settings > General > Timeout"
        keys: Sequence[str] = MOTOR_KEYS
        current_a = None
        if tuple(version[:2]) >= READABLE_FIRMWARE:
            timeout_s = self._read_timeout(drive, unit, findings)
            current_a, erpm = self._read_limits(drive)
            torque_nm = lowest(torque_nm, current_a * settings.nm_per_a * (1 + 1e-6))  # single precision
            speed_rad_s = lowest(speed_rad_s, erpm * settings.rad_s_per_erpm * (1 + 1e-6))
        else:
            keys = (*keys, "timeout_s", "torque_max_nm")
            advice += f", and state it as timeout_s under [link.drives.{name}]"
        del self.round_trips_s[timed:]  # a configuration is twenty times as long as a tick's reply
        for _ in range(ROUND_TRIPS):
            self.ask(self._released[drive], packets.reply_id(GET_VALUES_SELECTIVE, unit))
        findings += check_declared(name, settings, keys, emulated)
        identity = f"{hardware.decode('latin-1')!a} {rest[:12].hex()}, {firmware}"
        return Ratings(
            timeout_s, advice, torque_nm, speed_rad_s, current_a, identity, emulated, tuple(findings)
        )

    def _read(self, drive: int, packet: int, size: int) -> bytes:
        return self.ask([addressed(self._routes[drive], packet)], packet, lambda data: len(data) >= size)

    def _find_unit(self, drive: int) -> int:
        for _ in range(3):
            if (unit := self._units[drive]) is not None:
                return unit
            # Replies keep their order, so the poll's has come when the version's does.
            self.ask([self._polls[drive], addressed(None, packets.FW_VERSION)], packets.FW_VERSION, bool)
        raise SetupError(
            "the VESC on the port has the can_id of another drive. Give each its own in VESC Tool."
        )

    def _read_timeout(self, drive: int, unit: int, findings: list[Finding]) -> float:
        data = self._read(drive, packets.GET_APPCONF, packets.APP_CONFIG.size)
        stored_unit, timeout_ms, brake_a = packets.APP_CONFIG.unpack_from(data)
        # The second half of a dual controller answers to the stored id plus one.
        if unit not in (stored_unit, stored_unit + 1) or not abs(brake_a) < 1e4:
            raise SetupError(UNKNOWN_LAYOUT)
        reaction = f"brakes with {brake_a:g} A" if brake_a else "lets the motor coast"
        findings.append(Finding("after a time-out", True, f"it {reaction}"))
        return float(timeout_ms / 1e3)

    def _read_limits(self, drive: int) -> tuple[float, float]:
        """The current and the electrical speed that it allows in both directions."""
        motor, live = packets.MOTOR_CONFIG, packets.LIVE_LIMITS
        most_a, least_a = motor.unpack_from(self._read(drive, packets.GET_MCCONF, motor.size))
        low_scale, high_scale, low_erpm, high_erpm = live.unpack_from(
            self._read(drive, packets.GET_MCCONF_TEMP, live.size)
        )
        limits = (most_a * high_scale, -least_a * low_scale, high_erpm, -low_erpm)
        if not all(0 <= limit < 1e7 for limit in limits):
            raise SetupError(UNKNOWN_LAYOUT)
        return min(limits[:2]), min(limits[2:])

    def _take_version(self, data: bytes) -> None:
        self._hardware = data[2:].partition(b"\0")[0]

    def _decode(self, drive: int, packet: int, unit: int, data: bytes) -> bool:
        values = packets.unpack_values(packet, data)
        if values is None or packets.fields_in(packet, data)[0] & NEEDED_MASK != NEEDED_MASK:
            return False
        if self._units[drive] is None:
            self._units[drive] = unit
            self.require(drive, packets.reply_id(GET_VALUES_SELECTIVE, unit))
        elif self._units[drive] != unit:
            self.counts["frames of other units"] += 1
            return False
        nm_per_a, rad_s_per_erpm, rad_per_count = self._scales[drive]
        reported, status = self.reported[drive], int(values.get("status", 0))
        d_a, q_a = values["d_a"], values["q_a"]
        reported[:ENABLED] = (
            values["erpm"] * rad_s_per_erpm,
            values["tachometer"] * rad_per_count,
            q_a * nm_per_a,
            math.hypot(d_a, q_a),
            d_a,
            q_a,
            0.0,
            values["input_v"],
            max(values["fet_c"], values["motor_c"]),
        )
        if not reported[FAULT]:
            reported[FAULT] = values["fault"] or float(KILL_SWITCH_FAULT * bool(status & packets.KILL_SWITCH))
        if self._wanted[drive]:
            reported[ENABLED] = float(not reported[FAULT] and not status & packets.TIMED_OUT)
        else:
            reported[ENABLED] = float(abs(q_a) >= packets.RELEASED_A)
        return True
