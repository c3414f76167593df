"""A run as CSV, Parquet, MDF4, MAT or one finished MCAP file. Each is written a block at a time."""

import csv
import datetime
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import islice
from pathlib import Path

import numpy as np
from pydantic_core import to_json as fast_json

from hil.errors import BadInput, Refused
from hil.recording.messages import FORMAT_VERSION, Floats, Json, identifiers, to_json
from hil.recording.run import Column, Run
from hil.recording.segment import is_segment
from hil.recording.writer import SegmentWriter, start_ns

_MAT_VARIABLE_MAX_BYTES = 2**31
_ROW_GROUP_BYTES = 64_000_000
_EVENT_KEYS = ("tick", "time_s", "kind", "cause", "signal", "value", "limit", "reaction", "reason")


@dataclass
class Excerpt:
    """Some columns of a run over a span of time. Tick and time always come first."""

    run: Run
    columns: list[Column]
    start_s: float
    end_s: float
    ticks: int = 0

    def blocks(self) -> Iterator[Floats]:
        for block in self.run.blocks([column.name for column in self.columns]):
            if block[0, 1] > self.end_s:
                return
            inside = (block[:, 1] >= self.start_s) & (block[:, 1] <= self.end_s)
            if inside.any():
                self.ticks += int(inside.sum())
                yield block if inside.all() else block[inside]

    def events(self) -> Iterator[Json]:
        for event in self.run.iter_events():
            if self.start_s <= (event.get("time_s") or 0) <= self.end_s:
                yield event

    def header(self) -> Json:
        columns = [column._asdict() for column in self.columns]
        return {**self.run.header, "columns": columns, "evidence": self.run.evidence}

    def description(self) -> str:
        return to_json(
            {"format_version": FORMAT_VERSION, "header": self.header(), "events": list(self.events())}
        )


def export(
    run: Run,
    path: Path,
    columns: Sequence[str] = (),
    start_s: float = -math.inf,
    end_s: float = math.inf,
    overwrite: bool = False,
) -> tuple[list[Path], int]:
    """Writes the format that the suffix of `path` names. Gives the files written and the number of ticks."""
    write = WRITERS.get(path.suffix.lower())
    if write is None:
        raise BadInput(f"The format of {path} is unknown. End its name with one of {', '.join(WRITERS)}.")
    run_folder = (run.path if run.path.is_dir() else run.path.parent).resolve()
    if is_segment(path) and path.resolve().parent == run_folder:
        raise BadInput(f"{path} would be taken for a part of the run itself. Export to another name.")
    if path.resolve() == run.path.resolve():
        raise BadInput(f"{path} is the run itself. Export to another name.")
    targets = [path, _events_path(path)] if write is _write_csv else [path]
    for target in targets:
        if target.exists() and not overwrite:
            raise BadInput(f"{target} already exists. Choose another name, or add --force to replace it.")
    chosen = dict.fromkeys([*run.columns[:2], *(run.select(columns) if columns else run.columns)])
    excerpt = Excerpt(run, list(chosen), start_s, end_s)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Nothing appears under its name, or replaces a file, until it is complete.
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".hil-export-") as scratch:
            draft = Path(scratch, "run" + path.suffix.lower())
            write(excerpt, draft)
            if not excerpt.ticks and (start_s, end_s) != (-math.inf, math.inf):
                raise BadInput(f"{run.name} has no tick from {start_s:g} s to {end_s:g} s. Widen the span.")
            for written, target in zip((draft, _events_path(draft)), targets, strict=False):
                written.replace(target)
    except OSError as error:
        raise Refused(f"{path} cannot be written: {error.strerror or error}.") from None
    return targets, excerpt.ticks


