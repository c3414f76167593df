"""Transitions from tick records: the one definition, for the simulator and for run logs."""

from math import isfinite
from typing import Any

import numpy as np

from firmware_bridge.drives import Array
from hil.reward import Weights, hold_reward, reward_weights
from hil.rigs.laws import observe
from hil.rigs.rig import Rig
from hil.totals import add_tick, totals_dtype
from hil.training.base_layers import context_dtype, context_size
from hil.world import controller_parameters
from policies.learning.task import Transitions, transition_dtype
from safety.core.codes import Cause, State
from safety.core.records import Dtype, Record, fields, new_record, tick_dtype

# Stops that no residual can bring about. Like a time limit, they end the data and not the task.
NOT_A_TRIP = tuple(
    int(cause)
    for cause in (
        Cause.NONE,
        Cause.EMERGENCY_STOP,
        Cause.LINK,
        Cause.FEEDBACK_STALE,
        Cause.FEEDBACK_INVALID,
        Cause.LOOP_LOST,
        Cause.SUPERVISOR_LATE,
    )
)


def rig_transition_dtype(rig: Rig) -> Dtype:
    return transition_dtype(rig.shape.observations, rig.shape.level_outputs, context_size(rig))


def _copy(source: Array, target: Array) -> None:
    for index in range(len(source)):
        target[index] = source[index]


def _note_context(tick: Record, context: Record) -> None:
    context.sensed = tick.sensed
    context.memory = tick.answer.memory
    _copy(tick.answer.feedforward, context.feedforward)


def _open(w: Record, tick: Record) -> None:
    hold, totals = w.hold, w.totals
    hold.tick, hold.policy, hold.fallback = tick.sensed.tick, tick.answer.policy, 0.0
    _copy(tick.answer.observation, hold.observation)
    _copy(tick.answer.base, hold.base)
    _copy(tick.answer.proposed, hold.proposed)
    _note_context(tick, hold.context)
    for index in range(len(hold.deviation)):
        hold.deviation[index] = 0.0
    totals.ticks = totals.error = totals.loss_w = totals.roughness = w.interventions = 0.0
    w.open = 1.0


def _add(w: Record, tick: Record) -> None:
    x, result = tick.sensed, tick.result
    for output in range(len(x.output)):
        if not isfinite(result.truth[output]):
            result.truth[output] = x.output[output]
    add_tick(w.totals, tick, w.torque_max)
    authority = 0.0 if result.overridden else x.authority
    if authority < 1.0 or tick.answer.actor_failed:
        w.hold.fallback = 1.0
    for index in range(len(x.beta)):
        w.hold.deviation[index] += authority * x.beta[index] * tick.answer.action[index] if authority else 0.0


def _close(w: Record, weights: Weights, end: Record, made: Record, tripped: bool, truncated: bool) -> None:
    hold, totals = w.hold, w.totals
    for index in range(len(hold.deviation)):
        hold.deviation[index] /= totals.ticks
    hold.ticks, hold.error = totals.ticks, totals.error / totals.ticks
    hold.reward = hold_reward(
        weights, totals.ticks, totals.error, totals.loss_w, totals.roughness, w.interventions
    )
    hold.terminated, hold.truncated = tripped, truncated
    _copy(end.answer.observation, hold.next_observation)
    _copy(end.answer.base, hold.next_base)
    _note_context(end, hold.next_context)
    made[w.made] = hold
    w.made += 1
    w.open = 0.0


def _cut(w: Record, weights: Weights, made: Record, tripped: bool) -> None:
    """End the open hold at its last tick, and observe the state there."""
    x, began = w.last.sensed, w.hold.context.sensed
    # The preview is sampled at decisions only, so carry it along with the reference.
    for output in range(len(x.reference)):
        for index in range(len(x.preview)):
            x.preview[index, output] += x.reference[output] - began.reference[output]
    observe(w.p, x, w.last.answer.memory, w.last.answer.observation)
    _close(w, weights, w.last, made, tripped, not tripped)


def _gather(w: Record, weights: Weights, ticks: Record, made: Record, ends: bool) -> None:
    w.made = 0
    for row in range(len(ticks)):
        tick = ticks[row]
        x, result, last = tick.sensed, tick.result, w.last.sensed
        # The unsupervised simulator leaves every tick's number at zero.
        follows = 0.0 <= x.tick - last.tick <= 1.0 and x.arming == last.arming
        running = result.state == State.RUNNING
        decided = running and tick.answer.decided != 0.0 and tick.answer.tick == x.tick
        if w.open and not (follows and running):
            _cut(w, weights, made, follows and int(result.cause) not in NOT_A_TRIP)
        elif w.open and decided:
            w.deciding = tick
            _close(w, weights, w.deciding, made, False, False)
        if not follows:
            _copy(result.command.torque, w.totals.torque)
        before = w.last.result.interventions if follows else result.interventions
        w.last = tick
        if decided:
            _open(w, w.last)
        if w.open:
            w.interventions += result.interventions - before
            _add(w, w.last)
    if ends and w.open:
        _cut(w, weights, made, False)


class TransitionMaker:
    """Follows one run. A transition lasts from a decision to the next, and never over a gap or a stop.

    To take up a run again, feed a new maker from the tick before `open_tick`, and drop any earlier `tick`.
    """

    def __init__(self, rig: Rig) -> None:
        self.dtype = rig_transition_dtype(rig)
        self._tick = np.dtype((np.record, tick_dtype(rig.shape)))
        parts = [
            (name, context_dtype(rig) if name.endswith("context") else self.dtype[name])
            for name in self.dtype.names or ()
        ]
        self._hold = np.dtype((np.record, np.dtype(parts)))
        p = controller_parameters(rig)
        parts = [("hold", self._hold), ("totals", totals_dtype(rig.shape))]
        parts += fields("last deciding", kind=self._tick)
        parts += fields("open interventions") + fields("made", kind=np.int64)
        parts += [*fields("torque_max", rig.shape.drives), ("p", p.dtype)]
        self._world = w = new_record(np.dtype(parts, align=True))
        w.p, w.torque_max = p, [drive.torque_command_nm for drive in rig.limits.drives.values()]
        w.last.sensed.tick = -np.inf
        self._weights = reward_weights(rig)
        self._gather = rig.bind(
            _gather, w, self._weights, *(np.zeros(1, d) for d in (self._tick, self._hold)), False
        )

    def feed(self, ticks: Any, ends: bool = False) -> Transitions:
        """The transitions that these ticks complete. They are tick records, or rows of float64 in that layout.

        With `ends`, no more will follow, and the open hold comes out as truncated.
        """
        records = np.require(ticks, requirements=["C", "A", "W"]).view(self._tick).reshape(-1)
        made = np.empty(1 + np.count_nonzero(records["answer"]["decided"]), self._hold)
        self._gather(self._weights, records, made, ends)
        return made[: self._world.made].view(self.dtype)

    @property
    def open_tick(self) -> int | None:
        """Where the hold began that is not complete yet."""
        return int(self._world.hold.tick) if self._world.open else None
