"""What goes to the drives: the loop's answer if it passes, and in every case within the command limits."""

from math import isfinite

from safety.core.authority import check_actor, doubt
from safety.core.codes import NO_INDEX, Cause, Reaction, State
from safety.core.machine import is_armed, note, report
from safety.core.monitors import slot_of
from safety.core.records import Record

# Room for rounding, as the loop and the supervisor order their arithmetic differently.
TOLERANCE = 1e-9
# Braking has failed once a drive has gained this share of its speed limit.
RUNAWAY_SHARE = 0.1


def within(value: float, limit: float) -> bool:
    return isfinite(limit) and abs(value) <= limit + TOLERANCE


def is_finite_command(command: Record) -> bool:
    total = 0.0
    for drive in range(len(command.torque)):
        total += command.torque[drive] + command.flux[drive]
    return isfinite(total)


def answer_passes(g: Record, x: Record, answer: Record) -> bool:
    """Every level is within its bounds, and the drive command follows from those levels."""
    for index in range(len(g.span)):
        base, feedforward = answer.base[index], answer.feedforward[index]
        residual = answer.applied[index] - base - feedforward
        bound = x.authority * x.beta[index] * (abs(base) if g.relative[index] else g.span[index])
        if not within(residual, bound):
            doubt(g, x, Cause.OUT_OF_BOUNDS, index, residual, bound)
            return False
        bound = x.feedforward_authority * g.feedforward_max[index]
        if not within(feedforward, bound):
            doubt(g, x, Cause.OUT_OF_BOUNDS, index, feedforward, bound)
            return False
    for drive in range(len(g.torque_max)):
        asked, expected = answer.command.torque[drive], g.expected.torque[drive]
        if not within(abs(asked - expected) + abs(answer.command.flux[drive] - g.expected.flux[drive]), 0.0):
            doubt(g, x, Cause.COMMAND_MISMATCH, drive, asked, expected)
            return False
    return True


def send(g: Record, x: Record, sent: Record, drive: int, torque: float, flux: float) -> None:
    """Apply the absolute and slew limits to a finite command. The start of each clipping is recorded."""
    limited = min(max(torque, -g.torque_max[drive]), g.torque_max[drive])
    step = g.slew_max[drive] * x.dt
    slewed = min(max(limited, sent.torque[drive] - step), sent.torque[drive] + step)
    if slewed != torque and not g.clipped[drive]:
        if limited != torque:
            note(g, Cause.TORQUE_CLIPPED, Reaction.NOTE, drive, torque, g.torque_max[drive])
        else:
            rate = (torque - sent.torque[drive]) / x.dt
            note(g, Cause.SLEW_CLIPPED, Reaction.NOTE, drive, rate, g.slew_max[drive])
    g.clipped[drive] = slewed != torque
    sent.torque[drive] = slewed
    sent.flux[drive] = min(max(flux, 0.0), g.flux_max[drive])


def follow_loop(g: Record, x: Record, answer: Record, result: Record) -> None:
    if answer.supervisor_lost != 0.0:
        report(g, Cause.SUPERVISOR_LATE, NO_INDEX, answer.supervisor_lost, g.hold_s)
    elif not is_finite_command(answer.base_command):
        report(g, Cause.BASE_FAILED, NO_INDEX, 0.0, 0.0)
    else:
        passes = answer_passes(g, x, answer)
        check_actor(g, x, answer)
        result.overridden = 0.0 if passes else 1.0
        for drive in range(len(g.torque_max)):
            torque = g.expected.torque[drive] if passes else answer.base_command.torque[drive]
            flux = g.expected.flux[drive] if passes else answer.base_command.flux[drive]
            send(g, x, result.command, drive, torque, flux)


def dc_headroom(g: Record, x: Record, drive: int) -> float:
    """1 while the DC voltage is a quarter of its range below its margin, 0 at the margin, and negative beyond."""
    slot = slot_of(drive, Cause.DC_VOLTAGE)
    room, enough = g.near_high[slot] - x.drives.dc_voltage[drive], 0.25 * (g.high[slot] - g.low[slot])
    return float(room / enough) if room < enough else 1.0


def brake(g: Record, x: Record, sent: Record) -> None:
    """Blend into the rig's braking law, and give way as the DC link nears its limit."""
    if not is_finite_command(g.braking):
        report(g, Cause.BRAKING_FAILED, NO_INDEX, 0.0, 0.0)
        return
    onset = min(1.0, g.in_state_s / g.stop_onset_s)
    for drive in range(len(g.torque_max)):
        runaway = g.brake_from_speed[drive] + RUNAWAY_SHARE * g.speed_max[drive]
        if abs(x.smooth_speed[drive]) > runaway:
            report(g, Cause.BRAKING_FAILED, drive, abs(x.smooth_speed[drive]), runaway)
        # Integrating, because the DC voltage answers within a tick and a proportional law would ring.
        change = dc_headroom(g, x, drive) * x.dt / g.stop_onset_s
        g.regeneration[drive] = min(max(g.regeneration[drive] + change, 0.0), 1.0)
        share = g.regeneration[drive] if g.braking.torque[drive] * x.drives.speed[drive] < 0.0 else onset
        torque = share * g.braking.torque[drive] + (1.0 - onset) * g.brake_from_torque[drive]
        send(g, x, sent, drive, torque, g.braking.flux[drive])


def decide(g: Record, x: Record, answer: Record, result: Record, answered: bool) -> None:
    """Put this tick's command in `result.command`, which still holds the last one."""
    sent = result.command
    result.answered = 1.0 if answered else 0.0
    result.overridden = 1.0
    g.silent_s = 0.0 if answered else g.silent_s + x.dt
    if g.silent_s > g.hold_s:
        g.violation = Cause.LOOP_LOST
        g.violation_slot = NO_INDEX
        if g.state != State.STOPPING:
            report(g, Cause.LOOP_LOST, NO_INDEX, g.silent_s, g.hold_s)

    if g.state == State.STOPPING:
        brake(g, x, sent)
    else:
        if g.state == State.RUNNING and answered:
            follow_loop(g, x, answer, result)
        for drive in range(len(g.torque_max)):
            g.brake_from_torque[drive] = sent.torque[drive]
            # The smoothed speed lags, so it may be the larger while the rig slows down.
            g.brake_from_speed[drive] = max(abs(x.drives.speed[drive]), abs(x.smooth_speed[drive]))
            g.regeneration[drive] = 0.0
    publish(g, result)


def publish(g: Record, result: Record) -> None:
    """Bring the command into line with the state: torque flows only while running or braking."""
    for drive in range(len(g.torque_max)):
        result.command.enable[drive] = 1.0 if is_armed(g) else 0.0
        if g.state != State.RUNNING and g.state != State.STOPPING:
            result.command.torque[drive] = result.command.flux[drive] = 0.0
    result.state = g.state
    result.cause = g.latch
    result.interventions = g.interventions
