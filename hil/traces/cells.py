"""A text file or a spreadsheet as numbered rows of cells."""

import csv
import datetime
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hil.errors import BadInput
from hil.traces.values import is_value

FILE_MAX_MB = 100
ROWS_MAX = 4_000_000
LINE_MAX_CHARACTERS = 65_536
SHEET_MAX_MB = 300
SHEET_MAX_CELLS = 20_000_000
HEAD_ROWS = 300

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SHEET_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}

Row = tuple[int, list[str]]


class Cells(NamedTuple):
    """`rows` gives each row that is not empty, once, with its line number."""

    rows: Iterator[Row]
    form: str


def read_cells(path: Path, sheet: str | None) -> Cells:
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > FILE_MAX_MB * 1e6
            data = b"" if too_large else file.read(FILE_MAX_MB * 10**6 + 1)
    except OSError as error:
        raise BadInput(f"it cannot be read: {error.strerror}.") from None
    if too_large or len(data) > FILE_MAX_MB * 1e6:
        raise BadInput(f"it is over the limit of {FILE_MAX_MB} MB. Keep only the time and speed columns.")
    if path.suffix.lower() in _SHEET_SUFFIXES or data.startswith(b"PK\x03\x04"):
        return _sheet_cells(data, sheet)
    # Numbers and units are ASCII, so a name in some other code page does no harm.
    return _text_cells(data.decode(json.detect_encoding(data), errors="replace"))


def _text_cells(text: str) -> Cells:
    if "\0" in text[:4096]:
        raise BadInput("it is neither text nor a spreadsheet. Save the trace as CSV or XLSX.")
    if max(text.count("\n"), text.count("\r")) > ROWS_MAX:
        raise BadInput(f"it has more than {ROWS_MAX:,} rows. Thin it out; speed is linear between rows.")
    head = list(islice(_lines(text), HEAD_ROWS))

    def rows_of_values(separator: str) -> int:
        return sum(sum(map(is_value, cells[:50])) >= 2 for _, cells in _split(head, separator))

    def rows_split(separator: str) -> int:
        return sum(len(cells) >= 2 for _, cells in _split(head, separator))

    # Spaces split anything, titles and time stamps included, so they must win on values alone.
    separator = max(_SEPARATORS, key=lambda s: (rows_of_values(s), s != " " and rows_split(s) > 0))
    return Cells(_split(_lines(text), separator), f"text separated by {_SEPARATORS[separator]}")


def _lines(text: str) -> Iterator[str]:
    # StringIO would hold four bytes a character.
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8"), 1):
        if len(line) > LINE_MAX_CHARACTERS:
            raise BadInput(
                f"line {number} is over the limit of {LINE_MAX_CHARACTERS:,} characters. "
                "A trace has one row for each time."
            )
        yield line


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    first_line = 1
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield first_line, cells
            first_line = reader.line_num + 1
    except csv.Error:
        raise BadInput(f"line {first_line} opens a quotation mark that is never closed.") from None


def _sheet_cells(data: bytes, wanted: str | None) -> Cells:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_unpacked_size(data)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if wanted is not None and wanted not in book.sheet_names:
            raise BadInput(f"it has no sheet {wanted!r}. Its sheets are {', '.join(book.sheet_names)}.")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in ([wanted] if wanted else book.sheet_names)
        }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise BadInput(f"it cannot be read as a spreadsheet ({error}). Save it as XLSX or CSV.") from None
    tables = [
        name
        for name, rows in sheets.items()
        if sum(sum(map(is_value, cells)) >= 2 for _, cells in _sheet_rows(rows[:HEAD_ROWS])) >= 2
    ]
    if len(tables) > 1:
        raise BadInput(
            f"several sheets hold numbers: {', '.join(tables)}. "
            f"Add one to the file's name, as in 'FILE#{tables[0]}'."
        )
    name = (tables or list(sheets))[0]
    return Cells(_sheet_rows(sheets[name]), f"sheet {name!r}")


def _check_unpacked_size(data: bytes) -> None:
    """A sheet is loaded as one dense block, so a small file can ask for all the memory there is."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    advice = "Copy the time and speed columns to a new file."
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > SHEET_MAX_MB * 1e6:
            raise BadInput(f"it unpacks to more than {SHEET_MAX_MB} MB. {advice}")
        cells = 0
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                xml = archive.read(name)
                letters = set(re.findall(rb'c r="([A-Z]{1,3})\d+"[^>/]*>', xml))
                width = max(
                    (sum((c - 64) * 26**i for i, c in enumerate(n[::-1])) for n in letters), default=0
                )
                cells += width * max(map(int, re.findall(rb'row r="(\d{1,9})"[^>/]*>', xml)), default=0)
        if cells > SHEET_MAX_CELLS:
            raise BadInput(f"its sheets span more than {SHEET_MAX_CELLS:,} cells. {advice}")


def _sheet_rows(rows: Iterable[Iterable[object]]) -> Iterator[Row]:
    for number, row in enumerate(rows, 1):
        cells = [_cell_text(cell) for cell in row]
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield number, cells


def _cell_text(cell: object) -> str:
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    if type(cell) is datetime.date:  # A time stamp that falls on midnight.
        return f"{cell} 00:00:00"
    if isinstance(cell, float) and re.fullmatch(r".*\.\d{3}", repr(cell)):
        return f"{cell}0"  # Shows that the point does not group thousands.
    return str(cell)
