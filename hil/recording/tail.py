"""Follows a run's log as it grows, in constant memory."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from hil.recording.messages import Floats, Json, TickCodec, decode_events
from hil.recording.segment import Chunk, Segment, grouped, segment_files, segment_number


class Tail:
    """Gives each tick and event once. Damaged chunks are left out, and a log that has not begun is empty."""

    def __init__(self, path: Path, width: int, on_event: Callable[[Json], None] | None = None) -> None:
        self._path, self._codec, self._on_event = path, TickCodec(width), on_event
        self._segment: Segment | None = None

    def blocks(self) -> Iterator[Floats]:
        """The new ticks, each after the events that were written before it. Take all before calling again."""
        # Listed before scanning: a file that has a successor now will not grow any more.
        for path in segment_files(self._path) if self._path.exists() else ():
            if self._segment is None or segment_number(path) > segment_number(self._segment.path):
                self._segment = Segment(path)
            if path == self._segment.path:
                ticks: list[Chunk] = []
                events: list[Chunk] = []
                self._segment.scan(ticks, events)
                self._announce(events)
                yield from filter(len, map(self._decode, grouped(ticks)))

    def _announce(self, chunks: list[Chunk]) -> None:
        if self._on_event is None:
            return
        for chunk in chunks:
            try:
                events = list(decode_events(chunk.read()))
            except ValueError:
                continue
            for event in events:
                self._on_event(event)

    def _decode(self, chunks: list[Chunk]) -> Floats:
        parts = [np.empty((0, self._codec.width))]
        for chunk in chunks:
            with suppress(ValueError):
                parts.append(self._codec.view(chunk.read())[: chunk.messages])
        return np.concatenate(parts)
