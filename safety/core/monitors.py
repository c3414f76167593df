"""Measured values against their limits. Comparisons are written so that NaN counts as a violation."""

from math import isfinite

from safety.core.authority import doubt
from safety.core.codes import NO_INDEX, SLOTS_PER_DRIVE, Cause, Reaction, State
from safety.core.machine import is_armed, note, report
from safety.core.records import Record

# Two lags in series keep sensor noise out of the measured acceleration.
SPEED_LAG_S = 0.25
ACCELERATION_LAG_S = 0.5
# A step of torque counts towards frozen feedback for this long, or stiction at rest would add up for ever.
FROZEN_MEMORY_S = 2.0


def slot_of(drive: int, cause: int) -> int:
    return drive * SLOTS_PER_DRIVE + cause - 1


def lag(value: float, target: float, dt: float, time_constant: float) -> float:
    return value + (target - value) * (dt / (dt + time_constant))


def watch(g: Record, slot: int, value: float, dt: float) -> None:
    """Trip when a value has been beyond its limit for the slot's persistence time.

    Time inside the limit counts down only at half speed, so that an oscillation across it trips too.
    """
    if g.low[slot] <= value <= g.high[slot]:
        g.beyond_s[slot] = max(0.0, g.beyond_s[slot] - 0.5 * dt)
    else:
        exceed(g, slot, value, dt)


def exceed(g: Record, slot: int, value: float, dt: float) -> None:
    cause = g.slot_cause[slot]
    limit = g.low[slot] if value < g.low[slot] else g.high[slot]
    if g.violation == Cause.NONE or cause == Cause.FEEDBACK_STALE:
        g.violation = cause
        g.violation_slot = slot
    if not is_armed(g):
        # Nothing that a broken sensor showed meanwhile may linger in the filters, or in a persistence time.
        g.beyond_s[slot] = 0.0
        g.primed = 0.0
        return
    g.excursions += 1
    fresh = g.beyond_s[slot] == 0.0
    g.beyond_s[slot] += dt
    if g.beyond_s[slot] > g.persist_s[slot]:
        report(g, cause, slot, value, limit)
    elif fresh:
        note(g, cause, Reaction.NOTE, slot, value, limit)


def foresee(g: Record, x: Record, slot: int, value: float, ahead: float) -> None:
    """Watch a value, and take the residual's authority if it is heading for its limit."""
    watch(g, slot, value, x.dt)
    if not g.near_low[slot] <= ahead <= g.near_high[slot]:
        near = g.near_low[slot] if ahead < g.near_low[slot] else g.near_high[slot]
        doubt(g, x, g.near_cause[slot], slot, ahead, near)


def check_limits(g: Record, x: Record, drive: int) -> None:
    d = x.drives
    load = d.current[drive] / g.continuous_current[drive]
    g.heat[drive] = lag(g.heat[drive], load * load, x.dt, g.thermal_s[drive])
    acceleration = x.expected_acceleration[drive]
    speed_ahead = d.speed[drive] + acceleration * g.look_ahead_s
    position_ahead = d.position[drive] + 0.5 * (d.speed[drive] + speed_ahead) * g.look_ahead_s

    foresee(g, x, slot_of(drive, Cause.CURRENT), d.current[drive], d.current[drive])
    watch(g, slot_of(drive, Cause.TORQUE), d.torque[drive], x.dt)
    foresee(g, x, slot_of(drive, Cause.SPEED), d.speed[drive], speed_ahead)
    foresee(g, x, slot_of(drive, Cause.POSITION), d.position[drive], position_ahead)
    foresee(g, x, slot_of(drive, Cause.DC_VOLTAGE), d.dc_voltage[drive], d.dc_voltage[drive])
    foresee(g, x, slot_of(drive, Cause.TEMPERATURE), d.temperature[drive], d.temperature[drive])
    foresee(g, x, slot_of(drive, Cause.I2T), g.heat[drive], g.heat[drive])


def prime(g: Record, x: Record, drive: int) -> None:
    g.last_speed[drive] = x.smooth_speed[drive] = x.drives.speed[drive]
    g.smooth_expected[drive] = g.slow_expected[drive] = g.slow_measured[drive] = 0.0


