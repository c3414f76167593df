"""Every fault that the campaign injects, with the reaction that it must bring and the time allowed for that."""

import math
import resource
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from firmware_bridge import registry
from firmware_bridge.drives import Feedback
from firmware_bridge.emulator import FrameFault, SensorFault
from hil.faults.bench import Bench
from hil.rigs.rig import Rig
from hil.service.controller import SLOW_CALLS_MAX
from hil.service.drives import TIMEOUT_PER_HOLD

# Added to every time: the emulator, the wire and an ordinary process each need a turn on a core.
SCHEDULING_S = 0.1
SLOW_MESSAGE_S = 0.1  # drives send voltage, temperature and faults this often
START_OF_A_COMMAND_S = 0.5
# Frozen or inverted feedback shows only as the torque moves, so no setting bounds it. This is what we allow.
PLAUSIBILITY_S = 3.0


class Outcome(StrEnum):
    UNTOUCHED = "runs on"
    BASE_ONLY = "base only"
    RAMP = "braking ramp"
    LATCHED = "torque off, latched"
    ENDED = "torque off, run ends"


@dataclass(frozen=True)
class Fault:
    """`inject` gets the bench and a drive. `causes` are those that the supervisor may name."""

    name: str
    inject: Callable[[Bench, int], None]
    outcome: Outcome
    within_s: float = 0.0
    causes: str = ""
    restarts: bool = False  # the service is of no further use
    prepare: Callable[[Bench], None] | None = None


def _sensor(row: Feedback, fault: Callable[[int], SensorFault]) -> Callable[[Bench, int], None]:
    def inject(bench: Bench, drive: int) -> None:
        bench.emulator.sensors.faults[row, drive] = fault(drive)

    return inject


def _sensor_faults(rig: Rig) -> Iterator[Fault]:
    drives, persist = list(rig.limits.drives.values()), rig.limits.persist_s
    measures = registry.capabilities(rig.config.link, rig.kind.drives, rig.folder).measures
    slow = persist + SLOW_MESSAGE_S
    readings: list[tuple[str, Feedback, Callable[[int], float], float, str]] = [
        ("current high", Feedback.CURRENT_Q, lambda n: 1.1 * drives[n].current_a, 0.0, "current torque"),
        ("torque high", Feedback.TORQUE, lambda n: 1.1 * drives[n].torque_nm, persist, "torque current"),
        (
            "DC voltage high",
            Feedback.DC_VOLTAGE,
            lambda n: 1.05 * drives[n].dc_voltage_v[1],
            slow,
            "dc_voltage",
        ),
        (
            "DC voltage low",
            Feedback.DC_VOLTAGE,
            lambda n: 0.5 * drives[n].dc_voltage_v[0],
            slow,
            "dc_voltage",
        ),
        (
            "temperature high",
            Feedback.TEMPERATURE,
            lambda n: 1.1 * drives[n].temperature_c,
            slow,
            "temperature",
        ),
    ]
    if all(drive.position_rad for drive in drives):
        beyond = [(drive.position_rad or (0, 0))[1] + 0.1 for drive in drives]
        readings.append(("position beyond", Feedback.POSITION, beyond.__getitem__, 0.0, "position rig_limit"))
    for name, row, value, within_s, causes in readings:
        if row in measures:
            inject = _sensor(row, partial(lambda value, n: SensorFault(0.0, value(n)), value))
            braked = "position" in causes and "position" in rig.limits.stop.brake_on
            yield Fault(
                f"sensor: {name}", inject, Outcome.RAMP if braked else Outcome.LATCHED, within_s, causes
            )

    jump = _sensor(Feedback.SPEED, lambda n: SensorFault(offset=-1.5 * drives[n].speed_jump_rad_s))
    yield Fault("sensor: speed jumps", jump, Outcome.LATCHED, 0.0, "feedback_jump drive_fault")
    others = "rig_limit following_error feedback_jump"
    for name, fault, cause in (
        ("frozen", SensorFault(frozen=True), "feedback_frozen"),
        ("has the wrong sign", SensorFault(gain=-1.0), "feedback_sign"),
    ):
        inject = _sensor(Feedback.SPEED, partial(lambda fault, n: fault, fault))
        yield Fault(f"sensor: speed {name}", inject, Outcome.LATCHED, PLAUSIBILITY_S, f"{cause} {others}")
    if _own_protocol(rig):
        nan = _sensor(Feedback.SPEED, lambda n: SensorFault(offset=math.nan))
        yield Fault("sensor: speed NaN", nan, Outcome.LATCHED, 0.0, "drive_fault feedback_invalid")

    def trip(bench: Bench, drive: int) -> None:
        bench.in_emulator(lambda: bench.emulator.device.trip(drive))

    yield Fault("drive: reports a fault", trip, Outcome.LATCHED, SLOW_MESSAGE_S, "drive_fault drive_disabled")


