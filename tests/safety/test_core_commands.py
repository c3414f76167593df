"""Bounds, command limits, authority and braking."""

from math import inf, nan

import pytest

from safety.core import machine
from safety.core.codes import NO_INDEX, Cause, Reaction, State
from safety.core.commands import TOLERANCE, within
from tests.support.guard import DT, Core

OFF, NOTE, FADE, BASE_ONLY = Reaction.TORQUE_OFF, Reaction.NOTE, Reaction.FADE, Reaction.BASE_ONLY


def test_within_allows_rounding_and_no_more():
    assert [within(value, 0.0) for value in (TOLERANCE, -TOLERANCE, 2 * TOLERANCE, nan)] == [
        True,
        True,
        False,
        False,
    ]
    assert not within(1.0, inf)


def test_a_good_answer_goes_out_as_asked():
    core = Core().with_authority().ask((10, -20), (1.5, 3)).tick()
    assert (list(core.sent.torque), list(core.sent.flux), list(core.sent.enable)) == (
        [10, -20],
        [1.5, 3],
        [1, 1],
    )
    assert (core.result.overridden, core.result.answered, core.x.running, core.events()) == (0, 1, 1, [])


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("authority", [1, 0.5])
@pytest.mark.parametrize(
    ("index", "base", "bound"), [(0, 40, 10), (0, -40, 10), (0, 0, 0), (1, 40, 8), (1, 0, 8)]
)
def test_the_residual_is_bounded_relatively_or_absolutely(sign, authority, index, base, bound):
    core = Core().with_authority().ask((10, 10), base_torque=(3, 4))
    core.g.authority_cap, bound = authority, bound * authority
    core.tick(2)
    core.answer.base[index], core.answer.feedforward[index] = base, 2
    core.answer.applied[index] = base + 2 + sign * bound
    assert core.tick().events() == []
    core.answer.applied[index] += sign / 1024
    assert core.tick().events() == [(Cause.OUT_OF_BOUNDS, BASE_ONLY, index, sign * (bound + 1 / 1024), bound)]
    assert (list(core.sent.torque), list(core.sent.flux), core.result.overridden) == ([3, 4], [0.5, 0.25], 1)
    assert (core.state, core.x.authority, core.x.feedforward_authority) == (State.RUNNING, 0, 0)


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(("index", "bound"), [(0, 1.5), (1, 2.5)])
def test_the_feedforward_has_its_own_bound(sign, index, bound):
    core = Core().with_authority().ask((10, 10))
    core.g.feedforward_cap = 0.5
    core.tick(2)
    core.answer.feedforward[index] = core.answer.applied[index] = sign * bound
    assert core.tick().events() == []
    core.answer.feedforward[index] = core.answer.applied[index] = sign * (bound + 0.5)
    assert core.tick().events() == [(Cause.OUT_OF_BOUNDS, BASE_ONLY, index, sign * (bound + 0.5), bound)]
    assert not core.sent.torque.any()


@pytest.mark.parametrize("drive", [0, 1])
@pytest.mark.parametrize(("torque", "flux"), [(0.25, 0), (-0.25, 0), (0, 0.25), (0.25, 0.25), (0.25, -0.25)])
def test_a_command_that_does_not_follow_from_the_levels_is_replaced(drive, torque, flux):
    core = Core().with_authority().ask((10, 10))
    core.answer.command.torque[drive] += torque
    core.answer.command.flux[drive] += flux
    assert core.tick().events() == [(Cause.COMMAND_MISMATCH, BASE_ONLY, drive, 10 + torque, 10)]
    assert not core.sent.torque.any()


@pytest.mark.parametrize("bad", [nan, inf, -inf])
@pytest.mark.parametrize("field", ["base", "applied", "feedforward", "torque", "flux"])
def test_s4_no_number_in_the_answer_gives_base_only_and_never_saturation(field, bad):
    core = Core().with_authority().ask((10, 10), base_torque=(3, 4))
    getattr(core.answer.command if field in ("torque", "flux") else core.answer, field)[0] = bad
    assert (list(core.tick().sent.torque), core.state) == ([3, 4], State.RUNNING)


@pytest.mark.parametrize("bad", [nan, inf, -inf])
@pytest.mark.parametrize("drive", [0, 1])
@pytest.mark.parametrize("field", ["torque", "flux"])
def test_s10_a_failing_base_controller_stops(field, drive, bad):
    core = Core().with_authority().ask((10, 10))
    getattr(core.answer.base_command, field)[drive] = bad
    assert core.tick().stops() == [(Cause.BASE_FAILED, OFF, NO_INDEX, 0, 0)]
    assert core.is_off


