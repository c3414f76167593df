"""The `[link]` table of CiA 402 drives, and what it makes hil measure."""

import math
from typing import Annotated, Literal, NamedTuple, TypeAlias

from pydantic import Field

from firmware_bridge.drives import Capabilities, Feedback
from firmware_bridge.protocol import LinkSettings, Positive, Real, Settings, Setup, Whole
from firmware_bridge.vendors.cia402 import profile
from firmware_bridge.vendors.cia402.profile import Entry
from firmware_bridge.vendors.declared import Declared

Node: TypeAlias = Annotated[Whole, Field(ge=1, le=127)]
TYPES = {"i8": "b", "u8": "B", "i16": "h", "u16": "H", "i32": "i", "u32": "I", "f32": "f"}
SCALE_KEYS = ("velocity_per_rev_s",)


class Source(NamedTuple):
    """An object that gives a feedback row: its value × gain + offset."""

    row: Feedback
    entry: Entry
    gain: float
    offset: float = 0.0


class VendorObject(Settings):
    index: Annotated[Whole, Field(ge=0x1000, le=0xFFFF)]
    subindex: Annotated[Whole, Field(ge=0, le=255)] = 0
    type: Literal["i8", "u8", "i16", "u16", "i32", "u32", "f32"]
    gain: Positive
    offset: Real = 0.0


class Cia402Link(LinkSettings):
    host_node: Node = 127


class Cia402Drive(Declared):
    node: Node | None = None
    eds: str | None = None
    mode: Literal["cyclic", "profile"] | None = None
    velocity_per_rev_s: Positive | None = None
    position_per_rev: Positive | None = None
    rated_torque_nm: Positive | None = None
    current_is_rms: bool = False
    without: tuple[Literal["current", "dc_voltage"], ...] = ()
    objects: dict[Literal["dc_voltage", "temperature", "flux"], VendorObject] = Field(default_factory=dict)

    @property
    def rad_s_per_count(self) -> float:
        """The placeholder serves the emulator only: a real drive is refused without the key."""
        return math.tau / (self.velocity_per_rev_s or 4096)

    def fast_sources(self) -> list[Source]:
        """Wanted every tick, besides speed and torque. The current's gain is per ampere of rated current."""
        sources = []
        if "current" not in self.without:
            sources.append(
                Source(Feedback.CURRENT, profile.CURRENT, 1e-3 * (2**0.5 if self.current_is_rms else 1))
            )
        if self.position_per_rev:
            sources.append(Source(Feedback.POSITION, profile.POSITION, math.tau / self.position_per_rev))
        return sources

    def slow_sources(self) -> list[Source]:
        sources = [
            Source(Feedback[role.upper()], Entry(o.index, o.subindex, TYPES[o.type], role), o.gain, o.offset)
            for role, o in self.objects.items()
        ]
        if "dc_voltage" not in (*self.without, *self.objects):
            sources.insert(0, Source(Feedback.DC_VOLTAGE, profile.DC_VOLTAGE, 1e-3))
        return sources


Cia402Setup: TypeAlias = Setup[Cia402Link, Cia402Drive]


def nodes(setup: Cia402Setup) -> list[int]:
    return [drive.node or at + 1 for at, drive in enumerate(setup.drives)]


def capabilities(setup: Cia402Setup) -> Capabilities:
    rows = [
        frozenset(s.row for s in (*drive.fast_sources(), *drive.slow_sources())) for drive in setup.drives
    ]
    return Capabilities(False, frozenset.intersection(*rows) | {Feedback.SPEED, Feedback.TORQUE})
