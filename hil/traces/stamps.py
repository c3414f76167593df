"""Time stamps and clock times as seconds."""

import datetime
import re

import numpy as np

from hil.errors import BadInput
from hil.traces.speed_trace import Floats
from hil.traces.values import CLOCK, shown, tidy

_DAY_S = 86_400


def stamp_seconds(name: str, cells: list[str], lines: list[int]) -> Floats:
    """Seconds from the first row's day."""
    clock_s = np.empty(len(cells))
    dates: list[str] = []
    for index, cell in enumerate(cells):
        stamp = CLOCK.fullmatch(tidy(cell))
        if not stamp or (dates and bool(stamp["date"]) != bool(dates[0])):
            raise BadInput(
                f"line {lines[index]}: {shown(cell)} is not a time stamp like {shown(cells[0])}. "
                "Correct it, or delete the row."
            )
        clock_s[index] = _clock_seconds(stamp, name, lines[index])
        dates.append(stamp["date"])
    if not dates[0]:
        passes_midnight = np.diff(clock_s, prepend=clock_s[0]) < -23 * 3600
        return clock_s + _DAY_S * np.cumsum(passes_midnight)
    if len(set(dates)) == 1:
        return clock_s
    # 01/02 followed by 02/02 is a day or a month later. No trace pauses for a month, so the shorter holds.
    readings = [days for dayfirst in (False, True) if (days := _days(dates, dayfirst)) is not None]
    if not readings:
        raise BadInput(f"the dates from line {lines[0]} on cannot be read. Write them as 2024-01-31.")
    return clock_s + _DAY_S * min(readings, key=lambda days: float(np.abs(days).max()))


def _clock_seconds(stamp: re.Match[str], name: str, line: int) -> float:
    first, second = int(stamp["first"]), float(stamp["second"].replace(",", "."))
    if not (stamp["third"] or stamp["date"] or stamp["half"] or re.search("h:m", name.lower())):
        if stamp["second"].isdigit() and not re.search("m(in)?:s", name.lower()):
            raise BadInput(
                f"line {line}: {shown(stamp[0])} may be minutes and seconds or hours and minutes. "
                "Add (mm:ss) or (hh:mm) to the time column's name."
            )
        return 60 * first + second
    if not stamp["third"] and re.search("m:s", name.lower()) and not stamp["date"]:
        return 60 * first + second
    if stamp["half"]:
        first = first % 12 + (12 if stamp["half"].lower() == "pm" else 0)
    seconds = 3600 * first + 60 * second + float((stamp["third"] or "0").replace(",", "."))
    zone = stamp["zone"] or "Z"
    if zone[0] in "+-":
        seconds -= int(zone[0] + "1") * (3600 * int(zone[1:3]) + 60 * int(zone[-2:]))
    return seconds


def _days(dates: list[str], dayfirst: bool) -> Floats | None:
    from dateutil import parser

    def day(text: str) -> int:
        year_first = text[:4].isdigit()
        parsed = parser.parse(
            text, default=datetime.datetime(2000, 1, 1), dayfirst=dayfirst and not year_first
        )
        return parsed.toordinal()

    try:
        days = {text: day(text) for text in set(dates)}
    except (ValueError, OverflowError):
        return None
    return np.array([days[text] - days[dates[0]] for text in dates], dtype=np.float64)
