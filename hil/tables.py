"""Tables of settings from TOML files and `--set`: read, merged, and checked with each mistake traced to its file."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, RootModel, ValidationError

import configs
from hil.errors import BadInput
from safety.limits import Range

BUNDLED = Path(configs.__file__).parent
FILE_BYTES_MAX = 1 << 20
EXTENDS_MAX = 8
NESTING_MAX = 16

Tree = dict[str, Any]
T = TypeVar("T", bound=BaseModel)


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