@pytest.mark.parametrize("sign", [-1, 1])
def test_torque_is_slewed_and_clipped_and_each_start_is_noted(sign):
    core = Core().arm().ask((sign * 50, sign * 100))
    assert (core.tick().events(), list(core.sent.torque)) == ([], [sign * 50, sign * 100])
    core.ask((sign * -60, sign * 200))
    assert core.tick().events() == [(Cause.SLEW_CLIPPED, NOTE, 0, sign * -110 / DT, 800)]
    assert list(core.sent.torque) == [0, sign * 200]
    core.ask((sign * -60, sign * 201))
    assert core.tick(3).events() == [(Cause.TORQUE_CLIPPED, NOTE, 1, sign * 201, 200)]
    assert (list(core.sent.torque), core.g.interventions) == ([sign * -60, sign * 200], 0)


def test_flux_stays_between_zero_and_its_limit():
    assert list(Core().arm().ask((0, 0), (-1, 5)).tick().sent.flux) == [0, 4]


def test_a_late_loop_holds_the_command_and_then_stops():
    core = Core().arm().ask((10, 20)).tick()
    for _ in range(2):
        core.tick().ask((10, 20)).tick().ask((30, 30)).tick(4, answered=False)
        assert (list(core.sent.torque), core.result.answered, core.result.overridden) == ([10, 20], 0, 1)
    assert core.tick(answered=False).stops() == [(Cause.LOOP_LOST, OFF, NO_INDEX, 5 * DT, 0.25)]
    assert (core.is_off, machine.reset(core.g)) == (True, False)
    core.drives.fault[0] = 1
    assert (core.tick(answered=False).g.violation, core.g.violation_slot) == (Cause.LOOP_LOST, NO_INDEX)


def test_z5_a_loop_that_lost_the_supervisor_stops_the_rig():
    core = Core().arm()
    core.answer.supervisor_lost = 1
    assert core.tick().stops() == [(Cause.SUPERVISOR_LATE, OFF, NO_INDEX, 1, 0.25)]


def authorities(core, ticks):
    return [core.tick().x.authority for _ in range(ticks)]


def test_authority_fades_in_after_arming_and_is_gone_after_a_stop():
    core = Core().arm()
    assert [core.x.authority, *authorities(core, 8)] == [n / 8 for n in (1, 2, 3, 4, 5, 6, 7, 8, 8)]
    machine.disarm(core.g)
    assert (core.tick().x.authority, core.x.feedforward_authority, core.x.running) == (0, 0, 0)


def test_s10_a_failing_actor_fades_out_and_returns_after_a_calm_spell():
    core = Core().with_authority()
    core.answer.actor_failed = 1
    assert authorities(core, 7) == [1, 0.75, 0.5, 0.25, 0, 0, 0]
    assert (core.events(), core.g.interventions) == ([(Cause.ACTOR_FAILED, FADE, NO_INDEX, 1, 0)], 1)
    assert (core.x.feedforward_authority, core.state, core.result.interventions) == (1, State.RUNNING, 1)
    core.answer.actor_failed = 0
    assert authorities(core, 10) == [0] * 8 + [1 / 8, 2 / 8]


def test_other_doubts_take_the_feedforward_too():
    core = Core().with_authority()
    core.x.reference[0] = 3
    core.tick()
    core.x.reference[0] = 0
    expected = [0.5, 0.25, 0, 0, 0, 0, 0, 1 / 8, 2 / 8]
    assert [(core.tick().x.feedforward_authority, core.x.authority) for _ in expected] == list(
        zip(expected, expected, strict=True)
    )


@pytest.mark.parametrize(("index", "value", "limit"), [(0, -1.5, -1), (1, 4.5, 4), (1, inf, 4)])
def test_an_unfamiliar_observation_takes_authority(index, value, limit):
    core = Core().with_authority()
    core.g.familiar_low, core.g.familiar_high = (-1, -2), (3, 4)
    core.answer.observation = -1, 4
    assert core.tick().events() == []
    core.answer.observation[index] = value
    assert core.tick(6).events() == [(Cause.UNFAMILIAR, FADE, index, value, limit)]
    assert (core.x.authority, core.x.feedforward_authority) == (0, 1)


def test_without_a_policy_there_is_no_actor_to_doubt():
    core = Core().with_authority()
    core.answer.policy, core.answer.actor_failed = 0, 1
    assert core.tick().events() == []


def test_nothing_is_doubted_while_disarmed():
    core = Core()
    core.drives.current[0] = 75
    assert core.tick(3).events() == []


def test_a_breach_during_a_fade_is_recorded_once():
    core = Core().with_authority()
    core.answer.actor_failed = 1
    core.tick()
    core.answer.applied[0] = 5
    assert [event[0] for event in core.tick(5).events()] == [Cause.ACTOR_FAILED, Cause.OUT_OF_BOUNDS]
    assert core.g.interventions == 2


def fall_back(core, calm_ticks):
    core.answer.actor_failed = 1
    core.tick()
    core.answer.actor_failed = 0
    return core.tick(calm_ticks)


