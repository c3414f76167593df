"""Sums over the ticks of a run, from which its error and the learners' reward follow."""

import numpy as np

from firmware_bridge.drives import Array
from safety.core.records import Dtype, Record, Shape, fields


def totals_dtype(shape: Shape) -> Dtype:
    """`error` sums the mean over outputs of |reference - truth|, and `roughness` that of torque steps over limits."""
    return np.dtype(
        fields("ticks error squared_error peak_error loss_w roughness") + fields("torque", shape.drives)
    )


def add_tick(totals: Record, tick: Record, torque_max: Array) -> None:
    x, result = tick.sensed, tick.result
    totals.ticks += 1.0
    totals.loss_w += x.loss_w
    for output in range(len(x.reference)):
        error = abs(x.reference[output] - result.truth[output])
        totals.error += error / len(x.reference)
        totals.squared_error += error * error / len(x.reference)
        totals.peak_error = max(totals.peak_error, error)
    for drive in range(len(torque_max)):
        step = result.command.torque[drive] - totals.torque[drive]
        totals.roughness += abs(step) / (torque_max[drive] * len(torque_max))
        totals.torque[drive] = result.command.torque[drive]
