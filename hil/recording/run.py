"""A recorded run: its header, events and ticks."""

import bisect
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hil.errors import BadInput
from hil.home import Home
from hil.recording.messages import Floats, Json, TickCodec, decode_events
from hil.recording.segment import Chunk, Segment, grouped, is_segment, segment_files


class Column(NamedTuple):
    name: str
    unit: str
    # What the column holds, such as "speed", and for which output, level output or drive.
    field: str
    label: str


def locate(path: str | Path) -> Path:
    runs = Home().runs
    if Path(path).expanduser().exists():
        return Path(path).expanduser()
    if str(path) == "last":
        logs = sorted(filter(is_segment, runs.glob("*/*.mcap")), key=lambda log: log.stat().st_mtime_ns)
        if not logs:
            raise BadInput(f"There is no run in {runs} yet. Make one with `hil run --target sim`.")
        return logs[-1].parent
    if (runs / path).exists():
        return runs / path
    raise BadInput(f"There is no run at {path}, nor of that name in {runs}. `last` names the newest run.")


class Run:
    """Ticks are read from disk when asked for. A log that is still growing is read up to its present end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.resolve().name
        self._segments: dict[Path, Segment] = {}
        self._ticks: list[Chunk] = []
        self._events: list[Chunk] = []
        self._last_ticks: dict[Chunk, float] = {}
        self._damaged: set[Chunk] = set()
        self._refresh()
        headers = [segment.header for segment in self._segments.values() if segment.header]
        if not headers:
            raise BadInput(f"{path} holds no run log of hil. Give a run folder or one of its .mcap files.")
        self.header: Json = headers[0]
        if any(other.get(key) != self.header.get(key) for other in headers for key in ("columns", "started")):
            raise BadInput(f"{path} holds the logs of several runs. Give one run's folder, or one file.")
        try:
            self.columns = [
                Column(*(str(column.get(key) or "") for key in Column._fields))
                for column in self.header["columns"]
            ]
            self._codec = TickCodec(len(self.columns))
        except (KeyError, TypeError, AttributeError, ValueError):
            raise BadInput(f"{path} has a damaged header: it does not list the run's columns.") from None
        self.names = [column.name for column in self.columns]

    def __len__(self) -> int:
        self._refresh()
        return sum(chunk.messages for chunk in self._ticks)

    def __getitem__(self, name: str) -> Floats:
        """One column."""
        return self.read([name])[:, 0]

    def columns_of(self, field: str) -> list[Column]:
        return [column for column in self.columns if column.field == field]

    def field(self, field: str) -> Floats:
        """Ticks by labels: for "speed", a column for each drive."""
        if not (columns := self.columns_of(field)):
            fields = ", ".join(dict.fromkeys(column.field for column in self.columns))
            raise BadInput(f"{self.name} has no field {field!r}. Its fields are {fields}.")
        return self.read([column.name for column in columns])

    def select(self, wanted: Sequence[str]) -> list[Column]:
        """The columns with these names or of these fields."""
        found: list[Column] = []
        for word in wanted:
            matches = [column for column in self.columns if column.name == word] or self.columns_of(word)
            if not matches:
                raise BadInput(
                    f"{self.name} has no column or field {word!r}. It has {', '.join(self.names)}."
                )
            found += matches
        return found

    def read(self, names: Sequence[str] | None = None, from_tick: int = 0) -> Floats:
        """Ticks by columns, all in memory. `names` are columns or fields; None means all."""
        indices, chunks = self._indices(names), self._chunks_from(from_tick)
        return self._decode(chunks, indices, from_tick)

    def blocks(
        self, names: Sequence[str] | None = None, from_tick: int = 0, threads: int = 1
    ) -> Iterator[Floats]:
        """What `read` gives, a few megabytes at a time.

        To follow a growing log, call this again with `from_tick` one past the last tick that you got.
        """
        indices, groups = self._indices(names), grouped(self._chunks_from(from_tick))
        if threads == 1:
            yield from filter(len, (self._decode(group, indices, from_tick) for group in groups))
            return
        with ThreadPoolExecutor(threads) as pool:
            ahead: deque[Future[Floats]] = deque()
            for group in groups:
                ahead.append(pool.submit(self._decode, group, indices, from_tick))
                if len(ahead) > threads and len(block := ahead.popleft().result()):
                    yield block
            yield from filter(len, (future.result() for future in ahead))

    @property
    def last_tick(self) -> int | None:
        self._refresh()
        ticks = (self._last_tick_of(chunk) for chunk in reversed(self._ticks))
        return next((int(tick) for tick in ticks if np.isfinite(tick)), None)

    @property
    def time_span_s(self) -> tuple[float, float]:
        """The times of the first and the last tick; zeros without any."""
        self._refresh()
        first = next((rows[0, 1] for rows in map(self._rows, self._ticks) if len(rows)), 0)
        last = next((rows[-1, 1] for rows in map(self._rows, reversed(self._ticks)) if len(rows)), 0)
        return float(first), float(last)

    @property
    def events(self) -> list[Json]:
        return list(self.iter_events())

    def iter_events(self, kind: str | None = None) -> Iterator[Json]:
        self._refresh()
        for chunk in tuple(self._events):
            try:
                records = chunk.read()
                if kind is None or kind.encode() in records:
                    yield from (
                        event for event in decode_events(records) if kind in (None, event.get("kind"))
                    )
            except ValueError:
                self._damaged.add(chunk)

    @property
    def summary(self) -> Json | None:
        """What the service reported at its end. None if it still runs, or was killed."""
        ends = list(self.iter_events("end"))
        return ends[-1]["summary"] if ends else None

    @property
    def evidence(self) -> str:
        """Whether the plant was "simulated", "emulated" or "physical"."""
        stated = [self.header, *self.iter_events("evidence")][-1]
        return str(stated.get("evidence") or stated.get("value") or "unknown")

    @property
    def damage(self) -> list[str]:
        """What could not be read so far. A file that is merely cut off is not damaged."""
        stops = [(path, s.damaged_at) for path, s in self._segments.items() if s.damaged_at is not None]
        return [f"{path.name} cannot be read from byte {offset} on." for path, offset in stops] + [
            f"{chunk.path.name}: {chunk.messages} records at byte {chunk.offset} fail their checksum."
            for chunk in sorted(self._damaged)
        ]

    def _refresh(self) -> None:
        for path in segment_files(self.path):
            self._segments.setdefault(path, Segment(path)).scan(self._ticks, self._events)

    def _indices(self, names: Sequence[str] | None) -> list[int]:
        columns = self.columns if names is None else self.select(names)
        position = {column: index for index, column in enumerate(self.columns)}
        return [position[column] for column in columns]

    def _chunks_from(self, tick: int) -> list[Chunk]:
        self._refresh()
        # A damaged chunk counts as late, so the search can only start too early.
        return self._ticks[
            bisect.bisect_left(self._ticks, float(tick), key=self._last_tick_of) if tick else 0 :
        ]

    def _last_tick_of(self, chunk: Chunk) -> float:
        if chunk not in self._last_ticks:
            rows = self._rows(chunk)
            self._last_ticks[chunk] = rows[-1, 0] if len(rows) else np.inf
        return self._last_ticks[chunk]

    def _rows(self, chunk: Chunk) -> Floats:
        try:
            return self._codec.view(chunk.read())[: chunk.messages]
        except ValueError:
            self._damaged.add(chunk)
            return np.empty((0, self._codec.width))

    def _decode(self, chunks: list[Chunk], indices: list[int], from_tick: int) -> Floats:
        # Each column is contiguous, since columns are what callers work on.
        values = np.empty((len(indices), sum(chunk.messages for chunk in chunks)))
        count = 0
        for chunk in chunks:
            rows = self._rows(chunk)
            if len(rows) and rows[0, 0] < from_tick:
                rows = rows[np.searchsorted(rows[:, 0], from_tick) :]
            values[:, count : count + len(rows)] = rows.T[indices]
            count += len(rows)
        return values[:, :count].T
