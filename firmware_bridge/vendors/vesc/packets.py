"""The VESC packets that hil sends and reads. Everything is big-endian."""

import struct
from functools import lru_cache

from firmware_bridge.links.link import Frame

PAYLOAD_MAX = 512
EMULATOR_NAME = b"hil emulator"
CURRENT_FIELD_MAX_A = (2**31 - 1) / 1000
# A reading below this counts as a released motor, and leaves room for sensor noise.
RELEASED_A = 0.5


FW_VERSION, GET_VALUES, SET_CURRENT, GET_MCCONF, GET_APPCONF = 0, 4, 6, 14, 17
ALIVE, FORWARD_CAN, GET_VALUES_SELECTIVE, GET_MCCONF_TEMP = 30, 34, 50, 91

# In the order of their mask bits: name, struct code, counts per unit.
VALUES = (
    ("fet_c", "h", 10),
    ("motor_c", "h", 10),
    ("motor_a", "i", 100),
    ("input_a", "i", 100),
    ("d_a", "i", 100),
    ("q_a", "i", 100),
    ("duty", "h", 1000),
    ("erpm", "i", 1),
    ("input_v", "h", 10),
    ("drawn_ah", "i", 10_000),
    ("returned_ah", "i", 10_000),
    ("drawn_wh", "i", 10_000),
    ("returned_wh", "i", 10_000),
    ("tachometer", "i", 1),
    ("tachometer_absolute", "i", 1),
    ("fault", "B", 1),
    ("position_deg", "i", 1_000_000),
    ("unit", "B", 1),
    ("fet_sensors", "6x", 0),
    ("d_v", "i", 1000),
    ("q_v", "i", 1000),
    ("status", "B", 1),
)
ALL_VALUES = (1 << len(VALUES)) - 1
_SINCE_3_33 = (1 << 16) - 1
TIMED_OUT, KILL_SWITCH = 1, 2  # bits of "status"

# The leading fields of the configuration replies, after the packet number.
APP_CONFIG = struct.Struct(">4xBIf")  # unit, time-out in ms, brake current after it
MOTOR_CONFIG = struct.Struct(">8xff")  # largest and most negative motor current
LIVE_LIMITS = struct.Struct(
    ">ffff"
)  # scale of the negative and positive current limit, lowest and highest ERPM


def mask_of(*names: str) -> int:
    return sum(1 << bit for bit, (name, _, _) in enumerate(VALUES) if name in names)


def reply_id(packet: int, unit: int) -> int:
    """Several VESCs can answer on one port, so the id of a frame of values names the sender too."""
    return (unit + 1) << 8 | packet


def addressed(forwarded_id: int | None, packet: int, data: bytes = b"") -> Frame:
    """For the VESC on the port, or for one behind it on CAN."""
    return (packet, data) if forwarded_id is None else (FORWARD_CAN, bytes((forwarded_id, packet)) + data)


def milliamperes(current_a: float) -> bytes:
    return round(current_a * 1000).to_bytes(4, signed=True)


@lru_cache(maxsize=64)
def offset_of(name: str, mask: int) -> int | None:
    """Where a field lies among the fields of `mask`."""
    bit = mask_of(name)
    before = "".join(code for at, (_, code, _) in enumerate(VALUES) if (mask & bit - 1) >> at & 1)
    return struct.calcsize(f">{before}") if mask & bit else None


@lru_cache(maxsize=64)
def _layout(mask: int, size: int) -> tuple[struct.Struct, tuple[tuple[str, int], ...]] | None:
    """The fields of `mask` that fit in `size` bytes: older firmware leaves out the newer ones."""
    codes, fields = ">", []
    for bit, (name, code, counts) in enumerate(VALUES):
        if mask >> bit & 1:
            if struct.calcsize(codes + code) > size:
                if _SINCE_3_33 >> bit & 1:
                    return None
                break
            codes += code
            if counts:
                fields.append((name, counts))
    return struct.Struct(codes), tuple(fields)


def fields_in(packet: int, data: bytes) -> tuple[int, int]:
    """The mask of a full or a selective reply, and where its fields start."""
    return (ALL_VALUES, 0) if packet == GET_VALUES else (int.from_bytes(data[:4]), 4)


def unpack_values(packet: int, data: bytes) -> dict[str, float] | None:
    """None if the reply is cut short."""
    mask, start = fields_in(packet, data)
    layout = _layout(mask, len(data) - start)
    if layout is None:
        return None
    record, fields = layout
    raws = record.unpack_from(data, start)
    return {name: raw / counts for (name, counts), raw in zip(fields, raws, strict=True)}


def pack_values(mask: int, values: dict[str, float]) -> bytes:
    """The fields of `mask`, each 0 unless given, and saturated to its type."""
    layout = _layout(mask, PAYLOAD_MAX)
    assert layout is not None
    record, fields = layout
    bounds = {"h": (-(2**15), 2**15 - 1), "i": (-(2**31), 2**31 - 1), "B": (0, 255)}
    codes = record.format[1:].replace("6x", "")
    return record.pack(
        *(
            max(bounds[code][0], min(bounds[code][1], round(values.get(name, 0) * counts)))
            for (name, counts), code in zip(fields, codes, strict=True)
        )
    )