def _own_protocol(rig: Rig) -> bool:
    return registry.protocol_name(rig.config.link) == registry.DEFAULT_PROTOCOL


def _frame_faults(rig: Rig) -> Iterator[Fault]:
    def tamper(direction: str, fault: FrameFault, every: int, bench: Bench, drive: int) -> None:
        tamperer = getattr(bench.emulator.wire, direction)
        tamperer.every, tamperer.fault = every, fault

    # Vendor protocols have no counter or CRC of their own, so only silence can be seen there.
    kinds: tuple[FrameFault, ...] = (
        ("dropped", "repeated", "corrupted") if _own_protocol(rig) else ("dropped",)
    )
    timeout_s = TIMEOUT_PER_HOLD * rig.limits.hold_s
    for kind in kinds:
        for direction, within_s, causes in (
            ("feedback", rig.limits.feedback_age_s, "feedback_stale link"),
            ("commands", timeout_s, "drive_fault drive_disabled feedback_stale"),
        ):
            yield Fault(
                f"frames: all {direction} {kind}",
                partial(tamper, direction, kind, 1),
                Outcome.LATCHED,
                within_s,
                causes,
            )
    for kind in (*kinds, "swapped"):
        yield Fault(f"frames: one in 50 {kind}", partial(tamper, "feedback", kind, 50), Outcome.UNTOUCHED)


def _send(number: int, *roles: str) -> Callable[[Bench, int], None]:
    def inject(bench: Bench, drive: int) -> None:
        for role in roles:
            bench.signal(role, number)

    return inject


def _loop_loss(rig: Rig, cause: str = "loop_lost") -> Outcome:
    return Outcome.RAMP if cause in rig.limits.stop.brake_on else Outcome.LATCHED


def _process_faults(rig: Rig) -> Iterator[Fault]:
    hold_s, timeout_s = rig.limits.hold_s, TIMEOUT_PER_HOLD * rig.limits.hold_s
    overdue = "supervisor_late drive_fault feedback_stale"
    for short in ("INT", "TERM", "HUP", "STOP", "KILL"):
        number, frozen, killed = signal.Signals[f"SIG{short}"], short == "STOP", short == "KILL"
        expected: dict[str, tuple[Outcome, float, str]] = {
            "console": (Outcome.UNTOUCHED if frozen else Outcome.ENDED, 0.0, ""),
            "supervisor": (Outcome.LATCHED, timeout_s, overdue)
            if frozen
            else (Outcome.ENDED, timeout_s * killed, ""),
            "loop": (_loop_loss(rig), hold_s, "loop_lost"),
            "recorder": (Outcome.UNTOUCHED, 0.0, ""),
            "group": (_loop_loss(rig), hold_s, "loop_lost") if frozen else (Outcome.ENDED, 0.0, ""),
        }
        for role, (outcome, within_s, causes) in expected.items():
            restarts = not frozen and role != "recorder"
            yield Fault(
                f"process: {short} to the {role}", _send(number, role), outcome, within_s, causes, restarts
            )
    yield Fault(
        "process: TSTP to the group", _send(signal.SIGTSTP, "group"), _loop_loss(rig), hold_s, "loop_lost"
    )
    everything = _send(signal.SIGKILL, "supervisor", "group")
    yield Fault("process: KILL to all at once", everything, Outcome.ENDED, timeout_s, restarts=True)


def _sabotage(name: str, *roles: str) -> Callable[[Bench, int], None]:
    return lambda bench, drive: bench.sabotage(name, *roles)


def _clock_faults(rig: Rig) -> Iterator[Fault]:
    def stall(role: str, bench: Bench, drive: int) -> None:
        bench.signal(role, signal.SIGSTOP)
        time.sleep(max(0.0, 0.5 * (rig.limits.hold_s - 2 * rig.period_s)))
        bench.signal(role, signal.SIGCONT)

    for role in ("supervisor", "loop"):
        yield Fault(f"clock: the {role} stalls briefly", partial(stall, role), Outcome.UNTOUCHED)
    step = _sabotage("wall clock steps", "supervisor", "loop", "console")
    yield Fault("clock: wall time steps back an hour", step, Outcome.UNTOUCHED)
    leap = _sabotage("monotonic clock leaps", "supervisor")
    yield Fault("clock: monotonic time leaps", leap, Outcome.LATCHED, 0.0, "supervisor_late", restarts=True)


