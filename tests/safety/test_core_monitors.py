"""Each measured limit just under, at and just over, for both signs and drives, armed and disarmed (S7, S9)."""

from math import inf, nan, nextafter

import pytest

from safety.core import machine
from safety.core.codes import NO_INDEX, SLOTS_PER_DRIVE, Cause, Reaction, State
from safety.core.monitors import lag, slot_of
from tests.support.guard import DT, Core, drive_limits

OFF, BRAKE, NOTE, FADE = Reaction.TORQUE_OFF, Reaction.BRAKE, Reaction.NOTE, Reaction.FADE
# signal, cause, low and high of the first drive, ticks beyond them until the trip
LIMITS = [
    ("current", Cause.CURRENT, -80, 80, 1),
    ("torque", Cause.TORQUE, -120, 120, 3),
    ("speed", Cause.SPEED, -300, 300, 3),
    ("position", Cause.POSITION, -1000, 2000, 1),
    ("dc_voltage", Cause.DC_VOLTAGE, None, 800, 3),
    ("temperature", Cause.TEMPERATURE, -128, 128, 3),
    ("age", Cause.FEEDBACK_STALE, None, None, 1),
    ("fault", Cause.DRIVE_FAULT, 0, 0, 1),
]
SIDES = [
    (signal, cause, drive, side, limit, ticks)
    for signal, cause, low, high, ticks in LIMITS
    for drive in (0, 1)
    for side, limit in (
        (-1, {"dc_voltage": 400}.get(signal, low and low * (1 + drive))),
        (1, {"age": 0.125}.get(signal, high and high * (1 + drive))),
    )
    if limit is not None
]


def test_slots_run_from_the_first_drives_first_cause_without_gaps():
    slots = [slot_of(drive, cause) for drive in range(3) for cause in range(1, SLOTS_PER_DRIVE + 1)]
    assert slots == list(range(3 * SLOTS_PER_DRIVE))


def test_lag_is_a_backward_euler_step():
    assert lag(2.0, 10.0, 0.5, 1.5) == 4.0


@pytest.mark.parametrize(("signal", "cause", "drive", "side", "limit", "ticks"), SIDES)
def test_s7_a_measured_limit_holds_at_its_value_and_trips_just_beyond(
    signal, cause, drive, side, limit, ticks
):
    core, slot = Core().arm(), slot_of(drive, cause)
    values = getattr(core.drives, signal)
    for inside in (nextafter(limit, -side * inf) if limit else 0, limit):
        values[drive] = inside
        core.tick(4)
        assert (core.state, core.g.violation, core.g.violation_slot, core.g.excursions) == (
            State.RUNNING,
            Cause.NONE,
            NO_INDEX,
            0,
        )
    core.events()

    values[drive] = beyond = nextafter(limit, side * inf)
    core.tick(ticks - 1)
    assert core.state == State.RUNNING
    assert core.events() == [(cause, NOTE, slot, beyond, limit)] * (ticks > 1)
    core.tick()
    reaction = BRAKE if cause == Cause.SPEED else OFF
    assert core.stops() == [(cause, reaction, slot, beyond, limit)]
    assert (core.g.latch, core.g.violation, core.g.violation_slot, core.g.excursions) == (
        cause,
        cause,
        slot,
        ticks,
    )
    assert core.state == (State.STOPPING if reaction == BRAKE else State.STOPPED)
    assert core.is_off == (reaction == OFF)


@pytest.mark.parametrize(("signal", "cause", "drive", "side", "limit", "ticks"), SIDES)
def test_while_disarmed_a_violation_forbids_arming_and_latches_nothing(
    signal, cause, drive, side, limit, ticks
):
    core = Core().tick()
    getattr(core.drives, signal)[drive] = nextafter(limit, side * inf)
    core.tick(5)
    assert (core.state, core.g.violation, core.events(), core.g.excursions) == (State.DISARMED, cause, [], 0)
    assert not machine.arm(core.g, core.x, True)
    getattr(core.drives, signal)[drive] = limit
    assert machine.arm(core.tick().g, core.x, True)


