"""A rig: a kind together with the values of one rig file."""

import hashlib
import importlib
import importlib.util
import json
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hil import compile as compiler
from hil.config import Config, LevelSettings, load_config
from hil.errors import BadInput
from hil.reference import Reference
from hil.rigs import laws
from hil.rigs.kind import Law, PlantModel, RigKind, Signal
from hil.tables import BUNDLED, Origin, Tree, flatten, merge, nest, ranges_of, validate
from policies.policy import Bounds, Signature
from safety.core.records import Record, Shape, fields
from safety.limits import Limits


def _load_kind(name: str, origin: Origin) -> RigKind:
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise origin.error("kind", f"no file {name}")
        module_name = "hil_rig_" + hashlib.sha256(name.encode() + Path(name).read_bytes()).hexdigest()[:12]
        if module_name not in sys.modules:
            spec = importlib.util.spec_from_file_location(module_name, name)
            assert spec and spec.loader
            sys.modules[module_name] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(sys.modules[module_name])
            except BaseException:
                del sys.modules[module_name]
                raise
    else:
        module_name = f"hil.rigs.{name.replace('-', '_')}"
        if not name.replace("-", "").isalnum() or importlib.util.find_spec(module_name) is None:
            raise origin.error("kind", f"{name!r} is neither a bundled kind nor a .py file")
    kind = getattr(importlib.import_module(module_name), "KIND", None)
    if not isinstance(kind, RigKind):
        raise origin.error("kind", f"{name} must define KIND = RigKind(...)")
    return kind


def _dispatch(level_laws: Sequence[Law], first: int = 0) -> Law:
    """One function that runs the law of the level it is given."""
    law = level_laws[first]

    def last(level: int, p: Record, x: Record, m: Record, u: Any, base: Any) -> None:
        law(p, x, m, u, base)

    if first == len(level_laws) - 1:
        return last
    below = _dispatch(level_laws, first + 1)

    def this_or_below(level: int, p: Record, x: Record, m: Record, u: Any, base: Any) -> None:
        if level == first:
            law(p, x, m, u, base)
        else:
            below(level, p, x, m, u, base)

    return this_or_below


