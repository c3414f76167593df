"""The state machine: by example, and under random sequences of events."""

from math import inf, isfinite, nan

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from safety.core import machine
from safety.core.codes import NO_INDEX, Cause, Reaction, State
from safety.core.commands import publish
from safety.core.records import EVENT_CAPACITY, as_floats, new_record, tick_dtype
from tests.support.guard import DT, SHAPE, Core

OFF, BRAKE = Reaction.TORQUE_OFF, Reaction.BRAKE


def report(core, cause):
    machine.report(core.g, cause, 1, 2.0, 3.0)
    publish(core.g, core.result)
    return core


def moving():
    core = Core()
    core.drives.speed = 50
    return core.arm(flying=True)


def test_s3_it_boots_disarmed_and_cannot_arm_before_it_has_seen_feedback():
    core = Core()
    assert not machine.arm(core.g, core.x, True)
    assert core.ask((10, 10)).tick(3).is_off


def test_s3_arming_enables_at_zero_torque_until_every_drive_has_answered():
    core = Core().ask((10, 10)).tick()
    core.obedient = False
    assert machine.arm(core.g, core.x, False)
    for enabled in ((0, 0), (1, 0), (0, 1)):
        core.drives.enabled = enabled
        core.tick()
        assert (core.state, list(core.sent.enable), list(core.sent.torque), core.x.arming) == (
            State.ARMING,
            [1, 1],
            [0, 0],
            0,
        )
    core.drives.enabled = 1
    assert (core.tick().state, list(core.sent.torque), core.x.arming, core.result.state) == (
        State.RUNNING,
        [10, 10],
        1,
        State.RUNNING,
    )
    assert not machine.arm(core.g, core.x, True)
    machine.disarm(core.g)
    core.obedient = True
    assert core.arm().x.arming == 2


def test_arming_times_out():
    core = Core().tick(3)
    core.obedient = False
    machine.arm(core.g, core.x, False)
    assert core.tick(8).state == State.ARMING
    assert core.tick().stops() == [(Cause.ARMING_FAILED, OFF, NO_INDEX, 0.5 + DT, 0.5)]


@pytest.mark.parametrize(("speeds", "still"), [((0.5, -1), True), ((-0.51, 0), False), ((0, 1.01), False)])
def test_arming_needs_standstill_unless_flying(speeds, still):
    core = Core()
    core.drives.speed = speeds
    assert machine.arm(core.tick().g, core.x, False) is still
    assert still or machine.arm(core.g, core.x, True)


@pytest.mark.parametrize(("signal", "value"), [("age", 9), ("flux", nan)])
def test_s6_feedback_that_cannot_be_trusted_never_shows_standstill(signal, value):
    core = Core().tick()
    assert machine.at_standstill(core.g, core.x)
    getattr(core.drives, signal)[0] = value
    assert not machine.at_standstill(core.tick().g, core.x)


def test_s3_a_reset_neither_arms_nor_succeeds_while_the_cause_persists():
    core = Core().arm().ask((10, 10))
    core.drives.fault[0] = 7
    assert not machine.reset(core.tick(2).g)
    core.drives.fault[0] = 0
    assert (machine.arm(core.tick().g, core.x, True), core.result.cause) == (False, Cause.DRIVE_FAULT)
    assert machine.reset(core.g)
    assert (core.tick(5).state, core.g.latch, core.is_off) == (State.DISARMED, Cause.NONE, True)


def test_an_emergency_stop_latches_in_every_state():
    for state in State:
        core = moving()
        machine.enter(core.g, state)
        report(core, Cause.EMERGENCY_STOP)
        assert (core.state, core.g.latch, core.is_off, core.events()) == (
            State.STOPPED,
            Cause.EMERGENCY_STOP,
            True,
            [(Cause.EMERGENCY_STOP, OFF, 1, 2, 3)],
        )


def test_other_causes_latch_nothing_while_disarmed():
    assert report(Core().tick(), Cause.LINK).g.latch == Cause.NONE


def test_a_braked_trip_ends_latched_and_keeps_its_first_cause():
    core = report(moving(), Cause.SPEED).tick(3)
    assert (core.state, core.events(), machine.reset(core.g)) == (
        State.STOPPING,
        [(Cause.SPEED, BRAKE, 1, 2, 3)],
        False,
    )
    assert (report(core, Cause.SPEED).events(), core.g.in_state_s) == ([], 3 * DT)
    core.drives.speed = 0
    assert (core.tick().state, core.g.latch, core.g.interventions) == (State.STOPPED, Cause.SPEED, 1)