def test_z8_one_tick_of_overcurrent_trips():
    core = Core().arm()
    core.drives.current[1] = 161
    core.tick()
    core.drives.current[1] = 0
    assert core.tick().g.latch == Cause.CURRENT


def test_an_oscillation_across_a_limit_trips_and_rare_spikes_do_not():
    def ticks_to_trip(inside):
        core = Core().arm()
        for tick in range(60):
            core.drives.torque[0] = 0 if tick % (inside + 1) else 121
            if core.tick().state != State.RUNNING:
                return tick + 1
        return None

    assert (ticks_to_trip(1), ticks_to_trip(2), ticks_to_trip(9)) == (7, None, None)


def test_an_excursion_is_noted_in_its_first_tick():
    core = Core().arm()
    core.drives.torque[0] = 121
    assert core.tick().events() == [(Cause.TORQUE, NOTE, slot_of(0, Cause.TORQUE), 121, 120)]


def test_persistence_starts_afresh_after_a_stop():
    core = Core().arm()
    core.drives.torque[0] = 121
    core.tick(4)
    assert core.g.beyond_s[slot_of(0, Cause.TORQUE)] == 0


def test_the_first_violation_is_named_unless_feedback_is_stale():
    core = Core().tick()
    core.drives.current[0], core.drives.torque[1] = 99, 999
    assert core.tick().g.violation == Cause.CURRENT
    core.drives.fault[0], core.drives.age[1] = 3, 9
    assert (core.tick().g.violation, core.g.violation_slot) == (
        Cause.FEEDBACK_STALE,
        slot_of(1, Cause.FEEDBACK_STALE),
    )


@pytest.mark.parametrize("bad", [nan, inf, -inf])
@pytest.mark.parametrize(
    "signal",
    [
        "speed",
        "position",
        "torque",
        "current",
        "current_d",
        "current_q",
        "flux",
        "dc_voltage",
        "temperature",
        "expected_acceleration",
    ],
)
def test_s4_feedback_that_is_no_number_stops_and_stays_in_no_filter(signal, bad):
    core = Core().arm()
    values = getattr(core.x if signal == "expected_acceleration" else core.drives, signal)
    good, values[1] = values[1], bad
    core.drives.fault[0] = 0
    core.tick()
    assert core.stops() == [(Cause.FEEDBACK_INVALID, OFF, 1, 0, 0)]
    assert (core.is_off, core.g.violation, core.g.violation_slot) == (True, Cause.FEEDBACK_INVALID, NO_INDEX)
    assert not machine.reset(core.g)
    values[1] = good
    assert machine.reset(core.tick().g)
    assert core.arm().tick(5).state == State.RUNNING


def test_invalid_feedback_is_named_in_place_of_a_fault():
    core = Core()
    core.drives.fault[0], core.drives.speed[0] = 1, nan
    assert (core.tick().g.violation, core.g.violation_slot) == (Cause.FEEDBACK_INVALID, NO_INDEX)


@pytest.mark.parametrize("signal", ["age", "fault", "enabled"])
def test_s4_health_that_is_no_number_stops(signal):
    core = Core().arm()
    core.obedient = False
    getattr(core.drives, signal)[0] = nan
    assert core.tick().is_off


@pytest.mark.parametrize("drive", [0, 1])
@pytest.mark.parametrize("state", [State.RUNNING, State.STOPPING])
def test_a_drive_that_drops_out_stops_the_rest(drive, state):
    core = Core()
    core.drives.speed = 50
    core.arm(flying=True).obedient = False
    machine.enter(core.g, state)
    core.drives.enabled[drive] = 0
    assert core.tick().stops() == [(Cause.DRIVE_DISABLED, OFF, slot_of(drive, Cause.DRIVE_DISABLED), 1, 0)]


