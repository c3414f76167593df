"""What a protocol gives the registry: its settings, its host side and its emulated device side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Generic, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool

from firmware_bridge.clock import Clock
from firmware_bridge.drives import Capabilities, Plant
from firmware_bridge.links.link import Link

if TYPE_CHECKING:
    from firmware_bridge.device import Device, Nameplate
    from firmware_bridge.host import WireDrives


def _not_true_or_false(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("give a number, not true or false")
    return value


# A number may be quoted, and a whole one written as 3.0.
Real = Annotated[float, BeforeValidator(_not_true_or_false)]
Whole = Annotated[int, BeforeValidator(_not_true_or_false)]
Positive = Annotated[Real, Field(gt=0)]
Bitrate = Annotated[Whole, Field(ge=10_000, le=1_000_000)]
Baud = Annotated[Whole, Field(ge=1200, le=100_000_000)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class DriveSettings(Settings):
    """A `[link.drives.NAME]` table."""

    sign: Literal[1, -1] = 1  # -1 where the drive's forward is the rig's reverse


class LinkSettings(Settings):
    """The `[link]` table, without `protocol` and `drives`."""

    bitrate: Bitrate = 500_000
    baud: Baud = 115_200
    emulator_only: StrictBool = False  # `hil init` sets it, until someone has checked the example's limits


L = TypeVar("L", bound=LinkSettings)
D = TypeVar("D", bound=DriveSettings)


@dataclass(frozen=True)
class Setup(Generic[L, D]):
    """A validated `[link]` table."""

    link: L
    names: tuple[str, ...]
    drives: tuple[D, ...]  # in the order of `names`
    folder: Path  # relative paths start here


@dataclass(frozen=True)
class Protocol(Generic[L, D]):
    summary: str
    link_settings: type[L]
    drive_settings: type[D]
    capabilities: Callable[[Setup[L, D]], Capabilities]  # also checks the setup as a whole: `SetupError`
    host: Callable[[Link, Setup[L, D], Clock], "WireDrives"]  # transmits nothing
    device: Callable[[Link, Setup[L, D], Plant, Sequence["Nameplate"]], "Device"]
    template: Callable[
        [Sequence[str]], str
    ]  # commented TOML from `[link]` on, valid as it is, for these drives
    serial_framing: str = "slcan"  # on a target that is a bare path
    over_can: bool = True
