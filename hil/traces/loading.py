"""From a cycle's name or a file to a checked speed trace."""

from pathlib import Path

import numpy as np

from hil.errors import BadInput
from hil.traces import columns, cycles, units
from hil.traces.cells import read_cells
from hil.traces.speed_trace import Floats, SpeedTrace
from hil.traces.stamps import stamp_seconds
from hil.traces.table import find_table
from hil.traces.values import Numbers, other_mark, shown

DURATION_MAX_S = 30 * 86_400
SPEED_MAX_M_S = 1000.0


class NeedsRig(BadInput):
    """The trace is a shaft speed, which only a rig can turn into a road speed."""


def load_speed_trace(
    name_or_path: str,
    column: str | None = None,
    unit: str | None = None,
    metres_per_radian: float | None = None,
) -> SpeedTrace:
    """A built-in cycle, or a file. `FILE#SHEET` picks one sheet of a spreadsheet.

    `column` (a name, or a number from 1) and `unit` settle what the file leaves open.
    `metres_per_radian` turns a shaft speed into a road speed.
    """
    if trace := cycles.built_in(name_or_path):
        return trace
    unit = units.speed_unit_option(unit) if unit is not None else None
    path, sheet = _locate(name_or_path)
    try:
        return _read(path, sheet, column, unit, metres_per_radian)
    except BadInput as error:
        raise type(error)(f"{path}: {error}") from None


def _locate(text: str) -> tuple[Path, str | None]:
    book, _, sheet = text.rpartition("#")
    try:
        if text and Path(text).expanduser().exists():
            return Path(text).expanduser(), None
        if book and Path(book).expanduser().is_file():
            return Path(book).expanduser(), sheet
    except (OSError, RuntimeError) as error:
        raise BadInput(f"The cycle {shown(text)} cannot be opened: {error}") from None
    raise BadInput(f"The cycle {text!r} is neither a file nor one of {', '.join(cycles.NAMES)}.")


def _read(
    path: Path, sheet: str | None, column: str | None, unit: str | None, metres_per_radian: float | None
) -> SpeedTrace:
    cells = read_cells(path, sheet)
    table = find_table(cells.rows)
    segments = None if column else columns.segment_columns(table)
    if segments:
        chosen = segments
    else:
        time = columns.time_column(table)
        chosen = [time, columns.speed_column(table, time, column, unit is not None)]
    notes: list[str] = []
    lines, (time_cells, *speed_cells) = table.take(chosen, notes)
    time_name, *speed_names = (table.names[index] for index in chosen)

    speeds = [
        Numbers("speed", values, lines, units.speed_unit_in(name))
        for name, values in zip(speed_names, speed_cells, strict=True)
    ]
    unit = _settle_unit({speed.unit for speed in speeds}, unit, table.title(chosen[1]))
    times = (
        None if ":" in time_cells[0] else Numbers("time", time_cells, lines, units.time_unit_in(time_name))
    )
    marks = {mark for numbers in (times, *speeds) if numbers for mark in numbers.decimal_marks}

    if times is None:
        time_s, time_unit = stamp_seconds(time_name, time_cells, lines), "time stamps"
    else:
        time_s = _times(times, marks) * units.TIME_UNITS[times.unit or "s"]
        if times.unit is None:
            _refuse_unlikely_seconds(time_s, table.title(chosen[0]), is_duration=bool(segments))
        time_unit = times.unit or "s (the file names no time unit)"
    scale = _metres_per_second(unit, metres_per_radian)
    speed_m_s = [_speeds(speed, marks, unit) * scale for speed in speeds]
    notes[:0] = [
        f"Read as {cells.form}, lines {lines[0]} to {lines[-1]}.",
        f"{'Segment durations' if segments else 'Time'}: {table.title(chosen[0])}, in {time_unit}.",
        f"Speed: {columns.listed(table, chosen[1:])}, in {unit}.",
    ]
    if segments:
        time_s, speed = _join_segments(time_s, speed_m_s[0], speed_m_s[1], lines, notes)
        lines = [lines[0], *lines]
    else:
        speed = speed_m_s[0]
        if time_s[0] != 0:
            notes.append(f"Time counts from the first row, {shown(time_cells[0])}.")
    name = path.name if sheet is None else f"{path.name}#{sheet}"
    return SpeedTrace(name, *_checked(time_s, speed, lines), tuple(notes))


def _settle_unit(stated: set[str | None], option: str | None, title: str) -> str:
    in_file = {unit for unit in stated if unit}
    if len(in_file) > 1:
        raise BadInput(f"its speeds are in {' and '.join(sorted(in_file))}. Use one unit throughout.")
    if in_file and option not in (None, *in_file):
        raise BadInput(f"{title} is in {in_file.pop()}, but --speed-unit says {option}. Correct one of them.")
    if option is None and not in_file:
        raise BadInput(f"it does not state the unit of {title}. Add --speed-unit with {units.UNIT_CHOICES}.")
    return option or in_file.pop()


