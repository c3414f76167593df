"""The checks that every protocol's drives must pass before they are armed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING

import numpy as np

from firmware_bridge.drives import NEVER_HEARD_S, Command, Demands, Feedback, Finding
from firmware_bridge.errors import BridgeError, Congested, LinkError, NoAnswer

if TYPE_CHECKING:
    from firmware_bridge.host import WireDrives

MAX_LOAD = 0.8
FEEDBACK_PATIENCE_S = 3.0
COLDEST_PLAUSIBLE_C = -40.0
NO_ANSWER_ADVICE = "Check its power, the cable, its address, the bit or baud rate, and link.protocol"


@dataclass(frozen=True)
class Ratings:
    """What a drive says of itself, or the rig file declares for it. None is unknown."""

    timeout_s: float | None  # 0 if switched off; unknown or off refuses arming
    timeout_advice: str  # how to set it on this drive, as a sentence without the full stop
    torque_max_nm: float | None = None
    speed_max_rad_s: float | None = None
    current_max_a: float | None = None
    identity: str = ""  # must stay the same from one arming to the next
    emulated: bool = False
    findings: tuple[Finding, ...] = ()  # the protocol's own checks


def check_drives(drives: "WireDrives", demands: Demands) -> list[Finding]:
    link = drives.link
    drives.emulated = False
    drives.round_trips_s.clear()
    try:
        link.reopen()
        drives.read(drives.clock.now())
    except LinkError as error:
        return [Finding("wire", False, str(error))]
    findings = [Finding("wire", True, "; ".join([f"{link.name} is open", *link.notes()]))]
    answers: dict[int, Ratings] = {}
    for drive, name in enumerate(drives.names):
        try:
            answers[drive] = drives.inspect(drive, demands)
        except NoAnswer:
            findings.append(
                Finding(f"{name}: answers", False, f"no answer on {link.name}. {NO_ANSWER_ADVICE}.")
            )
        except BridgeError as error:
            findings.append(Finding(f"{name}: answers", False, str(error)))
    if len(answers) == len(drives.names):
        for drive, ratings in answers.items():
            drives.lapse_s[drive] = ratings.timeout_s or drives.lapse_s[drive]
        drives.emulated = all(ratings.emulated for ratings in answers.values())
    if answers:
        try:
            _await_feedback(drives, list(answers), demands.rate_hz)
        except LinkError as error:
            return [*findings, Finding("wire", False, str(error))]
    for drive, ratings in answers.items():
        own = [*_check_state(drives, drive, demands), *_check_ratings(drives, drive, ratings, demands)]
        findings += [Finding(f"{drives.names[drive]}: {f.check}", f.passed, f.detail) for f in own]
    return [*findings, *_check_timing(drives, demands.rate_hz)]


def _await_feedback(drives: "WireDrives", answering: list[int], rate_hz: float) -> None:
    """Hold the drives disabled until feedback that is newer than the set-up says so."""
    clock, feedback = drives.clock, drives.feedback
    disable = np.zeros((len(Command), len(drives.names)))
    period_s = min(max(1 / rate_hz, 0.005), 0.02)
    started = clock.now()
    while clock.now() - started < FEEDBACK_PATIENCE_S:
        try:
            drives.write(disable, clock.now())
        except Congested:
            if clock.now() - started > FEEDBACK_PATIENCE_S / 2:
                raise
        clock.sleep(period_s)
        drives.read(clock.now())
        ages, enabled = feedback[Feedback.AGE, answering], feedback[Feedback.ENABLED, answering]
        if (ages < period_s).all() and not enabled.any():
            return


def _verdict(check: str, passed: bool, found: str, advice: str) -> Finding:
    return Finding(check, bool(passed), found if passed else f"{found}. {advice}.")


def _check_state(drives: "WireDrives", drive: int, demands: Demands) -> Iterator[Finding]:
    values = drives.feedback[:, drive]
    age = values[Feedback.AGE]
    if age > drives.lapse_s[drive]:
        found = "feedback is missing" if age >= NEVER_HEARD_S else f"feedback is {age:.2f} s old"
        yield _verdict(
            "answers", False, found, f"{NO_ANSWER_ADVICE}, and that it sends every feedback message"
        )
        return
    yield Finding("answers", True, "feedback is fresh")
    if values[Feedback.ENABLED]:
        yield _verdict("state", False, "it stays enabled", "Find what else commands it, and switch that off")
    else:
        fault = int(values[Feedback.FAULT])
        found = f"fault: {drives.describe_fault(fault)}" if fault else "disabled, no fault"
        yield _verdict(
            "state", not fault, found, "Remove the cause, then `hil reset` or `hil check --clear-faults`"
        )
    speed, current = demands.speed_max_rad_s[drive], demands.current_max_a[drive]
    ranges = {
        Feedback.SPEED: ("speed", "rad/s", -speed, speed),
        Feedback.CURRENT: ("current", "A", -current, current),
        Feedback.DC_VOLTAGE: ("DC voltage", "V", *demands.dc_voltage_v[drive]),
        Feedback.TEMPERATURE: ("temperature", "°C", COLDEST_PLAUSIBLE_C, demands.temperature_max_c[drive]),
    }
    measured = [
        (values[row], *limits) for row, limits in ranges.items() if row in drives.capabilities.measures
    ]
    wrong = [
        f"{label} is {value:.4g} {unit}, outside {low:g} to {high:g}"
        for value, label, unit, low, high in measured
        if not low <= value <= high
    ]
    if not np.isfinite(values).all():
        wrong.append("a value is not a number")
    found = "; ".join(wrong) or ", ".join(
        f"{label} {value + 0:.4g} {unit}" for value, label, unit, *_ in measured
    )
    yield _verdict(
        "values", not wrong, found, "Check the supply, the sensors and their scaling, and the rig's limits"
    )
    for row, (label, unit, _, high) in ranges.items():
        if high >= (most := drives.feedback_fields[drive].get(row, math.inf)):
            found = f"the rig trips at {high:g} {unit}, but the {label} signal ends at {most:g}, so it never would"
            yield _verdict("feedback field", False, found, "Lower that limit")


def _check_ratings(drives: "WireDrives", drive: int, ratings: Ratings, demands: Demands) -> Iterator[Finding]:
    yield from ratings.findings
    torque, field = demands.torque_max_nm[drive], drives.torque_field_nm[drive]
    if math.isfinite(field):
        found = f"commands reach {torque:g} N·m, and the frame holds {field:g}"
        yield _verdict("wire field", torque <= field, found, "Lower the rig's torque limit")
    if ratings.torque_max_nm is None:
        yield Finding(
            "torque rating", True, f"not reported: compare {torque:g} N·m with the nameplate yourself"
        )
    else:
        found = f"commands reach {torque:g} N·m, and the drive is rated {ratings.torque_max_nm:g}"
        yield _verdict(
            "torque rating", torque <= ratings.torque_max_nm, found, "Lower the rig's torque limit"
        )
    if ratings.speed_max_rad_s is not None:
        speed = demands.speed_max_rad_s[drive]
        found = f"the rig trips at {speed:g} rad/s, and the drive is rated {ratings.speed_max_rad_s:g}"
        yield _verdict("speed rating", speed <= ratings.speed_max_rad_s, found, "Lower the rig's speed limit")
    if ratings.current_max_a is not None:
        # No verdict: a trip level belongs above the current that the drive limits itself to.
        current = demands.current_max_a[drive]
        found = f"the rig trips at {current:g} A, and the drive is rated {ratings.current_max_a:g}"
        yield Finding("current rating", True, found)
    yield _check_timeout(ratings, demands)
    known = drives.identities.setdefault(drive, ratings.identity)
    if known != ratings.identity:
        found = f"this is {ratings.identity}, but the run began with {known}"
        yield _verdict("identity", False, found, "Connect that drive again, or start a new run")
    if demands.emulator_only or drives.emulator_only:
        found = "it is hil's emulator" if ratings.emulated else "it is a real drive"
        advice = "Bundled rigs arm only the emulator: write a rig file for your bench with `hil init`"
        if not demands.emulator_only:
            advice = "Set the rig file's limits and gains for your bench, then delete link.emulator_only"
        yield _verdict("emulator", ratings.emulated, found, advice)


def _check_timeout(ratings: Ratings, demands: Demands) -> Finding:
    if not ratings.timeout_s:
        state = "unknown" if ratings.timeout_s is None else "off"
        found = f"its command time-out is {state}, so it might keep its last torque if this computer failed"
        return _verdict("time-out", False, found, ratings.timeout_advice)
    shortest_s = max(demands.hold_s, 1 / demands.rate_hz)
    found = f"{ratings.timeout_s * 1e3:g} ms, and must be longer than the rig's {shortest_s * 1e3:g} ms hold"
    return _verdict("time-out", ratings.timeout_s > shortest_s, found, ratings.timeout_advice)


def _check_timing(drives: "WireDrives", rate_hz: float) -> Iterator[Finding]:
    load = drives.link.load(drives.traffic(rate_hz))
    found = f"{load:.0%} at {rate_hz:g} Hz, of at most {MAX_LOAD:.0%}"
    advice = (
        "Lower the rate, or raise link.bitrate (CAN) or link.baud (serial) along with the drives' own setting"
    )
    yield _verdict("wire load", load <= MAX_LOAD, found, advice)
    if drives.round_trips_s:
        round_trip_s = median(drives.round_trips_s)
        found = f"{round_trip_s * 1e3:.2f} ms, in a period of {1e3 / rate_hz:g} ms"
        advice = f"Run below {1 / max(round_trip_s, 1e-6):.0f} Hz, or {drives.link.latency_advice}"
        yield _verdict("round trip", round_trip_s < 1 / rate_hz, found, advice)
