"""A run folder being written: rotation, gaps, and a disk that fails."""

import contextlib
import errno
import shutil
import sys
import time
from pathlib import Path

import numpy as np

from hil.errors import BadInput
from hil.recording.messages import Floats, Json
from hil.recording.run import Run
from hil.recording.segment import segment_files, segment_number
from hil.recording.settings import MEGABYTE, RecordingSettings, disk_problem
from hil.recording.writer import SegmentWriter

_WAITING_EVENTS_MAX = 100_000
_FLUSH_BYTES = 900_000
_SYNC_S = 1.0


class RunLog:
    """Never raises for a disk's sake. What could not be written is counted, and noted once it can be."""

    def __init__(self, folder: Path, header: Json, settings: RecordingSettings) -> None:
        self._folder, self._header, self._settings = folder, header, settings
        self._width = len(header["columns"])
        self._writer: SegmentWriter | None = None
        self._segment_start_s: float | None = None
        self._written_time_s = 0.0
        self._batches: list[bytes] = []
        self._batch_bytes = 0
        self._events: list[Json] = []
        self._synced_at = time.monotonic()
        self._now = {"tick": 0, "time_s": 0.0}
        self._last_written = self._last_received = -1
        self.recorded_ticks = self.unrecorded_ticks = self.lost_events = self.write_errors = 0
        self.problem: str | None = None
        self._warned_of_budget = False
        self._continue_earlier_segments()
        self.flush()

    @property
    def status(self) -> Json:
        """Counts for the whole run. `problem` is why the last write failed, while writes keep failing."""
        pending_gap = self._last_received - self._last_written if self.problem else 0
        return {
            "recorded_ticks": self.recorded_ticks,
            "unrecorded_ticks": self.unrecorded_ticks + pending_gap,
            "lost_events": self.lost_events,
            "write_errors": self.write_errors,
            "problem": self.problem,
        }

    def add_ticks(self, batch: bytes) -> Floats:
        """Takes float64 rows, and returns them as an array."""
        rows = np.frombuffer(batch).reshape(-1, self._width)
        if len(rows):
            if self._batch_bytes + len(batch) > _FLUSH_BYTES:
                self.flush()
            self._last_received = int(rows[-1, 0])
            self._now = {"tick": self._last_received, "time_s": float(rows[-1, 1])}
            self._batches.append(batch)
            self._batch_bytes += len(batch)
        return rows

    def add_event(self, event: Json) -> None:
        if len(self._events) < _WAITING_EVENTS_MAX:
            self._events.append({**self._now, **event})
        else:
            self.lost_events += 1

    def flush(self) -> None:
        rows = np.frombuffer(b"".join(self._batches)).reshape(-1, self._width)
        self._batches, self._batch_bytes = [], 0
        try:
            writer = self._segment()
            writer.write_events(self._events)
            if len(rows):
                self._write_ticks(writer, rows)
                writer.write_events(self._events)
            if time.monotonic() - self._synced_at >= _SYNC_S:
                self._synced_at = time.monotonic()
                writer.sync()
        except OSError as error:
            self._note_failure(error)

    def close(self, summary: Json | None) -> None:
        """Without a summary, the run is on record as cut short."""
        self.flush()
        if summary is not None:
            counts = self.status
            # No later tick shows a gap at the very end.
            missing = summary.get("ticks", 0) - self.recorded_ticks
            counts["unrecorded_ticks"] = max(counts["unrecorded_ticks"], missing)
            self._events.append({**self._now, "kind": "end", "summary": {**summary, "recording": counts}})
            self.flush()
        self._finish_segment()

    def _continue_earlier_segments(self) -> None:
        with contextlib.suppress(BadInput):
            earlier = Run(self._folder)
            self.recorded_ticks = len(earlier)
            self.unrecorded_ticks = sum(gap["ticks"] for gap in earlier.iter_events("gap"))
            if (tick := earlier.last_tick) is not None:
                self._last_written = self._last_received = tick
                self._now = {"tick": tick, "time_s": earlier.time_span_s[1]}
            self.add_event({"kind": "recording", "message": "The recorder was restarted."})

    def _segment(self) -> SegmentWriter:
        if self._writer and self._is_full(self._writer):
            self._finish_segment()
        if self._writer is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            taken = list(map(segment_number, segment_files(self._folder)))
            self._writer = SegmentWriter(self._folder / f"{max(taken, default=0) + 1:04d}.mcap", self._header)
            self._segment_start_s = None
            if (
                taken
                and not self._warned_of_budget
                and (problem := disk_problem(self._folder.parent, self._settings))
            ):
                self._warned_of_budget = True
                self._announce(f"{problem} This run is still recorded, but the next will not arm.")
        return self._writer

    def _is_full(self, writer: SegmentWriter) -> bool:
        if self._segment_start_s is None:
            return False
        too_long = self._written_time_s - self._segment_start_s >= self._settings.segment_s
        return too_long or writer.size >= self._settings.segment_mb * MEGABYTE

    def _finish_segment(self) -> None:
        writer, self._writer = self._writer, None
        try:
            if writer:
                writer.finish()
        except OSError as error:
            self._note_failure(error)

    def _write_ticks(self, writer: SegmentWriter, rows: Floats) -> None:
        # The latch and the audit log share this disk, and matter more than ticks.
        if shutil.disk_usage(self._folder).free < self._settings.min_free_mb * MEGABYTE / 10:
            raise OSError(errno.ENOSPC, "Less than a tenth of recording.min_free_mb is free")
        for start in range(0, len(rows), writer.chunk_ticks):
            part = rows[start : start + writer.chunk_ticks]
            writer.write_ticks(part)
            self._count_gaps(part)
            self.recorded_ticks += len(part)
            self._written_time_s = float(part[-1, 1])
            if self._segment_start_s is None:
                self._segment_start_s = float(part[0, 1])
        self.problem = None

    def _count_gaps(self, rows: Floats) -> None:
        missing = np.diff(rows[:, 0], prepend=self._last_written) - 1
        for index in np.flatnonzero(missing > 0):
            count = int(missing[index])
            self.unrecorded_ticks += count
            self.add_event(
                {"kind": "gap", "tick": int(rows[index, 0]), "time_s": float(rows[index, 1]), "ticks": count}
            )
        self._last_written = int(rows[-1, 0])

    def _note_failure(self, error: OSError) -> None:
        self.write_errors += 1
        if self.problem is None:
            self.problem = f"The run log in {self._folder} cannot be written: {error.strerror}."
            self._announce(f"{self.problem} Control goes on, and ticks are not recorded until it can.")

    def _announce(self, message: str) -> None:
        self.add_event({"kind": "recording", "message": message})
        with contextlib.suppress(OSError):
            print(message, file=sys.stderr, flush=True)
