"""DBC signals reduced to shifts and masks, so that a tick never calls cantools."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import xor
from typing import Literal, Self

from cantools.database.can import Signal

_FLOATS = {16: struct.Struct("<e"), 32: struct.Struct("<f"), 64: struct.Struct("<d")}
_FLOAT_MAX = {16: 65504.0, 32: 3.4e38, 64: 1.7e308}


@dataclass(frozen=True, slots=True)
class Field:
    """One signal of a frame. Its value is `raw * scale + offset`."""

    name: str
    order: Literal["little", "big"]
    size: int  # of the frame, in bytes
    shift: int  # of the lowest bit, in the frame read as one integer in `order`
    mask: int
    sign_bit: int  # 0 if unsigned
    ieee: struct.Struct | None
    scale: float
    offset: float
    raw_min: float
    raw_max: float

    @classmethod
    def of(cls, signal: Signal, size: int, gain: float = 1.0, offset: float = 0.0) -> Self:
        """`gain` and `offset` turn the DBC's physical value into the field's value."""
        bits, little = signal.length, signal.byte_order == "little_endian"
        # A big-endian signal names its highest bit, counted from the lowest bit of each byte.
        shift = signal.start if little else 8 * (size - 1 - signal.start // 8) + signal.start % 8 - bits + 1
        sign_bit = 1 << bits - 1 if signal.is_signed and not signal.is_float else 0
        low: float = -_FLOAT_MAX[bits] if signal.is_float else -sign_bit
        high: float = -low if signal.is_float else (1 << bits) - 1 - sign_bit
        if signal.minimum is not None and signal.maximum is not None and signal.minimum < signal.maximum:
            first, last = sorted((x - signal.offset) / signal.scale for x in (signal.minimum, signal.maximum))
            if not signal.is_float:
                first, last = math.ceil(first - 1e-6), math.floor(last + 1e-6)
            low, high = max(low, first), min(high, last)
        return cls(
            name=signal.name,
            order="little" if little else "big",
            size=size,
            shift=shift,
            mask=(1 << bits) - 1,
            sign_bit=sign_bit,
            ieee=_FLOATS[bits] if signal.is_float else None,
            scale=signal.scale * gain,
            offset=signal.offset * gain + offset,
            raw_min=low,
            raw_max=high,
        )

    @property
    def range(self) -> tuple[float, float]:
        low, high = sorted(raw * self.scale + self.offset for raw in (self.raw_min, self.raw_max))
        return low, high

    @property
    def largest(self) -> float:
        """The greatest size that its bits can hold, whatever range the DBC states."""
        ends = (-math.inf, math.inf) if self.ieee else (-self.sign_bit, self.mask - self.sign_bit)
        low, high = sorted(raw * self.scale + self.offset for raw in ends)
        return high if high > 0 else -low

    def bits(self, data: bytes) -> int:
        return int.from_bytes(data, self.order) >> self.shift & self.mask

    def decode(self, data: bytes) -> float:
        bits = int.from_bytes(data, self.order) >> self.shift & self.mask
        raw: float
        if self.ieee:
            (raw,) = self.ieee.unpack(bits.to_bytes(self.ieee.size, "little"))
        else:
            raw = (bits ^ self.sign_bit) - self.sign_bit
        return raw * self.scale + self.offset

    def place(self, bits: int) -> int:
        """`bits` at this field's place in a frame read as a little-endian integer, to be ORed with others."""
        word = (bits & self.mask) << self.shift
        return word if self.order == "little" else int.from_bytes(word.to_bytes(self.size, "big"), "little")

    def encode(self, value: float) -> int:
        """As `place`, for a finite value. One that does not fit saturates: wrapping would reverse it."""
        raw = (value - self.offset) / self.scale
        raw = self.raw_min if raw < self.raw_min else self.raw_max if raw > self.raw_max else raw
        return self.place(int.from_bytes(self.ieee.pack(raw), "little") if self.ieee else round(raw))


def _crc8(polynomial: int, start: int, final_xor: int) -> Callable[[bytes], int]:
    table = list(range(256))
    for _ in range(8):
        table = [(crc << 1 ^ (polynomial if crc & 0x80 else 0)) & 0xFF for crc in table]

    def checksum(data: bytes) -> int:
        crc = start
        for byte in data:
            crc = table[crc ^ byte]
        return crc ^ final_xor

    return checksum


CHECKSUMS: dict[str, Callable[[bytes], int]] = {
    "xor8": lambda data: reduce(xor, data, 0),
    "sum8": lambda data: sum(data) & 0xFF,
    "crc8-smbus": _crc8(0x07, 0x00, 0x00),
    "crc8-sae-j1850": _crc8(0x1D, 0xFF, 0xFF),
    "crc8-autosar": _crc8(0x2F, 0xFF, 0xFF),
}
