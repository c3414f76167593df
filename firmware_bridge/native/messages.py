"""The messages of hil.dbc, reduced once to shifts and masks so that a tick never calls cantools."""

from binascii import crc_hqx
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from firmware_bridge.can_import import import_can
from firmware_bridge.links.link import Frame

if TYPE_CHECKING:
    from cantools.database.can import Database

DBC = Path(__file__).with_name("hil.dbc")
VERSION = 1
NODES = 16
LENGTH = 8
COUNTER_SHIFT = 44
COUNTER_MASK = 0xF
MAX_COUNTER_JUMP = 7  # a longer way forward is a step back
SUPPLY_PERIOD_S = 0.05
BOOT_PERIOD_S = 0.02


class Field(NamedTuple):
    shift: int
    mask: int
    sign_bit: int  # 0 if unsigned
    scale: float

    @property
    def largest(self) -> float:
        return (self.mask - self.sign_bit) * self.scale


@cache
def database() -> "Database":
    import_can()
    from cantools.database.can import Database

    loaded = Database(sort_signals=None)
    loaded.add_dbc_file(DBC)
    return loaded


def choices(message: str, signal: str) -> dict[str, int]:
    named = database().get_message_by_name(message).get_signal_by_name(signal).choices
    return {str(name): value for value, name in named.items()} if named else {}


def counter_of(data: bytes) -> int:
    return data[5] >> 4


class Message:
    """One message of one node. Values are in the DBC's order, without counter and CRC."""

    def __init__(self, name: str, node: int) -> None:
        definition = database().get_message_by_name(name)
        self.name = name
        self.id = definition.frame_id + node
        self.fields = {
            s.name: Field(s.start, (1 << s.length) - 1, s.is_signed << s.length - 1, s.scale)
            for s in definition.signals
            if s.start < COUNTER_SHIFT
        }
        # Plain tuples unpack faster than named ones.
        self._fields = [(f.shift, f.mask, f.sign_bit, f.scale) for f in self.fields.values()]
        self._crc_of_id = crc_hqx(self.id.to_bytes(2, "little"), 0xFFFF)

    def pack(self, values: Sequence[float], counter: int) -> Frame:
        """A value beyond its field saturates: it never wraps."""
        word = (counter & COUNTER_MASK) << COUNTER_SHIFT
        for value, (shift, mask, sign_bit, scale) in zip(values, self._fields):  # noqa: B905
            raw = round(value / scale)
            if not -sign_bit <= raw <= mask - sign_bit:
                raw = -sign_bit if raw < 0 else mask - sign_bit
            word |= (raw & mask) << shift
        word |= crc_hqx(word.to_bytes(6, "little"), self._crc_of_id) << 48
        return self.id, word.to_bytes(LENGTH, "little")

    def unpack(self, data: bytes) -> list[float] | None:
        """None unless the length and the CRC are right."""
        word = int.from_bytes(data, "little")
        if len(data) != LENGTH or crc_hqx(data[:6], self._crc_of_id) != word >> 48:
            return None
        return [(((word >> shift & mask) ^ sign) - sign) * scale for shift, mask, sign, scale in self._fields]


class Messages:
    """All messages of one node."""

    def __init__(self, node: int) -> None:
        self.command = Message("Command", node)
        self.enable = Message("Enable", node)
        self.state = Message("State", node)
        self.motion = Message("Motion", node)
        self.currents = Message("Currents", node)
        self.supply = Message("Supply", node)
        self.setup = Message("Setup", node)
        self.ratings = Message("Ratings", node)
        self.identity = Message("Identity", node)
        position = self.motion.fields["Position"]
        self.position_span_rad = (position.mask + 1) * position.scale