def test_repeated_fallbacks_keep_the_residual_off_until_an_operator_acts():
    core = Core().with_authority()
    core.g.fallback_memory_s = inf
    assert fall_back(fall_back(core, 7), 20).x.authority == 1
    assert core.g.fallbacks == 2
    core.events()
    assert fall_back(core, 20).events()[1:] == [(Cause.REPEATED_FALLBACKS, FADE, NO_INDEX, 3, 2)]
    assert (len(fall_back(core, 50).events()), core.g.locked_out) == (1, 1)
    assert (core.x.authority, core.x.feedforward_authority) == (0, 0)
    assert machine.reset(core.g)
    assert (core.g.fallbacks, core.tick(8).x.authority, core.state) == (0, 1, State.RUNNING)


def test_fallbacks_are_forgotten_at_a_steady_rate():
    core = Core().with_authority()
    core.g.fallback_memory_s = 2
    assert fall_back(core, 8).g.fallbacks == 0.75
    assert core.tick(40).g.fallbacks == 0


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(("speeds", "authority"), [((150, 300), 1), ((151, 0), 0), ((0, 301), 0)])
def test_a_policy_on_probation_acts_only_at_low_speed(sign, speeds, authority):
    core = Core()
    core.g.speed_share, core.drives.speed = 0.5, [sign * speed for speed in speeds]
    assert core.arm(flying=True).tick(9).x.authority == authority
    assert core.events() == []


def braking(speed=(100, 100), torque=(-40, -80), before=(20, 40)):
    core = Core()
    core.drives.speed = speed
    core.arm(flying=True).ask(before).tick()
    core.g.braking.torque, core.g.braking.flux = torque, (0.75, 1.5)
    machine.stop(core.g)
    return core


def test_s6_the_ramp_blends_in_needs_no_loop_and_disarms_at_standstill():
    core = braking()
    assert [list(core.tick(answered=False).sent.torque) for _ in range(6)] == [
        [t, 2 * t] for t in (5, -10, -25, -40, -40, -40)
    ]
    assert (core.state, list(core.sent.flux), core.x.running, core.events()) == (
        State.STOPPING,
        [0.75, 1.5],
        0,
        [],
    )
    core.drives.speed = 0.5, 1.001
    assert core.tick().state == State.STOPPING
    core.drives.speed = -0.5, 1
    assert (core.tick().state, core.g.latch, core.is_off) == (State.DISARMED, Cause.NONE, True)


def test_s6_the_ramp_has_a_deadline():
    core = braking().tick(32)
    assert core.state == State.STOPPING
    assert core.tick().stops() == [(Cause.BRAKING_FAILED, OFF, NO_INDEX, 2 + DT, 2)]
    assert core.is_off


@pytest.mark.parametrize("sign", [-1, 1])
def test_s6_braking_that_speeds_the_rig_up_is_cut(sign):
    core = braking(speed=(sign * 100, sign * 100))
    core.drives.speed[1] = core.x.smooth_speed[1] = sign * 160
    assert core.tick().state == State.STOPPING
    core.drives.speed[1] = core.x.smooth_speed[1] = sign * 161
    assert core.tick().stops() == [(Cause.BRAKING_FAILED, OFF, 1, 161, 160)]
    assert core.is_off


@pytest.mark.parametrize(("now", "smooth"), [(10, 200), (200, 10), (-10, -200), (-200, -10)])
def test_a_stop_while_the_speed_is_changing_fast_is_no_runaway(now, smooth):
    core = Core()
    core.drives.speed = now
    core.arm(flying=True).x.smooth_speed = smooth
    machine.stop(core.tick().g)
    assert core.tick(12).state == State.STOPPING


def test_s6_a_braking_law_that_gives_no_number_is_cut():
    core = braking(torque=(nan, 0))
    assert (core.tick().stops(), core.is_off) == ([(Cause.BRAKING_FAILED, OFF, NO_INDEX, 0, 0)], True)


def test_s6_braking_comes_on_only_as_fast_as_the_dc_link_has_room():
    core = braking(speed=(100, 0.0078125), torque=(-64, -64), before=(0, 0))
    torques = []
    # The margins are at 775 and 1525 V, and a quarter of the ranges is 100 and 300 V.
    for voltages in ((600, 600), (725, 1375), (775, 1525), (800, 1600), (800, 1600), (800, 1600)):
        core.drives.dc_voltage = voltages
        torques.append(list(core.tick().sent.torque))
    assert torques == [[t, t] for t in (-16, -24, -24, -20, -16, -12)]
    assert list(core.tick(5).sent.torque) == [0, 0]


def test_a_drive_that_does_not_feed_the_link_is_not_held_back():
    core = braking(speed=(100, 0), torque=(0.0078125, -8), before=(0, 0))
    core.drives.dc_voltage = 800, 1600
    assert list(core.tick(2).sent.torque) == [0.00390625, -4]


def test_drives_that_report_no_dc_voltage_brake_fully():
    core = braking(before=(0, 0))
    core.g.near_high = core.g.high = inf
    assert list(core.tick(4).sent.torque) == [-40, -80]
