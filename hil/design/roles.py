"""Which gains are feedback and which are feedforward, found by trying them on the rig's own laws."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from hil.design.linearise import Jacobian, Lineariser, Point
from hil.design.loop import level_slices

LIMIT_WORDS = {"max", "min", "limit"}
# A feedforward gain's step moves its level's output by about this share of the level's scale.
FEEDFORWARD_STEP_SHARE = 0.01


@dataclass(frozen=True)
class Roles:
    """Indices into the twin's gains. The rest are left alone: limits, and feedback that is switched off."""

    feedback: list[int]
    feedforward: dict[int, float]  # with a step that is small but tells


def find_roles(lineariser: Lineariser, points: list[Point], keep: Collection[str] = ()) -> Roles:
    twin, roles = lineariser.twin, Roles([], {})
    given = twin.gains.copy()
    before = [lineariser.controller(point) for point in points]
    for index, name in enumerate(twin.gain_names):
        key = name.partition("[")[0]
        if name in keep or key in keep or LIMIT_WORDS & set(key.replace(".", "_").split("_")):
            continue
        step = 0.1 * abs(given[index]) or 1e-3
        twin.gains[index] += step
        effects = [
            _effect(lineariser, old, lineariser.controller(p)) for old, p in zip(before, points, strict=True)
        ]
        twin.gains[index] = given[index]
        if None in effects:
            roles.feedback.extend([index] if given[index] else [])
        elif largest := max(filter(None, effects), default=0.0):
            roles.feedforward[index] = step * FEEDFORWARD_STEP_SHARE / largest
    return roles


def _effect(lineariser: Lineariser, old: Jacobian, new: Jacobian) -> float | None:
    """None if the answer to feedback changed, or else the share of its scale that a level's output moved.

    Only the topmost level that changed counts, because those below may follow it in any nonlinear way.
    """
    rig = lineariser.twin.rig
    rounding = 1e-8 * np.maximum(1.0, np.abs(old.value))[:, None]
    change = np.abs(new.matrix - old.matrix)
    change[change < 1e-4 * np.abs(old.matrix) + rounding] = 0.0
    reference = old.columns["reference"]
    rates = np.array([each.rate_per_s for each in rig.envelope])
    moved = np.abs(new.value - old.value) + change[:, reference] @ np.r_[0 * rates, rates, rates]
    scale = np.array([signal.scale for signal in rig.level_outputs])
    for level in level_slices(rig):
        if change[level, : reference.start].any():
            return None
        if (share := float(np.max(moved[level] / scale[level]))) > 1e-12:
            return share
    return None if change[:, : reference.start].any() else 0.0
