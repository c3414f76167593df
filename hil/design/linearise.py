"""Jacobians of one tick of a rig's own laws and training plant, by central differences."""

from dataclasses import dataclass

import numpy as np

from firmware_bridge.drives import Array
from hil.cascade import apply_level, command_drives, prepare_level
from hil.design.twin import QUIET, Places, Twin, crossing_time_s, places, state_keys
from hil.reference import Reference
from hil.rigs.laws import derive, level_count, plant_sense, plant_step
from safety.core.records import Record

CONTROLLER, PLANT, SENSORS = range(3)
STEP = 1e-6
# Sensors are nearly linear, but count in steps, which this must span.
SENSOR_STEP = 0.05
ENVELOPE_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)
# Points are passed in slow motion, because at rest dry friction looks like heavy damping.
PASSING_RATE_SHARE = 0.1
MEASURED = ("speed", "position", "torque", "current", "current_d", "current_q", "flux", "dc_voltage")


def _run_part(w: Record, part: int) -> None:
    if part == PLANT:
        plant_step(w.plant.q, w.plant.z, w.plant.acting, w.run.period_s)
    elif part == SENSORS:
        plant_sense(w.plant.q, w.plant.z, w.tick.sensed.drives, w.tick.result.truth)
    else:
        derive(w.p, w.tick.sensed)
        for level in range(level_count()):
            prepare_level(w, level)
            apply_level(w, level)
        command_drives(w)


def _try_steps(
    w: Record,
    part: int,
    live: Array,
    point: Array,
    inputs: Places,
    steps: Array,
    outputs: Places,
    found: Array,
) -> None:
    """`live` is `w` as floats. Each row of `found` is for one step of one input."""
    for row in range(len(found)):
        for place in range(len(point)):
            live[place] = point[place]
        live[inputs[row]] += steps[row]
        _run_part(w, part)
        for index in range(len(outputs)):
            found[row, index] = live[outputs[index]]


@dataclass(frozen=True)
class Jacobian:
    """`jacobian[a, b]` is how the group of outputs a depends on the group of inputs b."""

    matrix: Array
    value: Array
    rows: dict[str, slice]
    columns: dict[str, slice]

    def __getitem__(self, groups: tuple[str, str]) -> Array:
        return self.matrix[self.rows[groups[0]], self.columns[groups[1]]]


@dataclass(frozen=True, eq=False)
class Point:
    """The whole world at an operating point, and its plant's Jacobians there."""

    outputs: Array
    state: Array
    dynamics: Jacobian
    sensors: Jacobian


class _Groups:
    def __init__(self, world: Record, **keys: list[str]) -> None:
        groups = {name: places(world, *each) for name, each in keys.items()}
        ends = np.cumsum([len(group) for group in groups.values()])
        self.places = np.concatenate(list(groups.values()))
        self.slices = {
            name: slice(end - len(groups[name]), end) for name, end in zip(groups, ends, strict=True)
        }


