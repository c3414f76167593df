"""What ILC needs from a trial, and trials on the simulator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from firmware_bridge.drives import Array
from hil.evaluation.score import Scorer
from hil.reference import Reference
from hil.rigs.rig import Rig
from policies.policy import Policy


@dataclass(frozen=True)
class Trial:
    error: Array  # reference - measured output: a row per tick, a column per output
    mae: float  # against the true outputs where they are known, as on the simulator
    interventions: int
    problem: str | None = None  # why it is not complete

    @classmethod
    def failed(cls, problem: str) -> "Trial":
        return cls(np.zeros((0, 0)), np.nan, 0, problem)


# Runs one trial under a feedforward table.
RunTrial = Callable[[Array], Trial]


def trial_ticks(rig: Rig, reference: Reference) -> int:
    return round(reference.duration_s * rig.config.rate_hz)


def empty_table(rig: Rig, reference: Reference) -> Array:
    """A row per tick: its trace time, then every level output."""
    table = np.zeros((trial_ticks(rig, reference), 1 + rig.shape.level_outputs))
    table[:, 0] = np.arange(len(table)) * rig.period_s
    return table


class SimulatedTrials:
    """Each trial starts from rest, with noise of its own. `fidelity` None is the plant for training."""

    def __init__(
        self, rig: Rig, reference: Reference, policy: Policy | None, fidelity: str | None, seed: int = 0
    ) -> None:
        self._table, self._policy = empty_table(rig, reference), policy
        self._scorer = Scorer(rig, reference, fidelity=fidelity, feedforward=self._table)
        self._seeds = np.random.default_rng(seed)

    def __call__(self, table: Array, changes: Mapping[str, float] | None = None) -> Trial:
        return self.run(table, int(self._seeds.integers(2**31)), changes)

    def run(self, table: Array, seed: int, changes: Mapping[str, float] | None = None) -> Trial:
        self._table[:] = table
        score = self._scorer(self._policy, seed=seed, changes=changes, details=True)
        assert score.course is not None
        problem = f"the supervisor stopped the rig ({score.stop})" if score.stop else None
        return Trial(score.course.reference - score.course.measured, score.mae, score.interventions, problem)
