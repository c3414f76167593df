"""Writes one MCAP file a whole chunk at a time, so that it can be read wherever it is cut off.

The `mcap` package lays out the records. Its own writer is not used, because it takes one message at a
time and cannot go on after a failed write.
"""

import contextlib
import datetime
import os
import struct
import time
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import zstandard
from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC
from numpy.typing import NDArray

from hil import __version__
from hil.recording import messages
from hil.recording.messages import EVENTS, RECORD_HEAD, TICKS, Floats, Json

_CHUNK_BYTES = 1_000_000
_CHUNK_EVENTS = 1000


class SegmentWriter:
    """Any method may raise OSError. The file then ends with the last chunk that was written whole."""

    def __init__(self, path: Path, header: Json) -> None:
        names = [column["name"] for column in header["columns"]]
        self._codec = messages.TickCodec(len(names))
        self.chunk_ticks = max(1, _CHUNK_BYTES // self._codec.record_bytes)
        self._start_ns = start_ns(header)
        self._compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self._schemas = [
            records.Schema(id=TICKS, name="hil.Tick", encoding="protobuf", data=messages.tick_schema(names)),
            records.Schema(
                id=EVENTS,
                name="hil.Event",
                encoding="jsonschema",
                data=messages.to_json(messages.EVENT_SCHEMA).encode(),
            ),
        ]
        units = dict(
            zip(messages.identifiers(names), (c.get("unit") or "" for c in header["columns"]), strict=True)
        )
        self._channels = [
            records.Channel(
                id=TICKS, topic="ticks", message_encoding="protobuf", metadata=units, schema_id=TICKS
            ),
            records.Channel(
                id=EVENTS, topic="events", message_encoding="json", metadata={}, schema_id=EVENTS
            ),
        ]
        self._chunk_index, self._chunk_count = bytearray(), 0
        self._time_span: tuple[int, ...] = ()
        self._counts: Counter[int] = Counter()

        opening = MCAP0_MAGIC + _packed([records.Header(profile="", library=f"hil {__version__}")])
        described = {"format_version": str(messages.FORMAT_VERSION), "header": messages.to_json(header)}
        metadata = _packed([records.Metadata(name=messages.METADATA_NAME, metadata=described)])
        self._metadata = records.MetadataIndex(
            offset=len(opening), length=len(metadata), name=messages.METADATA_NAME
        )
        self.size = 0
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            self._append(opening + metadata + _packed([*self._schemas, *self._channels]))
        except OSError:
            os.close(self._file)
            path.unlink()
            raise

    def write_ticks(self, rows: Floats) -> None:
        for start in range(0, len(rows), self.chunk_ticks):
            part = rows[start : start + self.chunk_ticks]
            times = self._log_times(part[:, 1])
            offsets = np.arange(len(part), dtype=np.uint64) * np.uint64(self._codec.record_bytes)
            self._write_chunk(TICKS, self._codec.encode(part, times), times, offsets)

    def write_events(self, events: list[Json]) -> None:
        """Writes the events and removes them from the list, so that what is left can be tried again."""
        while events:
            part = events[:_CHUNK_EVENTS]
            times = self._log_times(np.array([event.get("time_s") or 0 for event in part], np.float64))
            encoded = [messages.encode_event(event, int(ns)) for event, ns in zip(part, times, strict=True)]
            offsets = np.cumsum([0, *map(len, encoded[:-1])], dtype=np.uint64)
            self._write_chunk(EVENTS, b"".join(encoded), times, offsets)
            del events[:_CHUNK_EVENTS]

    def sync(self) -> None:
        os.fsync(self._file)

    def finish(self) -> None:
        """Adds the index that other readers look for, and closes the file even if that fails."""
        try:
            self._append(self._summary())
            self.sync()
        finally:
            os.close(self._file)

    def _log_times(self, time_s: Floats) -> NDArray[np.uint64]:
        since_start = np.rint(np.clip(np.nan_to_num(time_s), 0, 1e9) * 1e9)
        return since_start.astype(np.uint64) + np.uint64(self._start_ns)

    def _write_chunk(
        self, channel: int, data: bytes | bytearray, times: NDArray[np.uint64], offsets: NDArray[np.uint64]
    ) -> None:
        first, last = int(times.min()), int(times.max())
        compressed = self._compressor.compress(data)
        chunk = _packed(
            [
                records.Chunk(
                    compression="zstd",
                    data=compressed,
                    message_start_time=first,
                    message_end_time=last,
                    uncompressed_crc=zlib.crc32(data),
                    uncompressed_size=len(data),
                )
            ]
        )
        entries = np.column_stack([times, offsets]).astype("<u8").tobytes()
        index = struct.pack("<BQHI", Opcode.MESSAGE_INDEX, 6 + len(entries), channel, len(entries)) + entries
        start = self.size
        self._append(chunk + index)
        self._counts[channel] += len(times)
        entry = records.ChunkIndex(
            chunk_length=len(chunk),
            chunk_start_offset=start,
            compression="zstd",
            compressed_size=len(compressed),
            message_start_time=first,
            message_end_time=last,
            message_index_length=len(index),
            message_index_offsets={channel: start + len(chunk)},
            uncompressed_size=len(data),
        )
        self._chunk_index += _packed([entry])
        self._chunk_count += 1
        self._time_span = min((first, *self._time_span)), max((last, *self._time_span))

    def _append(self, data: bytes) -> None:
        written = 0
        try:
            while written < len(data):
                written += os.pwrite(self._file, memoryview(data)[written:], self.size + written)
        except OSError:
            with contextlib.suppress(OSError):
                os.ftruncate(self._file, self.size)
            raise
        self.size += written

    def _summary(self) -> bytes:
        statistics = records.Statistics(
            attachment_count=0,
            channel_count=len(self._channels),
            channel_message_counts=dict(self._counts),
            chunk_count=self._chunk_count,
            message_count=self._counts.total(),
            message_start_time=min(self._time_span, default=0),
            message_end_time=max(self._time_span, default=0),
            metadata_count=1,
            schema_count=len(self._schemas),
        )
        data_end = _packed([records.DataEnd(data_section_crc=0)])
        start = self.size + len(data_end)
        summary, offsets = b"", []
        groups = _packed(self._schemas), _packed(self._channels), _packed([statistics])
        for group in filter(None, (*groups, bytes(self._chunk_index), _packed([self._metadata]))):
            offsets.append(
                records.SummaryOffset(
                    group_opcode=group[0], group_start=start + len(summary), group_length=len(group)
                )
            )
            summary += group
        footer = RECORD_HEAD.pack(Opcode.FOOTER, 20) + struct.pack("<QQ", start, start + len(summary))
        summary += _packed(offsets) + footer
        return data_end + summary + struct.pack("<I", zlib.crc32(summary)) + MCAP0_MAGIC


def start_ns(header: Json) -> int:
    """When the run began, from `started` as ISO 8601 or as seconds since 1970."""
    started = header.get("started")
    if isinstance(started, str):
        started = datetime.datetime.fromisoformat(started).timestamp()
    return time.time_ns() if started is None else round(started * 1e6) * 1000


def _packed(group: Sequence[records.McapRecord]) -> bytes:
    builder = RecordBuilder()
    for record in group:
        record.write(builder)
    return bytes(builder.end())
