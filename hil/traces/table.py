"""Finds the header and the data among title, comment and footer rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from hil.errors import BadInput
from hil.traces import units
from hil.traces.cells import HEAD_ROWS, Row
from hil.traces.values import is_value, shown

_COMMENT_MARKS = ("#", "//", "%", "```")
# A spreadsheet's #DIV/0!, #NAME? and the like, in any language, and the #### of a narrow column.
_FORMULA_ERROR = re.compile(r"#[A-ZÀ-Ý¡¿/0_]+[!?]|#N/?[ADV]|#{4,}")


@dataclass
class Table:
    # Empty strings if the file has no header.
    names: list[str]
    # The columns that hold a value in one of the first rows.
    filled: list[int]
    header: list[list[str]]
    rows: Iterator[Row]

    def title(self, column: int) -> str:
        return shown(self.names[column]) if self.names[column] else f"column {column + 1}"

    def take(self, columns: list[int], notes: list[str]) -> tuple[list[int], list[list[str]]]:
        """The line numbers of the data, and the cells of these columns. The first column is the time."""
        lines: list[int] = []
        taken: list[list[str]] = [[] for _ in columns]
        pairs = list(zip(columns, taken, strict=True))
        width, key = len(self.names), columns[0]
        for line, cells in self.rows:
            if not cells[0][:1].isdigit() and (_is_comment(cells) or cells in self.header):
                continue
            if len(cells) != width:
                if len(cells) > width and is_value(cells[width]):
                    raise _too_many_values(line, len(cells), width)
                cells = cells + [""] * (width - len(cells))
            if cells[key] or any(cells[column] for column in columns):
                lines.append(line)
                for column, values in pairs:
                    values.append(cells[column])
        end = len(lines)
        while end and not re.match(r"\W*\d", taken[0][end - 1]) and not is_value(taken[0][end - 1]):
            if not taken[0][end - 1].strip() or _FORMULA_ERROR.fullmatch(taken[0][end - 1].strip()):
                break
            end -= 1
        if end < len(lines):
            notes.append(f"Text from line {lines[end]} on was taken for a footer: {shown(taken[0][end])}.")
        # Cycles side by side have tails of different lengths.
        with_speed = end
        while with_speed and not any(values[with_speed - 1].strip() for values in taken[1:]):
            with_speed -= 1
        if not with_speed:
            raise BadInput(f"{self.title(columns[1])} has no values. Fill it, or choose with --speed-column.")
        if with_speed < end:
            notes.append(
                f"The speed column is empty from line {lines[with_speed]} on, so the trace ends there."
            )
        return lines[:with_speed], [values[:with_speed] for values in taken]


def find_table(rows: Iterator[Row]) -> Table:
    head = list(islice(rows, HEAD_ROWS))
    if not head:
        raise BadInput("it is empty. A trace has a time column and a speed column.")
    counts = [0 if _is_comment(cells) else sum(map(is_value, cells[:50])) for _, cells in head]
    start = _first_data_row(head, counts)
    sample = [cells for (_, cells), count in zip(head[start:], counts[start:], strict=True) if count][:20]
    filled = sorted({column for cells in sample for column, cell in enumerate(cells) if is_value(cell)})
    # Remarks to the right of the values need no name.
    width = min(max(i for i, cell in enumerate(cells, 1) if is_value(cell)) for cells in sample)
    width = max(width, min(2, len(filled)))

    top = _header_row(head[:start], width)
    if top is None:
        if start and len(head[start - 1][1]) > 1 and _is_header(head[start - 1][1]) and not counts[start - 1]:
            raise _too_many_values(head[start][0], width, len(head[start - 1][1]))
        return Table([""] * max(width, len(sample[0])), filled, [], chain(head[start:], rows))
    # Units may have a row of their own. A row with a value in it is data, even if it is damaged.
    start = next(index for index in range(top + 1, start + 1) if counts[index])
    header = [
        cells for index, (_, cells) in enumerate(head[top:start]) if not index or not _is_comment(cells)
    ]
    parts = [_names(header[0], width), *header[1:]]
    names = [
        " ".join(cells[column].strip() for cells in parts if column < len(cells)).strip()
        for column in range(max(width, *map(len, parts)))
    ]
    return Table(names, [c for c in filled if c < len(names)], header, chain(head[start:], rows))


def _too_many_values(line: int, values: int, columns: int) -> BadInput:
    return BadInput(
        f"line {line} has {values} values, but the table has {columns} columns. Give every column a name. "
        "If a comma is also the decimal sign, save the file with semicolons between the columns."
    )


def _first_data_row(head: list[Row], counts: list[int]) -> int:
    """The start of the first few rows in succession with two values, or failing that with one."""
    plain = [index for index, (_, cells) in enumerate(head) if not _is_comment(cells)]
    for needed, length in ((2, 3), (2, 2), (1, 2), (1, 1)):
        for position in range(len(plain) - length + 1):
            if all(counts[index] >= needed for index in plain[position : position + length]):
                # A gap or a typing error near the top must not turn the rows above it into titles.
                while position and any(_opens_with_value(head[i][1]) for i in plain[:position][-3:]):
                    if _is_header(head[plain[position - 1]][1]):
                        break
                    position -= 1
                return plain[position]
    raise BadInput(
        f"no row of numbers was found in its first {HEAD_ROWS} rows. Each row needs a time and a speed."
    )


def _opens_with_value(cells: list[str]) -> bool:
    return len(cells) >= 2 and is_value(cells[0])


def _is_header(cells: list[str]) -> bool:
    return any(
        not is_value(cell)
        and (units.names_time(cell) or units.names_duration(cell) or units.names_speed(cell))
        for cell in cells[:50]
    )


def _header_row(above: list[Row], width: int) -> int | None:
    """The nearest row above the data that names its columns."""
    fitting = [index for index, (_, cells) in enumerate(above) if len(_names(cells, width)) >= width]
    plain = [index for index in fitting if not _is_comment(above[index][1])]
    for candidates in (plain, fitting):
        for index in reversed(candidates):
            if _is_header(above[index][1]):
                only_units = any(units.is_time_unit(cell) for cell in above[index][1])
                return index - 1 if only_units and index - 1 in candidates else index
    return plain[-1] if plain and not any(map(is_value, above[plain[-1]][1])) else None


def _names(cells: list[str], width: int) -> list[str]:
    """A header that does not split as the data does (`Time, secs Speed, mph`) splits after units."""
    if _is_comment(cells):
        first = cells[0].lstrip("#/% ")
        cells = [first, *cells[1:]] if first or len(cells) != width + 1 else cells[1:]
    if len(cells) == width:
        return cells
    names = [""]
    for word in re.findall(r"[^\s,;]+", " ".join(cells)):
        names[-1] = f"{names[-1]} {word}".strip()
        if units.time_unit_in(word) or units.speed_unit_in(word):
            names.append("")
    names = [name for name in names if name]
    stray_units = any(units.is_time_unit(cell) for cell in cells[1:])
    return names if len(names) == width and (len(cells) < width or stray_units) else cells


def _is_comment(cells: list[str]) -> bool:
    return cells[0].lstrip().startswith(_COMMENT_MARKS) and not (
        len(cells) > 1 and _FORMULA_ERROR.fullmatch(cells[0].strip())
    )