def _metres_per_second(unit: str, metres_per_radian: float | None) -> float:
    if unit in units.ROAD_UNITS:
        return units.ROAD_UNITS[unit]
    if metres_per_radian is None:
        raise NeedsRig(
            f"a speed in {unit} needs a rig with a wheel radius and gear ratio. Choose with --rig."
        )
    return units.SHAFT_UNITS[unit] * metres_per_radian


def _grouping(marks: set[str]) -> str | None:
    """The mark that groups thousands, given the decimal marks in evidence."""
    return other_mark(next(iter(marks))) if len(marks) == 1 else None


def _times(times: Numbers, marks: set[str]) -> Floats:
    mark = times.doubtful_mark
    if mark is None:
        return times.read(_grouping(times.decimal_marks))
    # 999 followed by 1,000 rises in only one of the two readings.
    preferred = times.read(_grouping(marks))
    if (np.diff(preferred) >= 0).all():
        return preferred
    alternative = times.read(None if _grouping(marks) == mark else mark)
    return alternative if (np.diff(alternative) >= 0).all() else preferred


def _refuse_unlikely_seconds(values: Floats, title: str, is_duration: bool) -> None:
    """Spreadsheets count days and many loggers milliseconds since 1970, and neither says so."""
    if not is_duration and (0 < values[-1] - values[0] < 1 or values[0] > 1e11):
        raise BadInput(
            f"{title} runs from {values[0]:.12g} to {values[-1]:.12g}, which does not look like seconds. "
            "Put the unit in its name: time_s, time_ms or time_days."
        )


def _speeds(speeds: Numbers, marks: set[str], unit: str) -> Floats:
    if unit in units.ROAD_UNITS:  # No road speed has thousands.
        return speeds.read(None)
    mark = speeds.doubtful_mark
    if mark and len(marks) != 1:
        raise BadInput(
            f"{speeds.first_with(mark)} may be a decimal number or thousands of {unit}. "
            "Save the file without thousands separators, or with another number of decimals."
        )
    return speeds.read(_grouping(speeds.decimal_marks or marks))


def _join_segments(
    duration_s: Floats, start: Floats, end: Floats, lines: list[int], notes: list[str]
) -> tuple[Floats, Floats]:
    if (duration_s <= 0).any():
        raise BadInput(f"line {lines[int(np.argmax(duration_s <= 0))]}: a duration must be above zero.")
    jumps = np.flatnonzero(start[1:] != end[:-1])
    if jumps.size:
        notes.append(
            f"{jumps.size} segment(s), first on line {lines[jumps[0] + 1]}, start at another speed than the "
            "one before ends at. They ramp from where that one ends."
        )
    return np.append(0.0, np.cumsum(duration_s)), np.append(start[0], end)


def _checked(time_s: Floats, speed_m_s: Floats, lines: list[int]) -> tuple[Floats, Floats]:
    if (too_fast := np.abs(speed_m_s) > SPEED_MAX_M_S).any():
        raise BadInput(
            f"line {lines[int(np.argmax(too_fast))]}: the speed is over the limit of {SPEED_MAX_M_S:g} m/s. "
            "Check the value and its unit."
        )
    if (too_late := np.abs(time_s / 2 - time_s[0] / 2) > DURATION_MAX_S / 2).any():
        raise BadInput(
            f"line {lines[int(np.argmax(too_late))]}: the time is over the limit of 30 days from the start. "
            "If it is not in seconds, name the column like time_ms."
        )
    # Time stamps lose digits below a microsecond or so; rounding restores steps such as 0.1 s.
    time_s = np.round(time_s - time_s[0], 6) if time_s[0] else time_s
    step_s = np.diff(time_s)
    repeated = (step_s == 0) & (np.diff(speed_m_s) == 0)
    if (wrong := (step_s <= 0) & ~repeated).any():
        index = int(np.argmax(wrong))
        problem = (
            f"time goes back from {time_s[index]:g} s to {time_s[index + 1]:g} s"
            if step_s[index] < 0
            else f"a second speed is given for {time_s[index]:g} s"
        )
        raise BadInput(f"line {lines[index + 1]}: {problem}. Time must rise from each row to the next.")
    keep = np.append(True, ~repeated)
    if keep.sum() < 2:
        raise BadInput(f"it has only one row of data, on line {lines[0]}. A trace needs at least two.")
    return time_s[keep], speed_m_s[keep]