def spreadsheet_text(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    is_formula = isinstance(value, str) and (value[:1] in ("\t", "\r") or value.lstrip()[:1] in tuple("=+-@"))
    return f"'{value}" if is_formula else value


def _events_path(path: Path) -> Path:
    return path.with_suffix(".events.csv")


def _write_csv(excerpt: Excerpt, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        names = [
            f"{column.name} [{column.unit}]" if column.unit else column.name for column in excerpt.columns
        ]
        csv.writer(file, lineterminator="\n").writerow(map(spreadsheet_text, names))
        file.flush()
        for block in excerpt.blocks():
            # The shortest digits that read back exactly, many times faster than repr().
            rows = fast_json(block.tolist(), inf_nan_mode="constants")
            file.buffer.write(rows[2:-2].replace(b"],[", b"\n") + b"\n")
    # With the byte-order mark, Excel shows people's names and reasons as they were typed.
    with _events_path(path).open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        table = csv.writer(file)
        table.writerow([*_EVENT_KEYS, "details"])
        for event in excerpt.events():
            details = {key: value for key, value in event.items() if key not in _EVENT_KEYS}
            cells = [*(event.get(key) for key in _EVENT_KEYS), to_json(details) if details else ""]
            table.writerow(map(spreadsheet_text, cells))


def _write_parquet(excerpt: Excerpt, path: Path) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    fields = [
        pa.field(c.name, pa.float64(), metadata={"unit": c.unit, "field": c.field, "label": c.label})
        for c in excerpt.columns
    ]
    schema = pa.schema(fields, metadata={"hil": excerpt.description()})
    with parquet.ParquetWriter(path, schema, compression="zstd", use_dictionary=False) as writer:
        group: list[pa.RecordBatch] = []
        for block in excerpt.blocks():
            group.append(pa.record_batch(list(block.T), schema=schema))
            if sum(batch.nbytes for batch in group) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group = []
        if group:
            writer.write_table(pa.Table.from_batches(group))


def _write_mdf(excerpt: Excerpt, path: Path) -> None:
    from asammdf import MDF, Signal

    signals = [(index, column) for index, column in enumerate(excerpt.columns) if index != 1]
    nothing = np.empty(0)
    with MDF(version="4.10", temporary_folder=path.parent) as mdf:
        started_s = start_ns(excerpt.run.header) / 1e9
        mdf.header.start_time = datetime.datetime.fromtimestamp(started_s, datetime.UTC)
        mdf.append(
            [
                Signal(nothing, nothing, name=c.name, unit=c.unit, comment=escape(f"{c.field} {c.label}"))
                for _, c in signals
            ],
            acq_name="hil",
            common_timebase=True,
        )
        for block in excerpt.blocks():
            mdf.extend(0, [(block[:, 1], None), *((block[:, index], None) for index, _ in signals)])
        mdf.attach(excerpt.description().encode(), "run.json", mime="application/json")
        mdf.save(path)


def _write_mat(excerpt: Excerpt, path: Path) -> None:
    from scipy.io import savemat

    names = identifiers(["units", "run_json", *(column.name for column in excerpt.columns)], longest=63)[2:]
    # MAT stores a whole column at once, so the columns are gathered on disk first.
    with tempfile.TemporaryFile(dir=path.parent) as gathered, path.open("wb") as file:
        pieces = []
        for block in excerpt.blocks():
            if 8 * excerpt.ticks >= _MAT_VARIABLE_MAX_BYTES:
                raise BadInput("A MAT variable holds at most 2 GiB. Export a part with --start and --end.")
            pieces.append((gathered.tell(), 8 * len(block)))
            gathered.write(block.tobytes(order="F"))
        gathered.flush()
        units = {name: column.unit for name, column in zip(names, excerpt.columns, strict=True)}
        savemat(file, {"units": units, "run_json": excerpt.description()}, long_field_names=True)
        for index, name in enumerate(names):
            values = b"".join(
                os.pread(gathered.fileno(), size, start + index * size) for start, size in pieces
            )
            savemat(file, {name: np.frombuffer(values)}, oned_as="column")


def _write_mcap(excerpt: Excerpt, path: Path) -> None:
    writer = SegmentWriter(path, excerpt.header())
    try:
        for block in excerpt.blocks():
            writer.write_ticks(block)
        events = excerpt.events()
        while some := list(islice(events, 10_000)):
            writer.write_events(some)
    finally:
        writer.finish()


WRITERS: dict[str, Callable[[Excerpt, Path], None]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".mf4": _write_mdf,
    ".mat": _write_mat,
    ".mcap": _write_mcap,
}
