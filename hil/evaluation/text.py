"""Figures as text, for evaluations and studies."""

from collections.abc import Sequence
from math import isnan


def percent(share: float | None) -> str:
    return "-" if share is None or isnan(share) else f"{100 * share:.1f} %"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A line per row, with its label to the left and its figures to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([label.ljust(first), *map(str.rjust, cells, widths)]) for label, *cells in rows]