class Lineariser:
    def __init__(self, twin: Twin) -> None:
        self.twin, w = twin, twin.world
        measured = [f"tick.sensed.drives.{name}" for name in MEASURED]
        state, memory = state_keys(w.plant, "plant.z."), ["control.memory"]
        reference = [f"tick.sensed.reference{order}" for order in ("", "_rate", "_acceleration")]
        self._inputs = (
            _Groups(
                w, measured=measured, memory=memory, residual=["control.feedforward"], reference=reference
            ),
            _Groups(w, state=state, command=["plant.acting.torque", "plant.acting.flux"]),
            _Groups(w, state=state),
        )
        command = ["tick.answer.command.torque", "tick.answer.command.flux"]
        self._outputs = (
            _Groups(
                w, base=["tick.answer.base"], command=command, memory=memory, rate=["tick.sensed.output_rate"]
            ),
            _Groups(w, state=state),
            _Groups(w, measured=measured, output=["tick.result.truth"]),
        )
        self._random, self._truth = places(w, "plant.z.random"), places(w, "tick.result.truth")
        floats, where = twin.varying, self._random
        like = (PLANT, floats, floats, where, floats, where, np.zeros((2, 2)))
        self._try_steps = twin.simulation.bind(_try_steps, *like, laws=QUIET)
        self._work = twin.rig.training_reference(0, 2 * len(ENVELOPE_SHARES) * crossing_time_s(twin.rig))

    def point(self, plant: Record, outputs: Array, rate_share: float, worked_share: float = 0.0) -> Point:
        """The plant as it passes through these outputs, or with no `rate_share`, rests there.

        It first does some usual work, which can leave it in another mode: with a part in its gripper, say.
        """
        twin, envelope = self.twin, self.twin.rig.envelope
        spans, rates = np.transpose([(each.range[1] - each.range[0], each.rate_per_s) for each in envelope])
        work = self._work.table[self._work.time_s <= worked_share * self._work.duration_s]
        passing_s = 0.8 * np.min(spans / rates) * (1 if rate_share else 20)
        start, before = work[-1, 1 : 1 + len(outputs)], outputs - rate_share * rates * passing_s
        approach_s = np.max(np.abs(before - start) / (0.25 * rates)) + passing_s
        path = Reference.linear("", np.cumsum([0, approach_s, passing_s]), [start, before, outputs]).table
        path[:, 0] += work[-1, 0]
        twin.start(Reference("", np.vstack([work[:-1], path])), plant).run_constant()
        # The trace has ended by now, but the point is one of passing through.
        twin.world.tick.sensed.reference_rate = rate_share * rates
        state = twin.varying.copy()
        state[self._random] = 0.0
        return Point(outputs, state, self._jacobian(PLANT, state), self._jacobian(SENSORS, state))

    def points(self, plant: Record) -> list[Point]:
        """Across the envelope, wherever the present gains hold this plant without saturating."""
        rig = self.twin.rig
        # Each output takes the shares in another order, so that the points do not lie on one line.
        shares = np.column_stack([np.roll(ENVELOPE_SHARES, 2 * n) for n in range(rig.shape.outputs)])
        low, high = np.transpose([each.range for each in rig.envelope])
        points = [
            # Falling and rising by turns, which takes light and heavy effort.
            self.point(
                plant, low + share * (high - low), -((-1) ** index) * PASSING_RATE_SHARE, index / len(shares)
            )
            for index, share in enumerate(shares)
        ]
        return [point for point in points if self._is_held(point)]

    def _is_held(self, point: Point) -> bool:
        rig, controller = self.twin.rig, self.controller(point)
        allowed = [limits.following_error for limits in rig.limits.outputs.values()]
        near = np.abs(point.state[self._truth] - point.outputs) < allowed
        top_level = controller["base", "reference"][: rig.level_starts[1]]
        return bool(near.all() and np.isfinite(controller.matrix).all() and top_level.any(axis=1).all())

    def controller(self, point: Point) -> Jacobian:
        """At the twin's present gains."""
        self.twin.floats[self.twin.gain_places] = self.twin.gains
        return self._jacobian(CONTROLLER, point.state)

    def _jacobian(self, part: int, state: Array) -> Jacobian:
        inputs, outputs = self._inputs[part], self._outputs[part]
        steps = (SENSOR_STEP if part == SENSORS else STEP) * np.maximum(1.0, np.abs(state[inputs.places]))
        varied, tried = np.r_[inputs.places, inputs.places, 0], np.r_[steps, -steps, 0.0]
        found = np.empty((len(tried), len(outputs.places)))
        self._try_steps(part, self.twin.varying, state, varied, tried, outputs.places, found)
        up, down = np.split((found[:-1] - found[-1]).T / tried[:-1], 2, axis=1)
        # A side that has met a jump, such as the next entry of a look-up table, gives no slope.
        gentler = np.where(np.abs(up) < np.abs(down), up, down)
        slopes = np.where(np.abs(up - down) > np.abs(gentler), gentler, (up + down) / 2)
        return Jacobian(slopes, found[-1], outputs.slices, inputs.slices)
