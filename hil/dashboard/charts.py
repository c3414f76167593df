"""Which plots a run gets, and its ticks reduced to what they show."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from firmware_bridge.drives import Array

Json = dict[str, Any]
Series = Callable[[Array], Array]

# Each point is the least and the greatest value of this long, so that a one-tick peak stays visible.
BUCKET_S = 0.05


@dataclass
class Charts:
    """`layout` describes the plots to the page, and refers to `series` by number."""

    columns: list[Json]
    layout: list[Json] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)

    def field(self, name: str) -> list[tuple[Json, Series]]:
        def column(index: int) -> Series:
            return lambda rows: rows[:, index]

        return [(about, column(index)) for index, about in enumerate(self.columns) if about["field"] == name]

    def add(
        self,
        title: str,
        unit: str,
        lines: dict[str, Series],
        limits: list[float] | None = None,
        band: tuple[Series, ...] = (),
    ) -> None:
        numbers = range(len(self.series), len(self.series) + len(lines) + len(band))
        self.series += [*lines.values(), *band]
        chart = {"lines": dict(zip(lines, numbers, strict=False)), "band": list(numbers[len(lines) :])}
        self.layout.append({"title": title, "unit": unit, "limits": limits or [], **chart})

    def points(self, data: bytes) -> list[list[float | None]]:
        """One row for each bucket: its time, then each series' least values, then their greatest."""
        rows = np.frombuffer(data).reshape(-1, len(self.columns))
        starts = np.flatnonzero(np.diff(rows[:, 1] // BUCKET_S, prepend=-1))
        with np.errstate(all="ignore"):
            values = np.column_stack([series(rows) for series in self.series])
            extremes = [reduce.reduceat(values, starts) for reduce in (np.fmin, np.fmax)]
        table = np.column_stack([rows[starts, 1], *extremes]).round(5)
        points: list[list[float | None]] = np.where(np.isfinite(table), table, None).tolist()  # type: ignore[call-overload]
        return points


def charts_for(header: Json) -> Charts:
    charts, limits = Charts(header["columns"]), header["config"]["limits"]
    (running,), (authority,) = (
        [series for _, series in charts.field(name)] for name in ("running", "authority")
    )

    def while_running(series: Series) -> Series:
        return lambda rows: np.where(running(rows) > 0, series(rows), np.nan)

    def difference(one: Series, other: Series) -> Series:
        return while_running(lambda rows: one(rows) - other(rows))

    def edge(sign: int, level: Json, base: Series, feedforward: Series, beta: Series) -> Series:
        def at(rows: Array) -> Array:
            reach = (
                authority(rows) * beta(rows) * (np.abs(base(rows)) if level["relative"] else level["span"])
            )
            values: Array = base(rows) + feedforward(rows) + sign * reach
            return values

        return while_running(at)

    for (about, reference), (_, output) in zip(
        charts.field("reference"), charts.field("output"), strict=True
    ):
        charts.add(about["label"], about["unit"], {"reference": while_running(reference), "measured": output})
        charts.add(f"{about['label']} error", about["unit"], {"error": difference(reference, output)})
    parts = (charts.field(name) for name in ("applied", "base", "feedforward", "beta"))
    for level, (about, applied), *others in zip(header["levels"], *parts, strict=True):
        base, feedforward, beta = (series for _, series in others)
        band = tuple(edge(sign, level, base, feedforward, beta) for sign in (-1, 1))
        lines = {"base": while_running(base), "with residual": while_running(applied)}
        charts.add(about["label"], about["unit"], lines, band=band)
    for about, current in charts.field("current"):
        charts.add(
            f"current {about['label']}",
            "A",
            {"measured": current},
            [limits["drives"][about["label"]]["current_a"]],
        )
    charts.add("timing", "µs", {name: charts.field(f"{name}_us")[0][1] for name in ("latency", "lateness")})
    return charts
