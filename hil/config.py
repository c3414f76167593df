"""Rig files: TOML, optionally on top of another rig, with `--set` overrides, validated before anything starts."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, WrapValidator

from hil.errors import BadInput
from hil.recording.settings import Criteria, RecordingSettings
from hil.tables import (
    BUNDLED,
    EXTENDS_MAX,
    Origin,
    Tree,
    flatten,
    merge,
    nest,
    parse_setting,
    read_toml,
    validate,
)
from safety.limits import Limits, NonNegative, Number, Positive, Range, Table

DELAY_TICKS_MAX = 16

Beta = Annotated[Number, Field(ge=0, le=1)]
Bound = Literal["relative", "absolute"]


class LevelSettings(Table):
    beta: Beta | None = None
    bound: Bound | None = None
    feedforward_max: NonNegative = 0.0  # in the unit of the level's outputs


class ResidualSettings(Table):
    beta: Beta
    bound: Bound
    hold_s: Positive
    blend_s: Positive
    levels: dict[str, LevelSettings] = Field(default_factory=dict)


class PlantSettings(Table):
    """The simulator's truth, which the controller never sees."""

    fidelity: str = "detailed"
    delay_ticks: Annotated[int, Field(ge=0, le=DELAY_TICKS_MAX, strict=True)] = 0
    noise_share: Annotated[Number, Field(ge=0, le=1)] = 0.0
    model: Tree = Field(default_factory=dict)


class Envelope(Table):
    """Where an output is meant to operate, in the unit that the table's name carries."""

    range: Range
    rate_per_s: Positive
    lead_in_per_s: Positive
    settling_band: Positive | None = None  # for `hil evaluate`; by default 2 % of each move


class RewardSettings(Table):
    """Each term is divided by its scale, so that the weights compare."""

    error_scale: Positive
    loss_scale_w: Positive
    tracking: NonNegative = 1.0
    energy: NonNegative = 0.0
    smoothness: NonNegative = 0.0
    interventions: NonNegative = 0.0


def _explain_name(name: object, check: Callable[[object], str]) -> str:
    try:
        return check(name)
    except ValidationError:
        raise ValueError("use a letter or digit, then up to 63 of those, spaces and _ . + -") from None


class Config(Table):
    format: Literal[1]
    name: Annotated[str, Field(pattern=r"^\w[\w .+-]{0,63}$"), WrapValidator(_explain_name)]
    kind: str
    rate_hz: Annotated[Number, Field(ge=1, le=20_000)]
    cycle: str | None = None
    bundled_policy: str | None = None
    model: Tree
    gains: Tree
    residual: ResidualSettings
    envelope: dict[str, Envelope]
    limits: Limits
    reward: RewardSettings
    plant: PlantSettings = Field(default_factory=PlantSettings)
    randomise: Tree = Field(default_factory=dict)
    live: Tree = Field(default_factory=dict)
    link: Tree = Field(default_factory=dict)
    recording: RecordingSettings = Field(default_factory=RecordingSettings)
    criteria: Criteria = Field(default_factory=Criteria)


def bundled_rigs() -> list[str]:
    return sorted(path.stem for path in (BUNDLED / "rigs").glob("*.toml"))


def _find(name: str, folder: Path) -> Path:
    if name.lower() in bundled_rigs():
        return BUNDLED / "rigs" / f"{name.lower()}.toml"
    path = (folder / Path(name).expanduser()).resolve()
    if not path.exists():
        raise BadInput(f"no rig {name!r}: give a rig file, or one of {', '.join(bundled_rigs())}")
    return path


def _layers(path: Path, depth: int = 0) -> list[tuple[str, Tree]]:
    if depth > EXTENDS_MAX:
        raise BadInput(f"{path}: extends: goes round in a circle, or more than {EXTENDS_MAX} files deep")
    tree = read_toml(path)
    if "format" not in tree:
        raise BadInput(f"{path}: format: missing; begin the file with the line `format = 1`")
    # Files that a layer names are relative to that layer.
    for key in ("kind", "cycle"):
        if isinstance(tree.get(key), str) and (path.parent / tree[key]).is_file():
            tree[key] = str(path.parent / tree[key])
    tree.setdefault("name", re.sub(r"^\W|[^\w .+-]", "_", path.stem)[:64])
    parent = tree.pop("extends", None)
    under = [] if parent is None else _layers(_find(str(parent), path.parent), depth + 1)
    return [*under, (str(path), tree)]


def _anchored(link: Any, folder: Path) -> Any:
    """With the full path of each file that it names, such as a DBC file."""
    if isinstance(link, dict):
        return {key: _anchored(value, folder) for key, value in link.items()}
    return str(folder / link) if isinstance(link, str) and os.path.isfile(folder / link) else link


def rig_files(path: Path) -> list[Path]:
    """A rig file and all that it extends."""
    return [Path(where) for where, _ in _layers(path)]


def load_config(rig: str, settings: Sequence[str] = ()) -> tuple[Config, Origin]:
    path = _find(rig, Path.cwd())
    tree: Tree = {}
    plates: Tree = {}
    sources: dict[str, str] = {}
    for where, layer in [*_layers(path), ("--set", nest(dict(map(parse_setting, settings))))]:
        # The drives look for their files beside the topmost rig file.
        if where != "--set" and "link" in layer and (folder := Path(where).parent) != path.parent:
            layer["link"] = _anchored(layer["link"], folder)
        keys = dict(flatten(layer))
        sources = {key: at for key, at in sources.items() if key not in keys} | dict.fromkeys(keys, where)
        if any("nameplate" in key for key in keys):
            from hil.rigs.nameplate import with_circuits

            layer = with_circuits(layer, plates, Origin(path, sources))
        tree = merge(tree, layer)
    origin = Origin(path, sources)
    return validate(Config, tree, origin), origin
