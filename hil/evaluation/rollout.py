"""Many decisions of a packed network in one compiled call."""

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.drives import Array
from hil.cascade import take_action
from hil.evaluation.packed import PLAIN_PYTHON, Packed, pack, run_common, run_head
from hil.evaluation.snapshots import Snapshots
from hil.rigs.laws import level_count, level_start
from hil.simulator import Simulation, run_hold
from policies.network import Floats
from safety.core.records import Record

# A row begins with the sums that `hil.reward.hold_reward` takes. The observation and the bases follow.
SUMS = 5


def _run_decisions(
    w: Record,
    table: Array,
    feedforward: Array,
    log: Array,
    residuals: Array,
    rows: Array,
    weights: Floats,
    layers: NDArray[np.int64],
    scaling: Array,
    values: Floats,
) -> int:
    actor, answer, totals = Packed(weights, layers, scaling, values), w.tick.answer, w.totals
    observed = len(answer.observation)
    for index in range(len(rows)):
        going = run_hold(w, table, feedforward, log)
        row, residual = rows[index], residuals[index]
        row[0], row[1], row[2] = totals.ticks, totals.error, totals.loss_w
        row[3], row[4] = totals.roughness, w.guard.interventions
        if not going:
            return index
        features = run_common(actor, answer.observation, answer.base, level_start(1)) if len(layers) else 0
        for level in range(level_count()):
            if len(layers):
                start, end = level_start(level), level_start(level + 1)
                run_head(actor, level, features, answer.base, start, end, residual)
            take_action(w, level, residual)
        for i in range(observed):
            row[SUMS + i] = answer.observation[i]
        for i in range(len(residual)):
            row[SUMS + observed + i] = answer.base[i]
    return len(rows)


class Rollout(Snapshots):
    def __init__(self, simulation: Simulation) -> None:
        super().__init__(simulation)
        self.row_width = SUMS + len(simulation.observation) + len(simulation.base)
        s, rows = simulation, np.zeros((0, 0))
        laws = {} if s.rig.kind.compiled else PLAIN_PYTHON
        example = s.reference.table, s.feedforward, s.log, rows, rows, *pack(None)
        self._kernel = s.bind(_run_decisions, *example, laws=laws)

    def run(self, actor: Packed, residuals: Array, rows: Array) -> int:
        """One decision per row: the actor's action is added to that row of `residuals`, and the sum is taken.

        Returns how many there were. If the run ended first, the next row has its final sums.
        """
        s = self.simulation
        return int(self._kernel(s.reference.table, s.feedforward, s.log, residuals, rows, *actor))
