"""How much error a bounded residual can add on one plant: in linear theory, and by trying its worst."""

from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from firmware_bridge.drives import Array
from hil.design.loop import DRIFT_PER_S, Loop
from hil.design.transfer import scales
from hil.design.twin import Twin, tracking_errors
from hil.reference import Reference
from hil.simulator import hold_action, run_hold
from safety.core.records import Record

IMPULSE_TICKS_MAX = 1 << 18
CORNERS_MAX = 16


def _run_actions(w: Record, table: Array, nothing: Array, log: Record, actions: Array, errors: Array) -> None:
    """One row of `actions` for each decision. `log` need only be as long as a hold."""
    tick = decision = 0
    going = True
    while going:
        going = run_hold(w, table, nothing, log)
        for row in range(w.run.logged):
            for output in range(errors.shape[1]):
                errors[tick, output] = log[row].sensed.reference[output] - log[row].result.truth[output]
            tick += 1
        w.run.logged = 0
        hold_action(w, actions[min(decision, len(actions) - 1)])
        decision += 1


def impulse_response(loop: Loop, outputs: int) -> Array:
    """Ticks, by base values and then outputs, by residuals; until a stable loop has come to rest."""
    n = loop.level_outputs
    radii = np.abs(np.linalg.eigvals(loop.a))
    slowest = radii[radii < 1.0 - DRIFT_PER_S * loop.period_s].max(initial=0.5)
    ticks = min(12.0 / (1.0 - slowest) + len(loop.a), IMPULSE_TICKS_MAX)
    # Doubling, since a step at a time is slow in Python and a slow integrator takes many.
    states, power = loop.b[None, :, :n], loop.a
    while len(states) < ticks:
        states, power = np.concatenate([states, power @ states]), power @ power
    return np.concatenate([loop.d[None, : n + outputs, :n], loop.c[: n + outputs] @ states])


@dataclass(frozen=True)
class Errors:
    """Peaks of |error| over the trace, per output."""

    base: Array
    feedback_levels: Array  # what their residuals can add, by linear theory
    other_levels: Array  # what theirs added in simulation
    simulated: Array  # the whole error, with every residual at its worst

    @property
    def bound(self) -> Array:
        return self.base + self.feedback_levels + self.other_levels


class WorstCase:
    """`loops` are this plant's, across the envelope. `in_loop` marks the outputs of feedback levels."""

    def __init__(
        self,
        twin: Twin,
        trace: Reference,
        plant: Record,
        loops: list[Loop],
        in_loop: np.typing.NDArray[np.bool_],
    ) -> None:
        self.twin, self.trace, self.plant, self.in_loop = twin, trace, plant, in_loop
        rig, n = twin.rig, twin.rig.shape.level_outputs
        self.relative = rig.per_output(rig.bounds.relative) > 0
        ticks = twin.start(trace, plant, record=True).run_constant().ticks
        self.base_errors, bases = tracking_errors(ticks), ticks["answer"]["base"]
        self.base_peaks = np.abs(bases).max(axis=0)
        decisions = np.flatnonzero(ticks["answer"]["decided"])
        self._log = np.empty(rig.hold_ticks + 1, ticks.dtype)
        like = (trace.table, twin.simulation.feedforward, self._log, self.base_errors, self.base_errors)
        self._run_actions = twin.simulation.bind(_run_actions, *like)

        self._sums, strongest = [], np.zeros((1, rig.shape.outputs, n))
        for loop in loops:
            response = impulse_response(loop, rig.shape.outputs)
            self._sums.append(np.abs(response).sum(axis=0))
            strongest = max(strongest, response[:, n:], key=lambda each: np.abs(each).sum())
        # A relative residual pushes in the direction of its base.
        signs = np.where(self.relative, np.sign(np.add.reduceat(bases, decisions)), 1.0)
        self._aims = [
            side
            * signs
            * _aim(strongest[:, output], decisions, int(np.argmin(side * errors)), rig.hold_ticks)
            for output, errors in enumerate(self.base_errors.T)
            for side in (1.0, -1.0)
        ]

    def amplitudes(self, beta: Array, growth: Array) -> Array:
        """The largest residual on each output of a feedback level, or infinity.

        A relative residual moves its own base by `growth` times its size, and grows with it: the small-gain
        theorem bounds it only while that loop's gain is below 1.
        """
        beta = beta * self.in_loop
        feedback = (beta * self.relative)[:, None] * growth * self.in_loop
        if np.abs(np.linalg.eigvals(feedback)).max() >= 1.0:
            return np.full(len(beta), np.inf)
        alone = beta * np.where(self.relative, self.base_peaks, scales(self.twin.rig.level_outputs))
        return np.linalg.solve(np.eye(len(beta)) - feedback, alone)

    def linear_bound(self, beta: Array) -> Array:
        """The sum of an impulse response's sizes is the most that an input within ±1 can bring about."""
        n = len(beta)
        with np.errstate(invalid="ignore"):
            added = np.max([sums[n:] @ self.amplitudes(beta, sums[:n]) for sums in self._sums], axis=0)
        return np.where(np.isnan(added), np.inf, added)

    def run(self, beta: Array, actions: Array) -> Array:
        """The errors of a run without the supervisor, which would step in."""
        twin, errors = self.twin, np.empty_like(self.base_errors)
        twin.start(self.trace, self.plant)
        twin.world.tick.sensed.beta = beta
        self._run_actions(self.trace.table, twin.simulation.feedforward, self._log, actions, errors)
        return np.where(np.isfinite(errors), errors, np.inf)

    def errors(self, beta: Array) -> Errors:
        """Levels without feedback act through switches and limits, which a linearisation cannot see. So each
        of their outputs is tried both with and against the first feedback output."""
        others, lead = np.flatnonzero(~self.in_loop), int(np.argmax(self.in_loop))
        base = np.abs(self.base_errors).max(axis=0)
        added, whole = np.zeros_like(base), base
        for aim, corner in product(self._aims, islice(product((1.0, -1.0), repeat=len(others)), CORNERS_MAX)):
            actions = aim.copy()
            actions[:, others] = aim[:, [lead]] * corner
            whole = np.maximum(whole, np.abs(self.run(beta, actions)).max(axis=0))
            if beta[others].any():
                alone = self.run(beta * ~self.in_loop, actions)
                added = np.maximum(added, np.abs(alone - self.base_errors).max(axis=0))
        return Errors(base, self.linear_bound(beta), added, whole)


def _aim(response: Array, decisions: np.typing.NDArray[np.intp], target: int, hold_ticks: int) -> Array:
    """The actions that raise an output most at the tick `target`, and again and again before and after it."""
    size = np.cumsum(np.abs(response).sum(axis=1))
    memory = max(int(np.searchsorted(size, 0.95 * size[-1])), hold_ticks) + 1
    steps = np.cumsum(np.vstack([np.zeros_like(response[:1]), response]), axis=0)
    ahead = (target - decisions) % memory + 1
    during_hold = (
        steps[np.minimum(ahead, len(response))] - steps[np.clip(ahead - hold_ticks, 0, len(response))]
    )
    return np.where(during_hold < 0.0, -1.0, 1.0)
