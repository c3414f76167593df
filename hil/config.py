"""Rig files: TOML, optionally on top of another rig, with `--set` overrides, validated before anything starts."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, RootModel, ValidationError

import configs
from hil.errors import BadInput
from hil.recording.settings import Criteria, RecordingSettings
from safety.limits import Limits, NonNegative, Number, Positive, Range, Table

BUNDLED = Path(configs.__file__).parent
FILE_BYTES_MAX = 1 << 20
EXTENDS_MAX = 8
NESTING_MAX = 16
DELAY_TICKS_MAX = 16

Beta = Annotated[Number, Field(ge=0, le=1)]
Bound = Literal["relative", "absolute"]
Tree = dict[str, Any]
T = TypeVar("T", bound=BaseModel)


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


class Config(Table):
    format: Literal[1]
    name: Annotated[str, Field(pattern=r"^\w[\w .+-]{0,63}$")]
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


@dataclass(frozen=True)
class Origin:
    """Where a configuration came from, to name in errors. `sources` maps each dotted key to its file."""

    path: Path
    sources: Mapping[str, str]

    @property
    def bundled(self) -> bool:
        return self.path.is_relative_to(BUNDLED)

    @property
    def names_cycle(self) -> bool:
        """A user's rig must choose its trace itself, not inherit a bundled rig's."""
        return self.bundled or not Path(self.sources.get("cycle", BUNDLED)).is_relative_to(BUNDLED)

    def error(self, key: str, problem: str) -> BadInput:
        related = [at for known, at in self.sources.items() if f"{known}.".startswith(f"{key}.")]
        where = "--set" if "--set" in related else related[-1] if related else self.path
        return BadInput(f"{where}: {key}: {problem}")


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def nest(flat: Mapping[str, Any]) -> Tree:
    tree: Tree = {}
    for key, value in flat.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        tree = merge(tree, value)
    return tree


def merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> Tree:
    merged = dict(under)
    for key, value in over.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def _depth(value: Any) -> int:
    level, depth = [value], 0
    while level and depth <= NESTING_MAX:
        groups = [
            item.values() if isinstance(item, dict) else item
            for item in level
            if isinstance(item, dict | list)
        ]
        level, depth = [item for group in groups for item in group], depth + 1
    return depth


def parse_toml(text: str, where: object) -> Tree:
    try:
        tree = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{where}: not valid TOML: {error}") from None
    except RecursionError:
        tree = None
    if tree is None or _depth(tree) > NESTING_MAX:
        raise BadInput(f"{where}: nested more than {NESTING_MAX} deep")
    return tree


def read_toml(path: Path) -> Tree:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(FILE_BYTES_MAX + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path}: not UTF-8 text; save it with the encoding UTF-8") from None
    if len(text) > FILE_BYTES_MAX:
        raise BadInput(f"{path}: larger than {FILE_BYTES_MAX >> 20} MiB")
    return parse_toml(text, path)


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


def parse_setting(setting: str) -> tuple[str, Any]:
    """`KEY=VALUE`, where a value that is not TOML is taken as text."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not equals or not key or key.count(".") > NESTING_MAX:
        raise BadInput(f"{setting!r}: write KEY=VALUE, such as residual.beta=0.1")
    try:
        return key, parse_toml(f"value = {text}", key)["value"]
    except BadInput:
        return key, text


def validate(table: type[T], tree: Any, origin: Origin, prefix: str = "") -> T:
    """Check a table, naming the file and the key of every mistake."""
    try:
        return table.model_validate(tree)
    except ValidationError as failure:
        lines = []
        for error in failure.errors()[:10]:
            key = prefix + ".".join(str(part) for part in error["loc"] if isinstance(part, str))
            problem = error["msg"].removeprefix("Value error, ").replace("Field required", "missing")
            if error["type"] == "extra_forbidden":
                known = [
                    other for other in origin.sources if other != key and not other.startswith(f"{key}.")
                ]
                close = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.8)
                problem = "unknown key" + (f"; did you mean {close[0]}?" if close else "")
            elif not isinstance(error["input"], dict):
                problem += f", not {error['input']!r:.60}"
            lines.append(str(origin.error(key.rstrip("."), problem)))
        raise BadInput("\n".join(lines)) from None


def ranges_of(tree: Tree, origin: Origin, prefix: str) -> dict[str, tuple[float, float]]:
    """A table of `[low, high]` pairs, by dotted key."""
    return validate(RootModel[dict[str, Range]], dict(flatten(tree)), origin, prefix).root


def load_config(rig: str, settings: Sequence[str] = ()) -> tuple[Config, Origin]:
    path = _find(rig, Path.cwd())
    tree: Tree = {}
    plates: Tree = {}
    sources: dict[str, str] = {}
    for where, layer in [*_layers(path), ("--set", nest(dict(map(parse_setting, settings))))]:
        keys = dict(flatten(layer))
        sources = {key: at for key, at in sources.items() if key not in keys} | dict.fromkeys(keys, where)
        if any("nameplate" in key for key in keys):
            from hil.rigs.nameplate import with_circuits

            layer = with_circuits(layer, plates, Origin(path, sources))
        tree = merge(tree, layer)
    origin = Origin(path, sources)
    return validate(Config, tree, origin), origin