def check_plausibility(g: Record, x: Record, drive: int) -> None:
    """Compare the speed signal with what the measured torque should be doing to it."""
    speed = x.drives.speed[drive]
    expected = x.expected_acceleration[drive]
    watch(g, slot_of(drive, Cause.FEEDBACK_JUMP), speed - g.last_speed[drive], x.dt)

    # Only a change of torque counts, because an unknown steady load also gives a constant reading.
    if speed != g.last_speed[drive] or not is_armed(g):
        g.frozen_from[drive] = expected
        g.frozen_change[drive] = 0.0
    g.frozen_change[drive] += (expected - g.frozen_from[drive]) * x.dt
    g.frozen_from[drive] = lag(g.frozen_from[drive], expected, x.dt, FROZEN_MEMORY_S)
    watch(g, slot_of(drive, Cause.FEEDBACK_FROZEN), g.frozen_change[drive], x.dt)
    g.last_speed[drive] = speed

    measured = (speed - x.smooth_speed[drive]) / (x.dt + SPEED_LAG_S)
    x.smooth_speed[drive] += measured * x.dt
    g.smooth_expected[drive] = lag(g.smooth_expected[drive], expected, x.dt, SPEED_LAG_S)
    g.slow_expected[drive] = lag(g.slow_expected[drive], g.smooth_expected[drive], x.dt, ACCELERATION_LAG_S)
    g.slow_measured[drive] = lag(g.slow_measured[drive], measured, x.dt, ACCELERATION_LAG_S)
    opposing = 0.0
    if is_armed(g) and g.slow_expected[drive] * g.slow_measured[drive] < 0.0:
        opposing = min(abs(g.slow_expected[drive]), abs(g.slow_measured[drive]))
    watch(g, slot_of(drive, Cause.FEEDBACK_SIGN), opposing, x.dt)


def check_health(g: Record, x: Record, drive: int) -> None:
    watch(g, slot_of(drive, Cause.FEEDBACK_STALE), x.drives.age[drive], x.dt)
    watch(g, slot_of(drive, Cause.DRIVE_FAULT), x.drives.fault[drive], x.dt)
    must_obey = g.state == State.RUNNING or g.state == State.STOPPING
    watch(g, slot_of(drive, Cause.DRIVE_DISABLED), 1.0 - x.drives.enabled[drive] if must_obey else 0.0, x.dt)


def is_finite(x: Record, drive: int) -> bool:
    d = x.drives
    motion = d.speed[drive] + d.position[drive] + d.torque[drive] + x.expected_acceleration[drive]
    electric = d.current[drive] + d.current_d[drive] + d.current_q[drive] + d.flux[drive]
    return isfinite(motion + electric + d.dc_voltage[drive] + d.temperature[drive])


def check_feedback(g: Record, x: Record) -> None:
    """Judge this tick's feedback. `g.violation` says what is wrong now, armed or not."""
    g.violation = Cause.NONE
    g.violation_slot = NO_INDEX
    drives = len(g.standstill)
    for drive in range(drives):
        check_health(g, x, drive)
    if g.violation == Cause.FEEDBACK_STALE:
        g.primed = 0.0
        return
    for drive in range(drives):
        if not is_finite(x, drive):
            g.violation = Cause.FEEDBACK_INVALID
            g.violation_slot = NO_INDEX
            report(g, Cause.FEEDBACK_INVALID, drive, 0.0, 0.0)
            return
    for drive in range(drives):
        if not g.primed:
            prime(g, x, drive)
    g.primed = 1.0
    for drive in range(drives):
        check_plausibility(g, x, drive)
        check_limits(g, x, drive)
    for index in range(len(x.derived)):
        slot = drives * SLOTS_PER_DRIVE + len(x.output) + index
        foresee(g, x, slot, x.derived[index], x.derived_ahead[index])


def check_tracking(g: Record, x: Record) -> None:
    """Judge the following error, once the tick's reference is known."""
    for index in range(len(x.output)):
        error = x.reference[index] - x.output[index] if g.state == State.RUNNING else 0.0
        foresee(g, x, len(g.standstill) * SLOTS_PER_DRIVE + index, error, error)
