"""Jacobians of one tick of a rig's own laws and training plant, by central differences."""

from dataclasses import dataclass

import numpy as np

from firmware_bridge.drives import Array
from hil.cascade import apply_level, command_drives, prepare_level
from hil.design.twin import Places, Twin, places, state_keys
from hil.errors import Refused
from hil.reference import Reference
from hil.rigs.laws import derive, level_count, plant_sense, plant_step
from hil.rigs.noise import normal
from safety.core.records import Record

# Small enough that a step of a look-up table is almost never straddled.
STEP = 1e-6
ENVELOPE_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)
# Points are passed in slow motion, because at rest dry friction looks like heavy damping.
PASSING_RATE_SHARE = 0.1
MEASURED = ("speed", "position", "torque", "current", "current_d", "current_q", "flux", "dc_voltage")


def given_noise(z: Record) -> float:
    """In place of `normal`: every draw is `z.random` standard deviations."""
    return float(z.random)


def _tick(w: Record, of_plant: bool) -> None:
    if of_plant:
        plant_step(w.plant.q, w.plant.z, w.plant.acting, w.run.period_s)
        plant_sense(w.plant.q, w.plant.z, w.tick.sensed.drives, w.tick.result.truth)
    else:
        derive(w.p, w.tick.sensed)
        for level in range(level_count()):
            prepare_level(w, level)
            apply_level(w, level)
        command_drives(w)


def _differences(
    w: Record, of_plant: bool, live: Array, point: Array, inputs: Places, outputs: Places, found: Array
) -> None:
    """`live` is `w` as floats. Fills two rows of `found` for each input, stepped up and then down."""
    for row in range(len(found)):
        for place in range(len(point)):
            live[place] = point[place]
        varied = inputs[row // 2]
        live[varied] += (1 - 2 * (row % 2)) * STEP * max(1.0, abs(point[varied]))
        _tick(w, of_plant)
        for index in range(len(outputs)):
            found[row, index] = live[outputs[index]]


@dataclass(frozen=True)
class Jacobian:
    """`matrix[rows[a], columns[b]]` is how the group of outputs a depends on the group of inputs b."""

    matrix: Array
    value: Array
    rows: dict[str, slice]
    columns: dict[str, slice]

    def __getitem__(self, groups: tuple[str, str]) -> Array:
        return self.matrix[self.rows[groups[0]], self.columns[groups[1]]]


@dataclass(frozen=True, eq=False)
class Point:
    outputs: Array
    state: Array


class _Groups:
    def __init__(self, world: Record, **keys: list[str]) -> None:
        groups = {name: places(world, *each) for name, each in keys.items()}
        ends = np.cumsum([len(group) for group in groups.values()])
        self.places = np.concatenate(list(groups.values()))
        self.slices = {
            name: slice(end - len(group), end)
            for (name, group), end in zip(groups.items(), ends, strict=True)
        }


class Lineariser:
    def __init__(self, twin: Twin) -> None:
        self.twin, w = twin, twin.world
        measured = [f"tick.sensed.drives.{name}" for name in MEASURED]
        state, memory = state_keys(w.plant, "plant.z."), ["control.memory"]
        self._plant = (
            _Groups(w, state=state, command=["plant.acting.torque", "plant.acting.flux"]),
            _Groups(w, state=state, measured=measured, output=["tick.result.truth"]),
        )
        self._controller = (
            _Groups(
                w,
                measured=measured,
                memory=memory,
                residual=["control.feedforward"],
                reference=[f"tick.sensed.reference{order}" for order in ("", "_rate", "_acceleration")],
            ),
            _Groups(
                w,
                base=["tick.answer.base"],
                command=["tick.answer.command.torque", "tick.answer.command.flux"],
                memory=memory,
                output_rate=["tick.sensed.output_rate"],
            ),
        )
        self._values, self._random = places(w, "plant.q"), places(w, "plant.z.random")
        like = (True, twin.varying, twin.varying, self._values, self._values, np.zeros((2, 2)))
        self._differences = twin.simulation.bind(_differences, *like, laws={normal: given_noise})

    def point(self, outputs: Array, rate_share: float = PASSING_RATE_SHARE) -> Point:
        """The state of the model as it passes through these outputs, or with no `rate_share`, rests there."""
        twin = self.twin
        start = twin.rig.training_reference(0, 1.0).values[0]
        spans = np.array([each.range[1] - each.range[0] for each in twin.rig.envelope])
        rates = np.array([each.rate_per_s for each in twin.rig.envelope])
        passing_s = 0.8 * np.min(spans / rates) * (1 if rate_share else 20)
        before = outputs - rate_share * rates * passing_s
        approach_s = np.max(np.abs(before - start) / (0.25 * rates)) + passing_s
        path = Reference.linear("", np.cumsum([0, approach_s, passing_s]), [start, before, outputs])
        twin.start(path, twin.nominal).run_constant()
        # The trace has ended by now, but the point is one of passing through.
        twin.world.tick.sensed.reference_rate = rate_share * rates
        state = twin.varying.copy()
        state[self._random] = 0.0
        return Point(outputs, state)

    def points(self) -> list[Point]:
        """Across the envelope, wherever the present gains hold the model without saturating."""
        rig = self.twin.rig
        # Each output takes the shares in another order, so that the points do not lie on one line.
        shares = np.column_stack([np.roll(ENVELOPE_SHARES, 2 * n) for n in range(rig.shape.outputs)])
        low, high = np.transpose([each.range for each in rig.envelope])
        points = [self.point(outputs) for outputs in low + shares * (high - low)]
        if held := [point for point in points if self._is_held(point)]:
            return held
        raise Refused(
            f"{rig.origin.path}: with these [gains] the model oscillates, saturates or strays everywhere in its "
            "envelope. Check [model] and [envelope], and start from gains that hold it, however loosely."
        )

    def _is_held(self, point: Point) -> bool:
        rig, controller = self.twin.rig, self.controller(point)
        error = point.state[places(self.twin.world, "tick.result.truth")] - point.outputs
        near = np.abs(error) < [limits.following_error for limits in rig.limits.outputs.values()]
        top_level = controller["base", "reference"][: rig.level_starts[1]]
        return bool(near.all() and np.isfinite(controller.matrix).all() and top_level.any(axis=1).all())

    def plant(self, point: Point, plant: Record) -> Jacobian:
        state = point.state.copy()
        state[self._values] = plant.base["q"].view(np.float64)
        return self._jacobian(True, state, *self._plant)

    def controller(self, point: Point) -> Jacobian:
        """At the twin's present gains."""
        self.twin.floats[self.twin.gain_places] = self.twin.gains
        return self._jacobian(False, point.state, *self._controller)

    def _jacobian(self, of_plant: bool, state: Array, inputs: _Groups, outputs: _Groups) -> Jacobian:
        found = np.empty((2 * len(inputs.places), len(outputs.places)))
        self._differences(of_plant, self.twin.varying, state, inputs.places, outputs.places, found)
        steps = 2 * STEP * np.maximum(1.0, np.abs(state[inputs.places]))
        up, down = found[::2], found[1::2]
        return Jacobian((up - down).T / steps, (up[0] + down[0]) / 2, outputs.slices, inputs.slices)