def test_i2t_follows_the_thermal_time_constant():
    drives = {"a": drive_limits(1), "b": drive_limits(2) | {"thermal_time_s": 4}}
    core = Core(drives=drives).arm()
    core.drives.current = 40, 120
    # (120/80)² (1 - (64/65)^n) passes 1 at n = 38, and the margin's 0.875 at n = 32.
    assert core.tick(31).events() == []
    heat = 2.25 * (1 - (64 / 65) ** 32)
    assert core.tick().events() == [
        (Cause.LOOK_AHEAD, FADE, slot_of(1, Cause.I2T), pytest.approx(heat), 0.875)
    ]
    assert core.tick(5).state == State.RUNNING
    assert core.tick().stops() == [
        (Cause.I2T, OFF, slot_of(1, Cause.I2T), pytest.approx(1.0017, abs=1e-4), 1)
    ]


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_jump_in_speed_trips(sign):
    core = Core(drives={"a": drive_limits(1), "b": drive_limits(2) | {"speed_jump_rad_s": 20}})
    core.drives.speed[1] = 100
    core.arm(flying=True)
    core.drives.speed[1] += sign * 20
    assert core.tick().state == State.RUNNING
    core.drives.speed[1] += sign * 21
    assert core.tick().stops() == [
        (Cause.FEEDBACK_JUMP, OFF, slot_of(1, Cause.FEEDBACK_JUMP), sign * 21, sign * 20)
    ]


def test_speed_that_changed_unseen_during_a_silence_is_no_jump():
    core = Core(drives={"a": drive_limits(1) | {"speed_jump_rad_s": 20}, "b": drive_limits(2)}).tick()
    core.drives.age[0] = 9
    core.tick()
    core.drives.age[0], core.drives.speed[0] = 0, 200
    assert (core.tick().g.violation, core.x.smooth_speed[0]) == (Cause.NONE, 200)


@pytest.mark.parametrize("sign", [-1, 1])
def test_speed_that_ignores_a_change_of_torque_is_frozen(sign):
    core = Core()
    core.x.expected_acceleration[1] = 5  # an unknown steady load
    assert core.arm().tick(100).state == State.RUNNING
    core.x.expected_acceleration[1] += sign * 8
    assert core.tick(8).state == State.RUNNING
    unseen = pytest.approx(sign * 8 * DT * sum((32 / 33) ** n for n in range(10)))
    assert core.tick(2).stops() == [
        (Cause.FEEDBACK_FROZEN, OFF, slot_of(1, Cause.FEEDBACK_FROZEN), unseen, sign * 4)
    ]


def test_a_small_step_of_torque_against_stiction_is_never_frozen_feedback():
    core = Core().arm()
    core.x.expected_acceleration[0] = 0.9
    assert core.tick(300).state == State.RUNNING


