"""Which columns hold the time and the speed. Where that is open, the user is asked."""

from hil.errors import BadInput
from hil.traces import units
from hil.traces.table import Table

_LISTED_MAX = 30


def segment_columns(table: Table) -> list[int] | None:
    """Duration, start speed and end speed, if the table lists segments instead of points in time."""
    found = [
        [column for column, name in enumerate(table.names) if fits(name)]
        for fits in (
            units.names_duration,
            lambda name: units.names_speed(name) and units.has_word(name, "start|initial|from|begin"),
            lambda name: units.names_speed(name) and units.has_word(name, "end|final|to"),
        )
    ]
    return [columns[0] for columns in found] if all(len(columns) == 1 for columns in found) else None


def time_column(table: Table) -> int:
    names = table.names
    durations = [column for column, name in enumerate(names) if units.names_duration(name)]
    for fits in (
        lambda name: units.names_time(name) and units.time_unit_in(name),
        units.names_time,
        units.time_unit_in,
        lambda name: units.has_word(name, "date|datum"),
    ):
        for column in table.filled:
            if column not in durations and fits(names[column]):
                return column
    first = table.filled[0]
    counts_rows = units.has_word(names[first], "index|row|sample|step|no|id|distance|km|m")
    if len(names) < 2 or durations or counts_rows or units.names_speed(names[first]):
        raise BadInput(
            f"it needs a time column and a speed column, but has {listed(table)}. "
            "Name them like time_s and speed_kmh."
        )
    return first


def speed_column(table: Table, time: int, wanted: str | None, unit_given: bool) -> int:
    others = [column for column in range(len(table.names)) if column != time]
    if not others:
        raise BadInput(f"it has no speed column, only {listed(table)}. Add one, named like speed_kmh.")
    if wanted is not None:
        return _named(table, others, wanted)
    speeds = [column for column in others if units.names_speed(table.names[column])]
    candidates = speeds or [column for column in others if column in table.filled] or others
    if len(candidates) == 1:
        return candidates[0]
    lacks_unit = not unit_given and not all(units.speed_unit_in(table.names[c]) for c in candidates)
    raise BadInput(
        f"several columns could be the speed: {listed(table, candidates)}. Choose one with --speed-column"
        + (f", and give its unit with --speed-unit ({units.UNIT_CHOICES})." if lacks_unit else ".")
    )


def _named(table: Table, others: list[int], wanted: str) -> int:
    names = table.names
    asked = units.words(wanted)
    for found in (
        [column for column in others if names[column] == wanted],
        [column for column in others if units.words(names[column]) == asked],
        [column for column in others if wanted.strip() == str(column + 1)],
        [column for column in others if units.words(names[column]).startswith(asked + " ")],
    ):
        if len(found) == 1:
            return found[0]
        if found:
            numbers = " or ".join(str(column + 1) for column in found)
            raise BadInput(f"--speed-column {wanted!r} fits several columns. Give its number: {numbers}.")
    raise BadInput(f"--speed-column {wanted!r} is none of its speed columns: {listed(table, others)}.")


def listed(table: Table, columns: list[int] | None = None) -> str:
    columns = list(range(len(table.names))) if columns is None else columns
    more = f" and {len(columns) - _LISTED_MAX} more" if len(columns) > _LISTED_MAX else ""
    return ", ".join(table.title(column) for column in columns[:_LISTED_MAX]) + more
