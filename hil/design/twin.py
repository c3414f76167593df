"""The rig as its controller believes it to be, to be run again and again with other gains and plants."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import ValidationError

from firmware_bridge.drives import Array
from hil.config import PlantSettings
from hil.plant import new_plant
from hil.reference import Reference
from hil.rigs.noise import normal, uniform
from hil.rigs.rig import Rig
from hil.simulator import Simulation
from hil.tables import Tree, flatten, nest
from safety.core.records import Record, field_view

Places = np.typing.NDArray[np.intp]


def _given_normal(z: Record) -> float:
    return float(z.random)


def _middle(z: Record) -> float:
    return 0.5


# Bindings that take the chance out of a plant: all noise is `z.random` standard deviations.
QUIET = {normal: _given_normal, uniform: _middle}


def believed(rig: Rig) -> Rig:
    """Without [plant]: a design must not profit from what only the simulator knows."""
    plant = PlantSettings(fidelity=next(iter(rig.kind.plants)))
    return Rig(rig.config.model_copy(update={"plant": plant}), rig.origin, rig.kind)


def delay_range(rig: Rig) -> tuple[int, int]:
    """In ticks. A design allows for one tick at least, since no link is instant."""
    low, high = rig.random_ranges.get("delay_ticks", (0, 0))
    return round(low), max(1, round(high))


def is_noise(key: str) -> bool:
    return "noise" in key


def crossing_time_s(rig: Rig) -> float:
    """How long the slowest output takes to cross its envelope: the rig's own unit of time."""
    return float(max((each.range[1] - each.range[0]) / each.rate_per_s for each in rig.envelope))


def places(record: Record, *keys: str) -> Places:
    """Where these dotted fields lie in `record.base.view(float)`."""
    views = [field_view(record, key) for key in keys]
    starts = [(view.ctypes.data - record.base.ctypes.data) // 8 for view in views]
    return np.concatenate([start + np.arange(v.nbytes // 8) for start, v in zip(starts, views, strict=True)])


def state_keys(plant: Record, prefix: str) -> list[str]:
    """The fields of a plant's state that can be varied smoothly."""
    fields = plant.z.dtype
    smooth = [name for name in fields.names if fields[name].base in (np.float64, np.complex128)]
    return [prefix + name for name in smooth if name not in ("random", "loss_j")]


class Twin:
    """`gains` holds every number of [gains], in the order of `gain_names`, and applies from the next run."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig = believed(rig)
        self.simulation = Simulation(rig, rig.training_reference(0, crossing_time_s(rig)), supervised=False)
        self.world = self.simulation.world
        self.floats: Array = self.world.base.view(np.float64)
        self._given = {key: value for key, value in flatten(rig.gains.model_dump()) if _is_real(value)}
        self.gain_names = [
            f"{key}[{index}]" if np.ndim(value) else key
            for key, value in self._given.items()
            for index in range(np.size(value))
        ]
        keys = [f"p.gains.{key}" for key in self._given]
        self.gain_places = places(self.world, *keys) if keys else np.zeros(0, np.intp)
        self.gains: Array = self.floats[self.gain_places]
        # The controller's parameters come last, and no run changes them but to fill a cache.
        self.varying = self.floats[: places(self.world, "p")[0]]
        self._at_rest = self.varying.copy()

    def plant(self, changes: Mapping[str, float] | None = None, seed: int = 0) -> Record:
        return new_plant(self.rig, self.simulation.plant_model, seed, changes)

    def start(self, reference: Reference, plant: Record, record: bool = False) -> Simulation:
        simulation, ticks = self.simulation, round(reference.duration_s * self.rig.config.rate_hz)
        self.varying[:] = self._at_rest
        self.floats[self.gain_places] = self.gains
        self.world.plant = plant
        self.world.run.ticks_left = ticks
        simulation.reference = reference
        simulation.log = np.empty(ticks if record else 0, simulation.log.dtype)
        return simulation

    def errors(self, reference: Reference, plant: Record) -> Array:
        """Ticks by outputs, under base-only control."""
        return tracking_errors(self.start(reference, plant, record=True).run_constant().ticks)

    def gain_table(self, gains: Array) -> Tree:
        """As in a rig file."""
        ends = np.cumsum([np.size(value) for value in self._given.values()])
        parts = zip(self._given.items(), np.split(gains, ends[:-1]), strict=False)
        varied = {key: part.reshape(np.shape(value)).tolist() for (key, value), part in parts}
        return nest(dict(flatten(self.rig.gains.model_dump())) | varied)

    def accepts(self, gains: Array) -> bool:
        try:
            self.rig.kind.gains.model_validate(self.gain_table(gains))
        except ValidationError:
            return False
        return True


def tracking_errors(ticks: Any) -> Array:
    errors: Array = ticks["sensed"]["reference"] - ticks["result"]["truth"]
    return errors


def _is_real(value: Any) -> bool:
    return np.asarray(value).dtype == np.float64
