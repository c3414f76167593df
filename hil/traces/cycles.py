"""Built-in cycles. The break points (s, km/h) of the European ones are those of UN Regulation 83."""

import random

import numpy as np

from hil.errors import BadInput
from hil.traces.speed_trace import KMH_PER_M_S, SpeedTrace

Points = list[tuple[float, float]]

# fmt: off
_ECE15: Points = [
    (0, 0), (11, 0), (15, 15), (23, 15), (25, 10), (28, 0), (49, 0), (54, 15), (56, 15), (61, 32),
    (85, 32), (93, 10), (96, 0), (117, 0), (122, 15), (124, 15), (133, 35), (135, 35), (143, 50),
    (155, 50), (163, 35), (176, 35), (178, 32), (185, 10), (188, 0), (195, 0),
]
_EUDC: Points = [
    (0, 0), (20, 0), (25, 15), (27, 15), (36, 35), (38, 35), (46, 50), (48, 50), (61, 70), (111, 70),
    (119, 50), (188, 50), (201, 70), (251, 70), (286, 100), (316, 100), (336, 120), (346, 120),
    (362, 80), (370, 50), (380, 0), (400, 0),
]
# fmt: on
_PARTS = {"ece15": [_ECE15], "eudc": [_EUDC], "nedc": [_ECE15] * 4 + [_EUDC]}

NAMES = (*_PARTS, "modal:SEED")
MODAL_DURATION_S = 1800.0
_MODAL_DURATION_MAX_S = 1e7


def built_in(name: str) -> SpeedTrace | None:
    """The cycle of this name in any letter case, or None if there is none."""
    name = name.strip().lower()
    if name in _PARTS:
        points: Points = [(0, 0)]
        for part in _PARTS[name]:
            start_s = points[-1][0]
            points += [(start_s + time_s, speed) for time_s, speed in part[1:]]
        return _trace(name, points)
    kind, _, rest = name.partition(":")
    if kind != "modal":
        return None
    seed, _, duration = rest.partition(":")
    try:
        return modal_trace(int(seed), float(duration or MODAL_DURATION_S))
    except ValueError:
        raise BadInput(
            f"The cycle {name!r} needs a whole-number seed: write modal:7, or modal:7:600 for 600 s."
        ) from None


def modal_trace(seed: int, duration_s: float = MODAL_DURATION_S) -> SpeedTrace:
    """Random holds and ramps that start and end at standstill.

    Three holds in four are at town speeds (10-60 km/h), the rest at up to 120 km/h. Ramps rise at
    0.3-1.0 m/s² and fall at 0.5-1.2 m/s².
    """
    if seed < 0 or not 20 <= duration_s <= _MODAL_DURATION_MAX_S:
        raise BadInput(
            f"A modal cycle needs a seed of 0 or more and a duration of 20 to {_MODAL_DURATION_MAX_S:.0f} s, "
            f"not seed {seed} and {duration_s:g} s."
        )
    # Python promises that this generator repeats across versions, which numpy does not.
    draw = random.Random(int(seed))
    points: Points = [(0, 0), (draw.uniform(5, min(22, duration_s / 4)), 0)]
    misfits = 0
    while misfits < 50:
        time_s, speed = points[-1]
        if speed > 0 and draw.random() < 0.48:
            target, hold_s = 0.0, draw.uniform(5, 25)
        else:
            target = draw.uniform(10, 60) if draw.random() < 0.77 else draw.uniform(60, 120)
            hold_s = draw.uniform(8, 50)
        slope = draw.uniform(0.3, 1.0) if target > speed else draw.uniform(0.5, 1.2)
        reached_s = time_s + max(abs(target - speed) / KMH_PER_M_S / slope, 0.1)
        last_brake_s = duration_s - 1 - _braking_s(target)
        if reached_s + 2 > last_brake_s:
            misfits += 1
            continue
        points += [(reached_s, target), (min(reached_s + hold_s, last_brake_s), target)]
    time_s, speed = points[-1]
    if speed > 0:
        points.append((time_s + _braking_s(speed), 0))
    name = f"modal:{seed}" + ("" if duration_s == MODAL_DURATION_S else f":{duration_s:g}")
    return _trace(name, [*points, (duration_s, 0)])


def _braking_s(speed_kmh: float) -> float:
    return speed_kmh / KMH_PER_M_S / 0.85


def _trace(name: str, points: Points) -> SpeedTrace:
    time_s, speed_kmh = np.array(points, dtype=np.float64).T.copy()
    return SpeedTrace(name, time_s, speed_kmh / KMH_PER_M_S)
