"""The rig's own compiled base laws, as the layers without weights in a learner's actor."""

import numpy as np

from firmware_bridge.drives import Array
from hil.rigs.laws import base_law, level_start
from hil.rigs.rig import Rig
from hil.world import controller_parameters
from policies.learning.task import NO_SLOPES, BaseLaws, Rows
from policies.network import Floats
from safety.core.records import Dtype, Record, fields, new_record, sensed_dtype

# Of each output's scale.
DIFFERENCE_STEP = 1e-6


def context_dtype(rig: Rig) -> Dtype:
    """All that the base laws read on one tick, besides the levels above. The run log has every part."""
    parts = [("sensed", sensed_dtype(rig.shape)), ("memory", rig.shape.memory)]
    return np.dtype(parts + fields("feedforward", rig.shape.level_outputs))


def context_size(rig: Rig) -> int:
    return context_dtype(rig).itemsize // 8


def _shifted(w: Record, level: int, above: int, step: float, result: Array) -> None:
    kept = w.u[above]
    w.u[above] = kept + step
    base_law(level, w.p, w.context.sensed, w.context.memory, w.u, result)
    w.u[above] = kept


def _run_level(
    w: Record, level: int, contexts: Record, rows: Rows, total: Floats, base: Floats, slopes: Floats
) -> None:
    first, end = level_start(level), level_start(level + 1)
    for sample in range(len(rows)):
        w.context = contexts[rows[sample], 0]
        for above in range(first):
            w.u[above] = total[above, sample] + w.context.feedforward[above]
        _shifted(w, level, 0, 0.0, w.base_now)
        for index in range(first, end):
            base[index, sample] = w.base_now[index]
        for above in range(first if len(slopes) else 0):
            _shifted(w, level, above, w.step[above], w.base_up)
            _shifted(w, level, above, -w.step[above], w.base_down)
            for index in range(first, end):
                up, down = w.base_up[index] - w.base_now[index], w.base_now[index] - w.base_down[index]
                # The gentler side, so that a jump in a table or a switch is not taken for a slope.
                slopes[index, above, sample] = (up if abs(up) < abs(down) else down) / w.step[above]


def base_layers(rig: Rig) -> BaseLaws:
    p = controller_parameters(rig)
    scratch = fields("u step base_now base_up base_down", rig.shape.level_outputs)
    dtype, values = np.dtype((np.record, context_dtype(rig))), np.zeros((1, 1), np.float32)
    w = new_record(np.dtype([*scratch, ("context", dtype), ("p", p.dtype)], align=True))
    w.p, w.step = p, [DIFFERENCE_STEP * signal.scale for signal in rig.level_outputs]
    run = rig.bind(
        _run_level, w, 0, np.zeros((1, 1), dtype), np.zeros(1, np.int64), values, values, NO_SLOPES
    )

    def laws(level: int, contexts: Floats, rows: Rows, total: Floats, base: Floats, slopes: Floats) -> None:
        run(level, contexts.view(dtype), rows, total, base, slopes)

    return laws
