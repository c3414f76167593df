"""The best constant residual: what a policy must beat to show that it has learned anything."""

from functools import cache
from itertools import product

import numpy as np

from firmware_bridge.drives import Array
from hil.evaluation.score import Scorer

# Whole steps first, because a residual may do nothing until it is large enough to switch something.
STEPS = (2.0, 1.0, 0.25, 0.05)
SWEEPS_MAX = 4
GAIN_MIN = 1e-4


def best_constant(scorer: Scorer) -> Array:
    """A coordinate search from zero, on the very trace that it is scored on, which favours the constant."""
    cost = cache(lambda action: scorer(action).cost)
    best = (0.0,) * len(scorer.rig.level_outputs)
    for step in STEPS:
        for _ in range(SWEEPS_MAX):
            before = best
            for index, sign in product(range(len(best)), (1, -1)):
                value = round(min(max(best[index] + sign * step, -1.0), 1.0), 6)
                candidate = (*best[:index], value, *best[index + 1 :])
                if cost(candidate) < cost(best) * (1 - GAIN_MIN):
                    best = candidate
            if best == before:
                break
    return np.array(best)
