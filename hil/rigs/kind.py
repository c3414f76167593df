"""What a kind of rig consists of. A module that defines `KIND = RigKind(...)` is a rig; a rig file gives its values.

Laws are plain functions that read and write records in place, within numba's subset of Python unless
`compiled` is off. `hil.rigs.laws` gives each one's signature. Their arguments are:

- `p`: the controller's beliefs, as `p.model`, `p.gains` and `p.fixed` (from `constants`);
- `x`: what the supervisor sensed this tick (`safety.core.records.sensed_dtype`);
- `m`: the controller's memory, zeroed at each arming;
- `u`: the outputs of all levels in one array, top level first;
- `q`, `z`: a plant's true values (`q.model`, `q.fixed`) and its state.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from firmware_bridge.drives import Array
from hil.reference import Reference
from safety.limits import Table

if TYPE_CHECKING:
    from hil.rigs.rig import Rig

Law = Callable[..., None]
Constants = Callable[[Any], Mapping[str, Any]]


def no_constants(model: Any) -> Mapping[str, Any]:
    return {}


@dataclass(frozen=True)
class Signal:
    """A named value. `scale` is its usual size: it normalises network inputs, and an absolute β is a share of it."""

    name: str
    unit: str = ""
    scale: float = 1.0

    @property
    def key(self) -> str:
        """The name with its unit, as in rig files and logs: `speed_m_s`."""
        unit = (
            self.unit.lower()
            .replace("·", "")
            .replace("/", "_")
            .replace("²", "2")
            .replace("³", "3")
            .replace("°", "")
        )
        return f"{self.name}_{unit}" if unit else self.name


@dataclass(frozen=True)
class Level:
    """One level of the cascade. `law(p, x, m, u, base)` reads the levels above in `u` and fills its part of `base`."""

    name: str
    outputs: tuple[Signal, ...]
    law: Law
    needs_flux_command: bool = False


@dataclass(frozen=True)
class PlantModel:
    """A simulator. `state` names the fields of `z`, each with its initial value (a number or a list)."""

    state: Callable[[Any], Mapping[str, Any]]
    step: Law
    sense: Law
    constants: Constants = no_constants


@dataclass(frozen=True)
class RigKind:
    name: str
    model: type[Table]  # the rig file's [model]: numbers, lists of numbers and tables of them
    gains: type[Table]  # its [gains], which policies are bound to
    drives: tuple[str, ...]
    outputs: tuple[Signal, ...]  # what follows the reference
    levels: tuple[Level, ...]
    observation: tuple[Signal, ...]
    memory: tuple[Signal, ...]
    derive: Law
    observe: Law
    update: Law
    to_commands: Law
    brake: Law
    # The first is the one for training. A rig file's plant.fidelity picks the one for runs.
    plants: Mapping[str, PlantModel]
    # (rig, name or file, speed column, speed unit)
    reference: Callable[["Rig", str, str | None, str | None], Reference]
    # (rig, seed, duration in seconds): random, and covering the rig's envelope
    training_reference: Callable[["Rig", int, float], Reference]
    preview_s: tuple[float, ...] = ()
    derived: tuple[Signal, ...] = ()  # further signals with limits, under [limits.derived]
    # The observations that the published recipe may use; empty for all of them.
    plain_observation: tuple[str, ...] = ()
    constants: Constants = no_constants
    # Mistakes that only this kind can see in a rig file, as (key, problem).
    review: Callable[["Rig"], list[tuple[str, str]]] = field(default=lambda rig: [])
    # (rig, outputs): how fast the outputs can grow there, to report a trace that cannot be followed
    reachable_rate: Callable[["Rig", Array], Array] | None = None
    # (model): the distance on a speed trace for each radian of the first drive; None without speed traces
    metres_per_radian: Callable[[Any], float] | None = None
    compiled: bool = True