class Rig:
    """Checks on construction that the rig file fits its kind."""

    def __init__(self, config: Config, origin: Origin, kind: RigKind | None = None) -> None:
        self.config, self.origin = config, origin
        self.kind = kind = kind or _load_kind(config.kind, origin)
        self.model: Any = validate(kind.model, config.model, origin, "model.")
        self.gains: Any = validate(kind.gains, config.gains, origin, "gains.")
        self.period_s = 1 / config.rate_hz
        self.hold_ticks = max(1, round(config.residual.hold_s * config.rate_hz))
        self.level_outputs: tuple[Signal, ...] = tuple(s for level in kind.levels for s in level.outputs)
        self.level_starts = tuple(accumulate((len(level.outputs) for level in kind.levels), initial=0))

        outputs, limits = [output.key for output in kind.outputs], config.limits
        self.envelope = list(self._ordered("envelope", config.envelope, outputs).values())
        ordered = {
            "drives": self._ordered("limits.drives", limits.drives, kind.drives),
            "outputs": self._ordered("limits.outputs", limits.outputs, outputs),
            "derived": self._ordered("limits.derived", limits.derived, [s.key for s in kind.derived]),
        }
        self.limits: Limits = limits.model_copy(update=ordered)
        names = [level.name for level in kind.levels]
        given = dict.fromkeys(names, LevelSettings()) | config.residual.levels
        self.level_settings: list[LevelSettings] = list(
            self._ordered("residual.levels", given, names).values()
        )
        self.random_ranges = ranges_of(config.randomise, origin, "randomise.")
        self._review()

    def _ordered(self, table: str, given: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
        for name in given.keys() - set(names):
            raise self.origin.error(f"{table}.{name}", f"unknown; this rig has {', '.join(names) or 'none'}")
        for name in set(names) - given.keys():
            raise self.origin.error(f"{table}.{name}", "missing")
        return {name: given[name] for name in names}

    def _review(self) -> None:
        config, problems = self.config, self.kind.review(self)
        for key in ("hold_s", "feedback_age_s"):
            if getattr(config.limits, key) <= self.period_s:
                problems.append((f"limits.{key}", f"must be longer than the period, {self.period_s:g} s"))
        if config.plant.fidelity not in self.kind.plants:
            problems.append(("plant.fidelity", f"choose from {', '.join(self.kind.plants)}"))
        known = dict(flatten(self.true_model().model_dump()))
        for key in self.random_ranges.keys() - known.keys() - {"delay_ticks", "noise_share"}:
            problems.append((f"randomise.{key}", "not a key of [model], nor delay_ticks or noise_share"))
        for key in self.random_ranges.keys() & known.keys():
            for end in self.random_ranges[key]:
                try:
                    self.true_model({key: end})
                except BadInput:
                    problems.append((f"randomise.{key}", f"{end:g} is not a possible value"))
        if problems:
            raise BadInput("\n".join(str(self.origin.error(*problem)) for problem in problems))
        if config.link:
            from firmware_bridge.drives import SetupError
            from firmware_bridge.registry import validate_link

            try:
                validate_link(config.link, self.kind.drives, self.folder)
            except SetupError as error:
                raise self.origin.error("link", str(error)) from None

    @property
    def folder(self) -> Path:
        """What the files that [link] names are relative to."""
        return self.origin.path.parent

    @property
    def metres_per_radian(self) -> float | None:
        return self.kind.metres_per_radian(self.model) if self.kind.metres_per_radian else None

    def true_model(self, changes: Mapping[str, float] | None = None) -> Any:
        """The simulated plant's values: [model], then [plant.model], then dotted `changes`."""
        tree = merge(merge(self.config.model, self.config.plant.model), nest(changes or {}))
        return validate(self.kind.model, tree, self.origin, "plant.model.")

    def changed(self, changes: Mapping[str, Any]) -> "Rig":
        """The same rig with some dotted keys changed."""
        tree = merge(self.config.model_dump(), nest(changes))
        return Rig(validate(Config, tree, self.origin), self.origin, self.kind)

    def export(self) -> Tree:
        """JSON-able, for `restore` in another process or from a run log."""
        return {"config": self.config.model_dump(mode="json"), "path": str(self.origin.path)}

    @classmethod
    def restore(cls, exported: Mapping[str, Any]) -> "Rig":
        origin = Origin(Path(exported["path"]), {})
        return cls(validate(Config, exported["config"], origin), origin)

    @cached_property
    def gain_values(self) -> dict[str, float]:
        """Flat, in the order of `p.gains`. The items of a list are `name.0`, `name.1` and so on."""
        values: dict[str, float] = {}
        for key, gain in flatten(self.gains.model_dump(exclude_none=True)):
            listed = isinstance(gain, list | tuple)
            values |= (
                {f"{key}.{index}": float(item) for index, item in enumerate(gain)}
                if listed
                else {key: float(gain)}
            )
        return values

    @cached_property
    def shape(self) -> Shape:
        kind = self.kind
        memory = np.dtype(fields(" ".join(signal.name for signal in kind.memory) or "unused"))
        return Shape(
            drives=len(kind.drives),
            outputs=len(kind.outputs),
            previews=len(kind.preview_s),
            derived=len(kind.derived),
            level_outputs=len(self.level_outputs),
            observations=len(kind.observation),
            gains=len(self.gain_values),
            memory=memory,
        )

    @cached_property
    def bounds(self) -> Bounds:
        """The residual's bounds that the supervisor enforces, per level."""
        residual = self.config.residual
        return Bounds(
            beta=tuple(residual.beta if level.beta is None else level.beta for level in self.level_settings),
            relative=tuple((level.bound or residual.bound) == "relative" for level in self.level_settings),
        )

    def per_output(self, per_level: ArrayLike) -> Any:
        """Repeat one value per level for each of that level's outputs."""
        return np.repeat(np.asarray(per_level, float), np.diff(self.level_starts))

    def with_bounds(self, bounds: Bounds, hold_s: float | None = None) -> "Rig":
        """The same rig at the bounds and hold that a policy was trained for."""
        changes: Tree = {"residual.hold_s": hold_s or self.config.residual.hold_s}
        for level, beta, relative in zip(self.kind.levels, bounds.beta, bounds.relative, strict=True):
            changes[f"residual.levels.{level.name}"] = {
                "beta": beta,
                "bound": "relative" if relative else "absolute",
            }
        return self.changed(changes)

    @cached_property
    def signature(self) -> Signature:
        return Signature(
            rig=self.kind.name,
            observation=tuple((signal.name, signal.unit) for signal in self.kind.observation),
            levels=tuple((level.name, tuple(s.name for s in level.outputs)) for level in self.kind.levels),
            hold_s=self.config.residual.hold_s,
            gains=self.gain_values,
        )

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that could change how the rig behaves."""
        behaviour = self.config.model_dump(
            mode="json", exclude={"cycle", "recording", "criteria", "live", "reward"}
        )
        return hashlib.sha256(json.dumps(behaviour, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def bundled_policy(self) -> Path | None:
        name = self.config.bundled_policy
        return BUNDLED / "policies" / f"{name}.onnx" if name else None

    def reference(
        self, cycle: str | None = None, column: str | None = None, unit: str | None = None
    ) -> Reference:
        cycle = cycle or self.config.cycle
        if cycle is None:
            raise BadInput(f"{self.origin.path} names no cycle: add --cycle NAME|FILE")
        return self.kind.reference(self, cycle, column, unit)

    def training_reference(self, seed: int, duration_s: float) -> Reference:
        return self.kind.training_reference(self, seed, duration_s)

    def bindings(self, plant: PlantModel | None = None) -> dict[compiler.Function, compiler.Function]:
        kind, starts, count = self.kind, self.level_starts, len(self.kind.levels)
        bound: dict[compiler.Function, compiler.Function] = {
            laws.derive: kind.derive,
            laws.observe: kind.observe,
            laws.base_law: _dispatch([level.law for level in kind.levels]),
            laws.level_start: lambda level: starts[level],
            laws.level_count: lambda: count,
            laws.update: kind.update,
            laws.to_commands: kind.to_commands,
            laws.brake: kind.brake,
        }
        return bound | ({laws.plant_step: plant.step, laws.plant_sense: plant.sense} if plant else {})

    def bind(
        self, function: compiler.Function, world: Record, *rest: Any, plant: PlantModel | None = None
    ) -> Any:
        """`function(world, *rest)` with this rig's laws, as a function of further arguments like `rest`."""
        return compiler.bind(function, world, rest, self.bindings(plant), self.kind.compiled)

    def compile(self, function: compiler.Function, *arguments: Any, plant: PlantModel | None = None) -> Any:
        """`function` with this rig's laws, for arguments like these."""
        return compiler.compile_for(function, arguments, self.bindings(plant), self.kind.compiled)


def load_rig(name: str = "dual-drive", settings: Sequence[str] = ()) -> Rig:
    """A bundled rig or a rig file, with `KEY=VALUE` overrides."""
    config, origin = load_config(name, settings)
    if config.kind.endswith(".py"):
        from hil.rigs.rehearsal import checked_rig

        return checked_rig(config, origin)
    return Rig(config, origin)