def test_a_second_cause_cuts_the_ramp():
    core = report(report(moving(), Cause.SPEED), Cause.CURRENT)
    assert (core.state, core.g.latch, core.is_off, core.g.interventions) == (
        State.STOPPED,
        Cause.SPEED,
        True,
        2,
    )


def test_a_trip_during_an_operators_ramp_latches_without_extending_the_deadline():
    core = moving()
    machine.stop(core.g)
    report(core.tick(3), Cause.SPEED)
    machine.stop(core.g)
    assert (core.state, core.g.latch, core.g.in_state_s) == (State.STOPPING, Cause.SPEED, 3 * DT)


def test_while_arming_there_is_no_ramp():
    for act, state in (
        (lambda core: machine.stop(core.g), State.DISARMED),
        (lambda core: report(core, Cause.SPEED), State.STOPPED),
    ):
        core = Core().tick()
        machine.arm(core.g, core.x, False)
        act(core)
        assert core.state == state


@pytest.mark.parametrize("cause", [Cause.LINK, Cause.SPEED])
def test_events_beyond_the_capacity_are_dropped_but_never_the_first_stop(cause):
    core = moving()
    for index in range(EVENT_CAPACITY + 1):
        machine.note(core.g, Cause.TRACKING, Reaction.NOTE, index, 0.0, 0.0)
    report(core, cause)
    assert report(core, Cause.EMERGENCY_STOP).is_off
    *notes, stop = core.events()
    assert [event[2] for event in notes] == list(range(EVENT_CAPACITY - 1))
    assert stop[0] == cause


numbers = st.sampled_from([0, 0, 0.4, -3, 70, -130, 310, 900, 1e12, inf, -inf, nan])
drives = st.integers(0, 1)


class AnySequence(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.core = Core().arm()
        self.may_move, self.latched = True, False

    @rule(
        signal=st.sampled_from(["speed", "current", "torque", "temperature", "age", "fault"]),
        drive=drives,
        value=numbers,
    )
    def sense(self, signal, drive, value):
        getattr(self.core.drives, signal)[drive] = value

    @rule()
    def heal(self):
        for signal in ("speed", "current", "torque", "temperature", "age", "fault"):
            setattr(self.core.drives, signal, 0)
        self.tick(2, True)

    @rule(torque=numbers, base=numbers, applied=numbers, braking=numbers)
    def answer(self, torque, base, applied, braking):
        self.core.ask(torque, base_torque=base)
        self.core.answer.applied, self.core.g.braking.torque = applied, braking

    @rule(count=st.integers(1, 6), answered=st.booleans())
    def tick(self, count, answered):
        core = self.core
        for _ in range(count):
            before = core.sent.torque.copy()
            core.tick(answered=answered).events()
            assert core.is_off or all(abs(core.sent.torque - before) <= core.g.slew_max * DT)
            assert core.is_off or (all(abs(core.drives.current) <= (80, 160)) and not core.drives.fault.any())
            self.may_move &= machine.is_armed(core.g)

    @rule(flying=st.booleans())
    def arm(self, flying):
        if machine.arm(self.core.g, self.core.x, flying):
            assert not self.latched
            self.may_move = True

    @rule()
    def stop(self):
        machine.stop(self.core.g)

    @rule()
    def estop(self):
        assert report(self.core, Cause.EMERGENCY_STOP).is_off
        self.may_move = False

    @rule()
    def reset(self):
        self.latched &= not machine.reset(self.core.g)

    @invariant()
    def a_latch_stays_until_a_reset(self):
        assert self.core.g.latch or not self.latched
        self.latched = bool(self.core.g.latch)
        assert not self.latched or self.core.state in (State.STOPPING, State.STOPPED)

    @invariant()
    def nothing_restarts_by_itself(self):
        assert self.may_move or (self.core.is_off and not machine.is_armed(self.core.g))

    @invariant()
    def commands_are_finite_and_within_limits(self):
        sent = self.core.sent
        assert isfinite(sum(sent.flux))
        assert all(abs(sent.torque) <= (100, 200))
        assert 0 <= self.core.x.authority <= 1


TestAnySequence = AnySequence.TestCase
TestAnySequence.settings = settings(max_examples=60, stateful_step_count=40)


def test_a_record_and_its_flat_view_share_their_memory():
    tick = new_record(tick_dtype(SHAPE))
    as_floats(tick, "result", "command")[1] = 7
    assert (tick.result.command.torque[1], as_floats(tick).sum(), as_floats(tick).nbytes) == (
        7,
        7,
        tick.nbytes,
    )
