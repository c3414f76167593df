"""Overshoot and settling, wherever the reference comes to rest after a move."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from firmware_bridge.drives import Array

SETTLING_SHARE = 0.02  # of the move, where no band is given
# Smaller moves, as a share of the whole trace's range, are the ripple of a measured trace.
MOVE_MIN_SHARE = 0.05


class Transients(NamedTuple):
    overshoot: float  # the furthest beyond a resting reference, in the direction of the move
    settling_s: float  # the mean time until the error stays within its band
    unsettled: int  # rests that ended first, which count with their whole length
    rests: int


def transients(reference: Array, truth: Array, period_s: float, bands: Sequence[float | None]) -> Transients:
    """Both arrays have a row per tick and a column per output, and each output may have a settling band.

    Without any rest, the figures are NaN.
    """
    overshoots, settlings, unsettled = [], [], 0
    for wanted, actual, band in zip(reference.T, truth.T, bands, strict=True):
        if len(wanted) < 2:
            continue
        span = np.ptp(wanted)
        steps = np.diff(wanted)
        resting = np.concatenate([[False], np.abs(steps) <= 1e-12 * span, [False]])
        move_from = 0
        for start, end in np.flatnonzero(np.diff(resting)).reshape(-1, 2):
            move, move_from = np.ptp(wanted[move_from : start + 1]), end
            if move <= MOVE_MIN_SHARE * span:
                continue
            beyond = np.sign(steps[start - 1]) * (actual[start : end + 1] - wanted[start])
            outside = np.flatnonzero(np.abs(beyond) > (band or SETTLING_SHARE * move))
            ticks = outside[-1] + 1 if len(outside) else 0
            unsettled += int(ticks == len(beyond))
            overshoots.append(max(beyond.max(), 0.0))
            settlings.append(ticks * period_s)
    if not overshoots:
        return Transients(np.nan, np.nan, 0, 0)
    return Transients(float(max(overshoots)), float(np.mean(settlings)), unsettled, len(overshoots))
