"""References for rigs that go from pose to pose: smooth moves, random ones for training, and users' files."""

import re
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from firmware_bridge.drives import Array
from hil.errors import BadInput
from hil.reference import Reference

if TYPE_CHECKING:
    from hil.rigs.rig import Rig

# A minimum-jerk move's top speed, over its mean speed.
PEAK_SPEED_RATIO = 1.875
DURATION_MAX_S = 3600.0
RANDOM_DEFAULT_S = 20.0


class Move(NamedTuple):
    to: Array
    move_s: float
    dwell_s: float


def point_to_point(name: str, start: Array, moves: Iterable[Move], period_s: float) -> Reference:
    """Minimum-jerk moves from rest to rest, each followed by its dwell. Every tick in motion has a row."""
    rows, tick, pose, rest = [], 0, np.asarray(start, float), np.zeros(2 * len(start))
    for to, move_s, dwell_s in moves:
        if ticks := round(move_s / period_s):
            s, way, move_s = np.arange(ticks)[:, None] / ticks, to - pose, ticks * period_s
            value = pose + way * s**3 * (10 - 15 * s + 6 * s**2)
            rate = way / move_s * 30 * s**2 * (1 - s) ** 2
            acceleration = way / move_s**2 * 60 * s * (1 - s) * (1 - 2 * s)
            rows.append(np.hstack([tick * period_s + s * move_s, value, rate, acceleration]))
        tick, pose = tick + ticks, to
        rows.append(np.hstack([tick * period_s, pose, rest]))
        tick += max(1, round(dwell_s / period_s))
    rows.append(np.hstack([tick * period_s, pose, rest]))
    return Reference(name, np.vstack(rows))


def random_move(rig: "Rig", generator: np.random.Generator, start: Array, to: Array) -> Move:
    """At 40-100 % of the envelope's rate. A short move takes the time that the same acceleration needs."""
    spans = np.array([envelope.range[1] - envelope.range[0] for envelope in rig.envelope])
    rates = np.array([envelope.rate_per_s for envelope in rig.envelope])
    way = np.abs(to - start)
    fastest_s = float(np.max(PEAK_SPEED_RATIO * np.maximum(way, np.sqrt(way * spans / 2)) / rates))
    typical_s = float(np.max(spans / rates))
    return Move(to, fastest_s / generator.uniform(0.4, 1.0), typical_s * generator.uniform(0.4, 0.8))


def random_pose(rig: "Rig", generator: np.random.Generator) -> Array:
    return np.array([generator.uniform(*envelope.range) for envelope in rig.envelope])


def through_poses(
    rig: "Rig", seed: int, duration_s: float, start: Array, poses: Iterable[Array]
) -> Reference:
    """Visit `poses` at random speeds until the time is up. The last move is finished, so it may run over."""
    generator = np.random.default_rng([seed, 1])
    moves = [Move(start, 0.0, rig.limits.authority.return_s)]
    time_s = moves[0].dwell_s
    for pose in poses:
        moves.append(random_move(rig, generator, moves[-1].to, pose))
        time_s += moves[-1].move_s + moves[-1].dwell_s
        if time_s >= duration_s:
            break
    return point_to_point(f"random:{seed}", start, moves, rig.period_s)


def random_moves(rig: "Rig", seed: int, duration_s: float) -> Reference:
    """A `training_reference`: from zero, or the envelope's nearest point, to random poses within it."""
    generator = np.random.default_rng(seed)
    start = np.array([np.clip(0.0, *envelope.range) for envelope in rig.envelope])
    return through_poses(rig, seed, duration_s, start, (random_pose(rig, generator) for _ in count()))


