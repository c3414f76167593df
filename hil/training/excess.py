"""What exploring costs: the error during training against the base cascade's on the same stretch of trace."""

from collections import defaultdict

import numpy as np

from hil.reference import Reference
from hil.rigs.rig import Rig
from hil.simulator import Simulation
from hil.training.base_layers import context_dtype
from policies.learning.task import Transitions

EPOCH_S = 75.0  # as in Staessens et al. (2023)
# Where the base's error is below this share of its mean, the rig is at rest and a ratio means little.
AT_REST = 0.1

Epochs = list[tuple[float, float]]  # of each whole epoch: the mean error, and the base's


def shares_above_base(epochs: Epochs, with_rest: bool = False) -> list[float | None]:
    floor = 0.0 if with_rest or not epochs else AT_REST * sum(base for _, base in epochs) / len(epochs)
    return [error / base - 1 if base > floor else None for error, base in epochs]


def worst_epoch(epochs: Epochs, with_rest: bool = False) -> float | None:
    return max((share for share in shares_above_base(epochs, with_rest) if share is not None), default=None)


class Excess:
    """Give it every transition of a training on `reference`, in order."""

    def __init__(
        self, rig: Rig, reference: Reference, supervised: bool, duration_s: float, epoch_s: float = EPOCH_S
    ) -> None:
        duration_s = min(duration_s, reference.duration_s)
        base = Simulation(rig, reference, supervised=supervised, duration_s=duration_s)
        totals, none = base.world.totals, np.zeros(len(base.base))
        marks = []
        while base.next_decision():
            marks.append((totals.ticks, totals.error))
            base.act_all(none)
        self._base_ticks, self._base_error = np.array([*marks, (totals.ticks, totals.error)]).T.copy()
        self._period_s, self._context = rig.period_s, context_dtype(rig)
        self._epoch_ticks = max(1, round(epoch_s / rig.period_s))
        self._sums: defaultdict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self._ticks = 0

    @property
    def plant_hours(self) -> float:
        return self._ticks * self._period_s / 3600

    def add(self, transitions: Transitions) -> None:
        first = (
            np.array(transitions["context"]).view(self._context)["sensed"]["trace_s"][:, 0] / self._period_s
        )
        ticks = transitions["ticks"]
        before, after = np.interp([first, first + ticks], self._base_ticks, self._base_error)
        for count, error, base in zip(
            ticks.tolist(), transitions["error"].tolist(), after - before, strict=True
        ):
            sums = self._sums[self._ticks // self._epoch_ticks]
            sums[0] += error * count
            sums[1] += base
            self._ticks += round(count)

    def epochs(self) -> Epochs:
        means = np.array([self._sums[epoch] for epoch in range(self._ticks // self._epoch_ticks)])
        return [(error, base) for error, base in (means / self._epoch_ticks).tolist()]

    def lately(self, epochs: int = 8) -> float:
        """The error as a multiple of the base's."""
        last = self._ticks // self._epoch_ticks
        error, base = np.sum([self._sums[epoch] for epoch in range(last - epochs, last + 1)], axis=0)
        return float(error / base) if base else np.nan
