"""Reads one MCAP file of a run from the front, so it need not be finished, or may still be growing."""

import io
import json
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import zstandard
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.records import Metadata
from mcap.writer import MCAP0_MAGIC

from hil.errors import BadInput
from hil.recording.messages import EVENTS, FORMAT_VERSION, METADATA_NAME, RECORD_HEAD, TICKS, Json

RECORD_MAX_BYTES = 64_000_000
_BLOCK_BYTES = 8_000_000
_CHUNK_HEAD = struct.Struct("<BQQQQII4sQ")
_INDEX_HEAD = struct.Struct("<BQHI")


class Chunk(NamedTuple):
    path: Path
    offset: int
    length: int
    unpacked_length: int
    messages: int

    def read(self) -> bytes:
        """Raises ValueError if the chunk fails its checksum."""
        with self.path.open("rb", buffering=0) as file:
            packed = os.pread(file.fileno(), self.length, self.offset)
        try:
            if zstandard.frame_content_size(packed) != self.unpacked_length:
                raise ValueError("the chunk has the wrong size")
            return zstandard.ZstdDecompressor().decompress(packed)
        except zstandard.ZstdError as error:
            raise ValueError(str(error)) from None


def grouped(chunks: list[Chunk]) -> Iterator[list[Chunk]]:
    """A few megabytes at a time."""
    start = size = 0
    for end, chunk in enumerate(chunks, 1):
        size += chunk.unpacked_length
        if size >= _BLOCK_BYTES or end == len(chunks):
            yield chunks[start:end]
            start, size = end, 0


def is_segment(path: Path) -> bool:
    """Not a copy, an export or the like, whose ticks would count twice."""
    return path.suffix == ".mcap" and path.stem.isdecimal()


def segment_files(run: Path) -> list[Path]:
    """Those of a run folder, oldest first, or the one file that is given."""
    return sorted(filter(is_segment, run.glob("*.mcap")), key=segment_number) if run.is_dir() else [run]


def segment_number(path: Path) -> int:
    return int(path.stem) if is_segment(path) else 0


class Segment:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.header: Json | None = None
        self.finished = False
        # Where reading had to stop in a file that is not merely cut off.
        self.damaged_at: int | None = None
        self._offset = len(MCAP0_MAGIC)

    def scan(self, ticks: list[Chunk], events: list[Chunk]) -> None:
        """Appends the chunks that have been completed since the last call."""
        try:
            if not self.finished:
                self._scan({TICKS: ticks, EVENTS: events})
        except OSError as error:
            raise BadInput(f"{self.path} cannot be read: {error.strerror}.") from None

    def _scan(self, chunks: dict[int, list[Chunk]]) -> None:
        with self.path.open("rb", buffering=0) as file:
            fd = file.fileno()
            size = os.fstat(fd).st_size
            if not MCAP0_MAGIC.startswith(os.pread(fd, len(MCAP0_MAGIC), 0)):
                raise BadInput(
                    f"{self.path} is not an MCAP file. Give a run folder or one of its .mcap files."
                )
            while not self.finished and (length := self._read_record(fd, size, chunks)):
                self._offset += length
            ends_properly = size > 16 and os.pread(fd, 8, size - 8) == MCAP0_MAGIC
            if ends_properly and not self.finished:
                self.damaged_at = self._offset

    def _read_record(self, fd: int, size: int, chunks: dict[int, list[Chunk]]) -> int:
        """The bytes consumed, which is zero if the record is incomplete or damaged."""
        head = os.pread(fd, _CHUNK_HEAD.size, self._offset)
        if len(head) < RECORD_HEAD.size:
            return 0
        opcode, length = RECORD_HEAD.unpack_from(head)
        end = self._offset + RECORD_HEAD.size + length
        if not Opcode.HEADER <= opcode <= Opcode.DATA_END or length > RECORD_MAX_BYTES:
            self.damaged_at = self._offset
            return 0
        if end > size:
            return 0
        if opcode == Opcode.METADATA:
            self._read_header(os.pread(fd, length, end - length))
        elif opcode == Opcode.DATA_END:
            self.finished = True
        elif opcode == Opcode.MESSAGE or (opcode == Opcode.CHUNK and self.header is None):
            raise self._foreign()
        elif opcode == Opcode.CHUNK:
            index = os.pread(fd, _INDEX_HEAD.size, end)
            if len(index) < _INDEX_HEAD.size or len(head) < _CHUNK_HEAD.size:
                return 0
            _, _, _, _, unpacked, _, _, compression, packed = _CHUNK_HEAD.unpack(head)
            index_opcode, index_length, channel, entry_bytes = _INDEX_HEAD.unpack(index)
            expected = (Opcode.MESSAGE_INDEX, b"zstd", _CHUNK_HEAD.size - RECORD_HEAD.size, 6)
            found = (index_opcode, compression, length - packed, index_length - entry_bytes)
            if found != expected or channel not in chunks or not entry_bytes <= unpacked <= RECORD_MAX_BYTES:
                self.damaged_at = self._offset
                return 0
            if end + RECORD_HEAD.size + index_length > size:
                return 0
            chunks[channel].append(Chunk(self.path, end - packed, packed, unpacked, entry_bytes // 16))
            end += RECORD_HEAD.size + index_length
        return int(end - self._offset)

    def _read_header(self, record: bytes) -> None:
        from mcap.exceptions import McapError

        try:
            metadata = Metadata.read(ReadDataStream(io.BytesIO(record)))
            if metadata.name != METADATA_NAME:
                return
            version = int(metadata.metadata["format_version"])
            if version != FORMAT_VERSION:
                raise BadInput(
                    f"{self.path} is in run log format {version}, and this hil reads format "
                    f"{FORMAT_VERSION}. Open it with the version of hil that wrote it."
                )
            self.header = dict(json.loads(metadata.metadata["header"]))
        except (McapError, struct.error, ValueError, KeyError, TypeError, RecursionError):
            raise BadInput(
                f"{self.path} has a damaged header. Move it away to read the run's other files."
            ) from None

    def _foreign(self) -> BadInput:
        return BadInput(f"{self.path} is an MCAP file, but not as hil writes them. Give the run's own files.")
