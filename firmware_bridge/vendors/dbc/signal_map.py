"""The signal map: a TOML file that says what each signal of a DBC means to hil."""

import tomllib
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar

import cantools
from cantools.database.can import Database
from cantools.database.errors import UnsupportedDatabaseFormatError
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    ValidationError,
    model_validator,
)

from firmware_bridge.errors import SetupError
from firmware_bridge.protocol import Positive, Real, Settings
from firmware_bridge.vendors.declared import read_text

BUNDLED = Path(str(files("configs"))) / "drives"

T = TypeVar("T")


def _nested(table: Any) -> Any:
    """TOML reads `Message.Signal = 1` as nested tables, but not when the key is quoted."""
    if not isinstance(table, dict):
        return table
    nested: dict[str, Any] = {}
    for key, value in table.items():
        message, dot, signal = key.partition(".")
        if not dot and not isinstance(value, dict):
            raise ValueError(f"write {key} as Message.Signal")
        nested[message] = nested.get(message, {}) | ({signal: value} if dot else value)
    return nested


Value: TypeAlias = float | str  # physical, or a name from the DBC's value table
OneOrMore: TypeAlias = Annotated[
    list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value]), Field(min_length=1)
]
BySignal: TypeAlias = Annotated[dict[str, dict[str, T]], BeforeValidator(_nested)]


class Quantity(Settings):
    """SI value = the DBC's physical value × gain + offset. Without a gain, the unit decides."""

    signal: str
    unit: str | None = None
    gain: Real | None = None
    offset: Real = 0.0

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"signal": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_scale(self) -> Self:
        if self.gain == 0 or (self.gain is not None and self.unit is not None):
            raise ValueError("give either a unit or a gain other than 0")
        return self


class Commands(Settings):
    torque: Quantity
    flux: Quantity | None = None


class Measurements(Settings):
    speed: Quantity
    position: Quantity | None = None
    torque: Quantity | None = None
    current: Quantity | None = None
    current_d: Quantity | None = None
    current_q: Quantity | None = None
    flux: Quantity | None = None
    dc_voltage: Quantity | None = None
    temperature: OneOrMore[Quantity] | None = None  # the hottest counts


class Status(Settings):
    state: str
    enabled: OneOrMore[Value]
    disabled: OneOrMore[Value]
    ready: BySignal[OneOrMore[Value]] = Field(default_factory=dict)
    faults: OneOrMore[str]  # joined into one code, the first in the lowest bits
    timeout_fault: NonNegativeInt = 0
    fault_bits: dict[NonNegativeInt, str] = Field(default_factory=dict)


class Sends(Settings):
    always: BySignal[Value] = Field(default_factory=dict)
    disabled: BySignal[Value]
    enabling: BySignal[Value] | None = None
    running: BySignal[Value] = Field(default_factory=dict)
    clear: BySignal[Value] = Field(default_factory=dict)


class Checksum(Settings):
    signal: str
    algorithm: str


class MessageRules(Settings):
    period_s: Positive | None = None
    max_age_s: Positive | None = None
    poll: bool = False
    counter: str | None = None
    checksum: Checksum | None = None


class SignalMap(Settings):
    version: Literal[1]
    polls_feed_timeout: bool = False
    command: Commands
    feedback: Measurements
    status: Status
    send: Sends
    messages: dict[str, MessageRules] = Field(default_factory=dict)


def read_map(path: Path, key: str = "link.map") -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, key))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SetupError(f"{key}: {path} is not valid TOML: {error}.") from None


def validate_map(table: dict[str, Any]) -> SignalMap:
    try:
        return SignalMap.model_validate(table)
    except ValidationError as error:
        plain = {"extra_forbidden": "unknown key", "missing": "missing"}
        problems = [
            f"{'.'.join(map(str, p['loc']))}: {plain.get(p['type'], p['msg'].removeprefix('Value error, '))}"
            for p in error.errors()[:5]
        ]
        raise SetupError("; ".join(problems) + ".") from None


def read_dbc(path: Path) -> Database:
    try:
        return _parse(read_text(path, "link.dbc"))
    except UnsupportedDatabaseFormatError as error:
        raise SetupError(f"link.dbc: {path} is not a DBC file: {str(error.e_dbc)[:200]}") from None


@lru_cache(maxsize=4)
def _parse(text: str) -> Database:
    # Not strict: vendors' files often have overlapping signals in messages that we never use.
    database = cantools.database.load_string(text, "dbc", strict=False)
    assert isinstance(database, Database)
    return database
