"""The supervisor's side of a tick: the safety core, joined to the few laws of the rig that it needs."""

from firmware_bridge.drives import Array
from hil.reference import follow
from hil.rigs.laws import brake, derive, to_commands
from safety.core.authority import update_authority
from safety.core.codes import NO_INDEX, Cause, State
from safety.core.commands import decide, publish
from safety.core.machine import advance, report
from safety.core.monitors import check_feedback, check_tracking
from safety.core.records import Record


def judge_feedback(w: Record, table: Array, tick: float, time_s: float, elapsed_s: float) -> None:
    """Check the feedback in `w.tick.sensed.drives`, and complete what the loop is told."""
    g, x = w.guard, w.tick.sensed
    x.tick, x.time_s, x.dt = tick, time_s, min(elapsed_s, g.hold_s)
    if elapsed_s > g.hold_s:
        report(g, Cause.SUPERVISOR_LATE, NO_INDEX, elapsed_s, g.hold_s)
    derive(w.p, x)
    check_feedback(g, x)
    advance(g, x)
    if x.running:
        follow(w.follower, x, table)
    check_tracking(g, x)
    update_authority(g, x)
    publish(g, w.tick.result)


def judge_answer(w: Record, answered: bool) -> None:
    """Decide the command, in `w.tick.result.command`."""
    g, x = w.guard, w.tick.sensed
    if g.state == State.STOPPING:
        brake(w.p, x, g.braking)
    elif answered:
        to_commands(w.p, x, w.tick.answer.applied, g.expected)
    decide(g, x, w.tick.answer, w.tick.result, answered)