def _fill_disk(bench: Bench) -> None:
    """Every write to a file fails from now on."""
    for pid in bench.pids.values():
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))


def _operator_and_disk_faults(rig: Rig) -> Iterator[Fault]:
    def estop(bench: Bench, drive: int) -> None:
        bench.command("estop")

    def stop(bench: Bench, drive: int = 0) -> None:
        bench.operator.stop()

    def frozen_and_estop(bench: Bench, drive: int) -> None:
        bench.signal("supervisor", signal.SIGSTOP)
        bench.command("estop", "--wait", "0.1")

    def remove_logs(bench: Bench, drive: int) -> None:
        shutil.rmtree(bench.home.runs, ignore_errors=True)

    def silence(bench: Bench, drive: int) -> None:
        bench.emulator.wire.feedback.every, bench.emulator.wire.feedback.fault = 1, "dropped"

    start_s, timeout_s = START_OF_A_COMMAND_S, TIMEOUT_PER_HOLD * rig.limits.hold_s
    yield Fault("disk: full", lambda bench, drive: _fill_disk(bench), Outcome.UNTOUCHED, restarts=True)
    yield Fault("disk: the log is deleted", remove_logs, Outcome.UNTOUCHED, restarts=True)
    yield Fault("disk: full, then estop", estop, Outcome.LATCHED, start_s, "emergency_stop", True, _fill_disk)
    yield Fault("operator: estop", estop, Outcome.LATCHED, start_s, "emergency_stop")
    yield Fault(
        "operator: estop, supervisor frozen", frozen_and_estop, Outcome.ENDED, timeout_s, restarts=True
    )
    yield Fault("operator: stop", stop, Outcome.RAMP)
    yield Fault("braking: the loop freezes", _send(signal.SIGSTOP, "loop"), Outcome.RAMP, prepare=stop)
    yield Fault(
        "braking: feedback is lost",
        silence,
        Outcome.LATCHED,
        rig.limits.feedback_age_s,
        "feedback_stale link",
        prepare=stop,
    )


def _policy_faults(rig: Rig) -> Iterator[Fault]:
    decision_s, fade_s = rig.hold_ticks * rig.period_s, rig.limits.authority.fade_s
    for name, within_s, causes in (
        ("actor NaN", decision_s + fade_s, "actor_failed"),
        ("actor infinite", decision_s + fade_s, "actor_failed"),
        ("actor raises", decision_s + fade_s, "actor_failed"),
        ("actor slow", SLOW_CALLS_MAX * decision_s + fade_s, "actor_failed"),
        ("input unfamiliar", fade_s, "unfamiliar"),
        ("residual out of bounds", 0.0, "out_of_bounds"),
        ("residual NaN", 0.0, "out_of_bounds"),
        ("feedforward out of bounds", 0.0, "out_of_bounds"),
        ("command does not follow", 0.0, "command_mismatch"),
    ):
        yield Fault(f"policy: {name}", _sabotage(name, "loop"), Outcome.BASE_ONLY, within_s, causes)
    hold_s, lost = rig.limits.hold_s, _loop_loss(rig)
    yield Fault(
        "policy: actor hangs", _sabotage("actor hangs", "loop"), lost, decision_s + hold_s, "loop_lost", True
    )
    yield Fault("policy: the loop raises", _sabotage("loop raises", "loop"), lost, hold_s, "loop_lost", True)
    yield Fault(
        "policy: base law NaN",
        _sabotage("base law NaN", "loop"),
        _loop_loss(rig, "base_failed"),
        0.0,
        "base_failed",
    )


def catalogue(rig: Rig) -> dict[str, Fault]:
    """The faults that this rig's drives can show."""
    groups = (
        _sensor_faults,
        _frame_faults,
        _process_faults,
        _clock_faults,
        _operator_and_disk_faults,
        _policy_faults,
    )
    return {fault.name: fault for group in groups for fault in group(rig)}


def allowed_s(rig: Rig, fault: Fault) -> float:
    """A fault needs a tick to be sampled, one to arrive, and one for the answer to go out."""
    return fault.within_s + 3 * rig.period_s + SCHEDULING_S
