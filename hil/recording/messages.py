"""Ticks and events as MCAP message records.

A tick is a protobuf message of doubles. Its fields are numbered from 16, where every tag takes two
bytes, so a chunk of ticks is a strided array that numpy writes and reads without a loop.
"""

import json
import math
import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from mcap.opcode import Opcode
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Json = dict[str, Any]

FORMAT_VERSION = 1
METADATA_NAME = "hil"
TICKS, EVENTS = 1, 2  # Channel and schema ids.
COLUMNS_MAX = 2032
_FIRST_FIELD = 16
_FIELD_BYTES = 10
_PREFIX = np.dtype(
    [
        ("opcode", "u1"),
        ("length", "<u8"),
        ("channel", "<u2"),
        ("sequence", "<u4"),
        ("log_time", "<u8"),
        ("publish_time", "<u8"),
    ]
)
RECORD_HEAD = struct.Struct("<BQ")
EVENT_SCHEMA = {
    "type": "object",
    "properties": {
        **{key: {"type": "string"} for key in ("kind", "cause", "signal", "reaction")},
        **{key: {"type": "number"} for key in ("tick", "time_s", "value", "limit")},
    },
}


class TickCodec:
    def __init__(self, width: int) -> None:
        if not 2 <= width <= COLUMNS_MAX:
            raise ValueError(f"a run log has 2 to {COLUMNS_MAX} columns, not {width}")
        self.width = width
        self.record_bytes = _PREFIX.itemsize + _FIELD_BYTES * width
        prefix = np.array((Opcode.MESSAGE, self.record_bytes - RECORD_HEAD.size, TICKS, 0, 0, 0), _PREFIX)
        tags = ((_FIRST_FIELD + column) << 3 | 1 for column in range(width))
        fields = b"".join(bytes([tag & 0x7F | 0x80, tag >> 7]) + bytes(8) for tag in tags)
        self._blank = prefix.tobytes() + fields

    def encode(self, rows: Floats, log_time_ns: NDArray[np.uint64]) -> bytearray:
        records = bytearray(self._blank) * len(rows)
        prefix: NDArray[Any] = np.ndarray(len(rows), _PREFIX, records, strides=(self.record_bytes,))
        prefix["sequence"] = np.nan_to_num(rows[:, 0] % 2**32)
        prefix["log_time"] = prefix["publish_time"] = log_time_ns
        self.view(records)[:] = rows
        return records

    def view(self, records: bytes | bytearray) -> Floats:
        """The values inside these records, without a copy."""
        count, rest = divmod(len(records), self.record_bytes)
        if rest or records[:11] != self._blank[:11]:
            raise ValueError("the chunk does not hold ticks alone")
        strides = (self.record_bytes, _FIELD_BYTES)
        return np.ndarray((count, self.width), "<f8", records, _PREFIX.itemsize + 2, strides)


def identifiers(names: list[str], longest: int = 200) -> list[str]:
    """Distinct names of ASCII letters, digits and underscores, as protobuf and MATLAB need them."""
    taken: dict[str, None] = {}
    for name in names:
        plain = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_")
        candidate = plain = (plain if plain[:1].isalpha() else f"x{plain}")[:longest]
        number = 1
        while candidate in taken:
            number += 1
            candidate = f"{plain[: longest - 5]}_{number}"
        taken[candidate] = None
    return list(taken)


def tick_schema(names: list[str]) -> bytes:
    """A protobuf FileDescriptorSet that defines `hil.Tick`."""
    from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

    files = FileDescriptorSet()
    message = files.file.add(name="hil/tick.proto", package="hil", syntax="proto2").message_type.add(
        name="Tick"
    )
    for number, name in enumerate(identifiers(names), _FIRST_FIELD):
        message.field.add(
            name=name,
            number=number,
            type=FieldDescriptorProto.TYPE_DOUBLE,
            label=FieldDescriptorProto.LABEL_OPTIONAL,
        )
    return files.SerializeToString()


def to_json(value: object) -> str:
    return json.dumps(json_safe(value), default=str, separators=(",", ":"))


def json_safe(value: object) -> Any:
    """JSON has no NaN or infinity, so these become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, dict):
        return {str(key): json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def encode_event(event: Json, log_time_ns: int) -> bytes:
    body = struct.pack("<HIQQ", EVENTS, 0, log_time_ns, log_time_ns) + to_json(event).encode()
    return RECORD_HEAD.pack(Opcode.MESSAGE, len(body)) + body


def decode_events(records: bytes) -> Iterator[Json]:
    offset = 0
    while offset < len(records):
        end = offset + RECORD_HEAD.size + RECORD_HEAD.unpack_from(records, offset)[1]
        yield json.loads(records[offset + _PREFIX.itemsize : end])
        offset = end
