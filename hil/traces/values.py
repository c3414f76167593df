"""Numbers as people type them: decimal commas, grouped thousands, a unit beside the number."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from hil.errors import BadInput
from hil.traces import units
from hil.traces.speed_trace import Floats

_NUMBER = re.compile(
    r"(?P<digits>[+-]?(?:\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d+)?|\d+(?:[.,]\d+)*\.?|[.,]\d+)(?:[eE][+-]?\d+)?)"
    r" ?(?P<unit>[^\W\d].{0,20})?"
)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+") for mark in ".,"}
CLOCK = re.compile(
    r"(?:(?P<date>\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|[A-Za-z]{3,9}\.? \d{1,2},? \d{4}),?[ T]+)?"
    r"(?P<first>\d{1,4}):(?P<second>[0-5]?\d(?:[.,]\d+)?)(?::(?P<third>[0-5]?\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[AaPp][Mm])? ?(?P<zone>Z|UTC|[+-]\d\d:?\d\d)?"
)


def tidy(cell: str) -> str:
    """Plain digits, spaces and minus signs, without the apostrophe that marks text in a spreadsheet."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("–", "-")
        cell = cell.replace("\ufeff", "").replace("\u200b", "")
    return cell.strip().lstrip("'")


def is_value(cell: str) -> bool:
    """Whether the cell holds a number, perhaps with a unit, or a time stamp."""
    cell = tidy(cell[:80])
    if CLOCK.fullmatch(cell):
        return True
    if number := _NUMBER.fullmatch(cell):
        unit = number["unit"]
        return not unit or units.is_time_unit(unit) or units.speed_unit_in(unit) is not None
    return False


def shown(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else cell[:40] + "…")


@dataclass
class Numbers:
    """A column of numbers, before it is known what a mark as in 1,234 or 1.234 means."""

    what: str
    cells: list[str]
    lines: list[int]
    unit: str | None = None

    def __post_init__(self) -> None:
        # The whole column as one string answers most questions without a loop over its cells.
        self._text = "\n".join(self.cells)
        if re.search(r"[^0-9.,eE+\n-]", self._text):
            self._strip_units()
        self.decimal_marks = {mark for mark in ".," if self._proves_decimal(mark)}

    def _strip_units(self) -> None:
        digits, seen = [], {}
        for index, cell in enumerate(self.cells):
            number = _NUMBER.fullmatch(tidy(cell))
            if not number:
                raise self._not_a_number(index)
            digits.append(re.sub("[ '’]", "", number["digits"]))
            if number["unit"] and number["unit"] not in seen:
                seen[number["unit"]] = index
        for text, index in seen.items():
            if self.what == "speed":
                unit = units.speed_unit_in(text)
            else:
                unit = units.time_unit_in(text) if units.is_time_unit(text) else None
            if unit is None:
                raise self._not_a_number(index)
            if self.unit not in (None, unit):
                raise BadInput(
                    f"line {self.lines[index]}: {shown(self.cells[index])} is in {unit}, but the column is "
                    f"in {self.unit}. Use one unit throughout."
                )
            self.unit = unit
        self.cells, self._text = digits, "\n".join(digits)

    def _proves_decimal(self, mark: str) -> bool:
        """Whether some cell has this mark where it cannot group thousands."""
        proof = (
            rf"[{mark}](?:\d{{1,2}}|\d{{4,}}|\d+[eE].*)$|^[+-]?(?:0?|\d{{4,}}|.*[^\d{mark}\n+-]\d+)[{mark}]\d"
        )
        return mark in self._text and re.search(proof, self._text, re.MULTILINE) is not None

    @property
    def doubtful_mark(self) -> str | None:
        """The mark, if this column alone cannot tell whether it is a decimal sign."""
        return None if self.decimal_marks else next((mark for mark in ".," if mark in self._text), None)

    def first_with(self, mark: str) -> str:
        index = next(index for index, cell in enumerate(self.cells) if mark in cell)
        return f"line {self.lines[index]}: {shown(self.cells[index])}"

    def read(self, grouping: str | None) -> Floats:
        """The values, where `grouping` is the mark that groups thousands if it stands where it could."""
        cells = self.cells
        if "," in self._text and "." in self._text:
            cells = [_ungrouped(c, min(".,", key=c.find)) if "," in c and "." in c else c for c in cells]
        if grouping and grouping in self._text:
            cells = [_ungrouped(cell, grouping) for cell in cells]
        if "," in self._text:
            cells = [cell.replace(",", ".") for cell in cells]
        values = np.fromiter(map(_float_or_nan, cells), np.float64, len(cells))
        if not np.isfinite(values).all():
            raise self._not_a_number(int(np.argmin(np.isfinite(values))))
        return values

    def _not_a_number(self, index: int) -> BadInput:
        cell = self.cells[index]
        found = f"{shown(cell)} is not a {self.what}" if cell.strip() else f"the {self.what} is empty"
        return BadInput(f"line {self.lines[index]}: {found}. Write a number there, or delete the row.")


def other_mark(mark: str) -> str:
    return "," if mark == "." else "."


def _ungrouped(cell: str, mark: str) -> str:
    whole = cell.partition(other_mark(mark))[0]
    return cell.replace(mark, "") if _GROUPED[mark].fullmatch(whole) else cell


def _float_or_nan(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return float("nan")