def test_the_least_movement_shows_that_speed_is_not_frozen():
    core = Core().arm()
    for tick in range(100):
        core.x.expected_acceleration[0] = 0.4 * tick
        core.drives.speed[0] = 1e-9 * (tick // 3)
        assert core.tick().state == State.RUNNING


def accelerate(core, expected, measured, ticks):
    core.x.expected_acceleration[0] = expected
    for _ in range(ticks):
        core.drives.speed[0] += measured * DT
        if core.tick().g.latch:
            break
    return core


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(
    ("expected", "measured", "trips"),
    [(20, 20, False), (20, -7, False), (7, -20, False), (9, -20, True), (20, -9, True)],
)
def test_motion_against_the_torque_is_a_wrong_sign(sign, expected, measured, trips):
    core = accelerate(Core().arm(), sign * expected, sign * measured, 80)
    assert core.g.latch == (Cause.FEEDBACK_SIGN if trips else Cause.NONE)


def test_both_accelerations_pass_the_same_two_lags():
    core = accelerate(Core().arm(), 20, -12, 5)
    first = second = 0
    for _ in range(5):
        first += (1 - first) / 5
        second += (first - second) / 9
    assert (core.g.slow_expected[0], core.g.slow_measured[0]) == pytest.approx((20 * second, -12 * second))
    assert core.x.smooth_speed[0] == pytest.approx(core.drives.speed[0] + 12 * 0.25 * first)


def test_weak_opposition_counts_too_and_none_is_zero():
    drives = {"a": drive_limits(1) | {"opposing_acceleration_rad_s2": 0.5}, "b": drive_limits(2)}
    assert accelerate(Core(drives=drives).arm(), 0.75, -0.75, 80).g.latch == Cause.FEEDBACK_SIGN
    assert accelerate(Core(drives=drives).arm(), 0.75, 0.75, 80).g.latch == Cause.NONE


def test_s3_a_shaft_turned_by_hand_is_no_fault_and_leaves_nothing_behind():
    core = accelerate(Core().tick(), 20, -20, 40)
    assert core.g.violation == Cause.NONE
    core.drives.speed[0] = core.x.expected_acceleration[0] = 0
    core.arm()
    assert (
        core.g.slow_expected[0],
        core.g.slow_measured[0],
        core.g.smooth_expected[0],
        core.x.smooth_speed[0],
    ) == (0, 0, 0, 0)


def test_a_broken_sensor_while_disarmed_leaves_nothing_in_the_filters():
    core = Core().tick()
    core.drives.speed[0] = 900
    core.tick(3)
    core.drives.speed[0] = 0
    assert core.tick().x.smooth_speed[0] == 0


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(("output", "limit"), [(0, 8), (1, 16)])
def test_tracking_error_first_takes_authority_then_trips(sign, output, limit):
    core, slot = Core().with_authority(), 2 * SLOTS_PER_DRIVE + output
    core.x.output[output], core.x.reference[output] = 3, 3 + sign * 2
    assert core.tick().events() == []
    core.x.reference[output] = 3 + sign * limit
    assert core.tick(9).events() == [(Cause.TRACKING, FADE, slot, sign * limit, sign * 2)]
    core.x.reference[output] += sign
    assert core.tick(4).state == State.RUNNING
    assert core.tick().stops() == [(Cause.FOLLOWING_ERROR, OFF, slot, sign * (limit + 1), sign * limit)]


def test_there_is_no_following_error_unless_running():
    tight = {"reference": (-9, 9), "tracking_band": 0.25, "following_error": 0.5, "following_time_s": 0}
    core = Core(outputs={"x": tight, "y": tight})
    core.x.reference = 100
    assert core.tick().g.violation == Cause.NONE


def test_derived_signals_have_limits_and_a_look_ahead():
    core, slot = Core().with_authority(), 2 * SLOTS_PER_DRIVE + 3
    core.x.derived[1], core.x.derived_ahead[1] = 10, 9
    assert core.tick().events() == []
    core.x.derived_ahead[1] = 9.5
    assert core.tick().events() == [(Cause.LOOK_AHEAD, FADE, slot, 9.5, 9)]
    core.x.derived[1] = -6.5
    assert core.tick().stops() == [(Cause.RIG_LIMIT, OFF, slot, -6.5, -6)]


@pytest.mark.parametrize(
    ("cause", "now", "ahead", "near"),
    [
        (Cause.CURRENT, {"current": 71}, 71, 70),
        (Cause.TEMPERATURE, {"temperature": 113}, 113, 112),
        (Cause.DC_VOLTAGE, {"dc_voltage": 776}, 776, 775),
        (Cause.DC_VOLTAGE, {"dc_voltage": 424}, 424, 425),
        (Cause.SPEED, {"speed": 250, "acceleration": 26}, 263, 262.5),
        (Cause.SPEED, {"speed": -250, "acceleration": -26}, -263, -262.5),
        (Cause.POSITION, {"position": 1800, "speed": 20, "acceleration": 24}, 1813, 1812.5),
    ],
)
def test_heading_for_a_limit_takes_authority_before_any_trip(cause, now, ahead, near):
    core = Core().with_authority()
    for signal, value in now.items():
        (core.x.expected_acceleration if signal == "acceleration" else getattr(core.drives, signal))[0] = (
            value
        )
    assert core.tick().events() == [(Cause.LOOK_AHEAD, FADE, slot_of(0, cause), ahead, near)]
    assert (core.state, core.x.authority) == (State.RUNNING, 0.75)


def test_the_edge_of_the_margin_keeps_authority():
    core = Core().with_authority()
    core.drives.dc_voltage = 425, 1525
    assert core.tick().events() == []