def load_moves(rig: "Rig", cycle: str, column: str | None, unit: str | None, others: str = "") -> Reference:
    """A `reference`: `random:SEED[:SECONDS]`, or a file with a time column and one for each output.

    `others` lists, for messages, the names that the caller knows.
    """
    if column or unit:
        raise BadInput(f"This rig follows no speed trace. Name the columns {_header(rig)} instead.")
    if named := re.fullmatch(r"random:(\d{1,18})(?::(\d+\.?\d*))?", cycle.strip().lower()):
        duration_s = float(named[2] or RANDOM_DEFAULT_S)
        if not 0 < duration_s <= DURATION_MAX_S:
            raise BadInput(f"{cycle}: give a duration above 0 and up to {DURATION_MAX_S:g} s.")
        return rig.training_reference(int(named[1]), duration_s)
    path = Path(cycle).expanduser()
    if not path.exists():
        raise BadInput(
            f"The cycle {cycle!r} is not one of this rig's. Give {others}random:SEED[:SECONDS], or a file "
            f"with the columns {_header(rig)}."
        )
    try:
        return through_points(path.name, *_read(rig, path), rig.period_s)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def through_points(name: str, time_s: Array, points: Array, period_s: float) -> Reference:
    """A monotone cubic (Fritsch and Butland): it never overshoots a point, and rests where points repeat."""
    steps = np.diff(time_s)[:, None]
    slopes = np.diff(points, axis=0) / steps
    before, after = slopes[:-1], slopes[1:]
    weight = (steps[:-1] + 2 * steps[1:]) / (3 * (steps[:-1] + steps[1:]))
    rates = np.zeros_like(points)
    np.divide(before * after, weight * after + (1 - weight) * before, rates[1:-1], where=before * after > 0)

    ticks: Array = period_s * np.arange(np.ceil(time_s[-1] / period_s - 1e-6) + 1, dtype=np.float64)
    row = np.minimum(np.searchsorted(time_s, ticks + 1e-9, "right") - 1, len(steps) - 1)
    t = np.minimum(ticks - time_s[row], steps[row, 0])[:, None]
    square = ((3 * slopes - 2 * rates[:-1] - rates[1:]) / steps)[row]
    cube = ((rates[:-1] + rates[1:] - 2 * slopes) / steps**2)[row]
    value = points[row] + t * (rates[row] + t * (square + t * cube))
    rate, acceleration = rates[row] + t * (2 * square + 3 * t * cube), 2 * square + 6 * t * cube
    rate[-1] = acceleration[-1] = 0.0
    return Reference.smooth(name, ticks, value, rate, acceleration)


def _header(rig: "Rig") -> str:
    return ", ".join(["time_s", *(output.key for output in rig.kind.outputs)])


def _read(rig: "Rig", path: Path) -> tuple[Array, Array]:
    from hil.traces.cells import read_cells
    from hil.traces.table import find_table
    from hil.traces.units import words
    from hil.traces.values import Numbers

    table, keys = find_table(read_cells(path, None).rows), _header(rig).split(", ")
    names = [words(name) for name in table.names]
    for key in keys:
        if names.count(words(key)) != 1:
            raise BadInput(f"it needs exactly one column named {key}. Its header should be {_header(rig)}.")
    lines, cells = table.take([names.index(words(key)) for key in keys], [])
    numbers = [Numbers(key, column, lines) for key, column in zip(keys, cells, strict=True)]
    marks = {mark for column in numbers for mark in column.decimal_marks}
    for column in numbers:
        if column.unit is not None and (column.what, column.unit) != ("time_s", "s"):
            raise BadInput(f"the column {column.what} has values in {column.unit}. Use the unit in its name.")
        if column.doubtful_mark and (marks or {"."}) != {column.doubtful_mark}:
            raise BadInput(
                f"{column.first_with(column.doubtful_mark)} may be a decimal number or thousands. Save the file "
                "without thousands separators, or with another number of decimals."
            )
    columns = [column.read(None) for column in numbers]
    time_s = columns[0] - columns[0][0]
    if len(time_s) < 2:
        raise BadInput("it has only one row of data. A trace needs at least two.")
    if (wrong := np.diff(time_s) <= 0).any():
        raise BadInput(f"line {lines[int(np.argmax(wrong)) + 1]}: time must rise from each row to the next.")
    if time_s[-1] > DURATION_MAX_S:
        raise BadInput(f"it lasts {time_s[-1]:g} s, and the limit is {DURATION_MAX_S:g} s.")
    for values, (key, limits) in zip(columns[1:], rig.limits.outputs.items(), strict=True):
        low, high = limits.reference
        if (outside := (values < low) | (values > high)).any():
            raise BadInput(
                f"line {lines[int(np.argmax(outside))]}: {key} is outside limits.outputs.{key}.reference, "
                f"{low:g} to {high:g}. Check the value and its unit."
            )
    return time_s, np.column_stack(columns[1:])
