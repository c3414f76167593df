"""Plots as inline SVG. Long series are thinned to each pixel's minimum and maximum, so no peak is lost."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from hil.recording.messages import Floats
from hil.report.axis import Axis

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f6d00", "#555555")
INK, GREY, RED = "#1c2430", "#8792a2", "#c62828"
FULL_WIDTH = 1120
_CHARACTER_PX = 6.6
_Kind = Literal["line", "band", "points", "bars", "interval", "hline", "vline", "span"]


@dataclass
class _Mark:
    kind: _Kind
    x: Floats
    y: Floats
    upper: Floats
    label: str
    color: str
    dashed: bool


class Plot:
    """Each method adds a mark and returns the plot. A mark with a label appears in the legend."""

    def __init__(
        self,
        title: str,
        x_label: str = "",
        y_label: str = "",
        *,
        log_x: bool = False,
        log_y: bool = False,
        height: int = 250,
        x_range: tuple[float, float] | None = None,
        y_range: tuple[float, float] | None = None,
        categories: Sequence[str] = (),
    ) -> None:
        self.title, self.x_label, self.y_label = title, x_label, y_label
        self.log_x, self.log_y, self.height = log_x, log_y, height
        self.x_range, self.y_range, self.categories = x_range, y_range, categories
        self._marks: list[_Mark] = []

    def line(
        self, x: ArrayLike, y: ArrayLike, label: str = "", color: str = "", dashed: bool = False
    ) -> Self:
        """NaN leaves a gap."""
        return self._add("line", x, y, (), label, color, dashed)

    def band(self, x: ArrayLike, low: ArrayLike, high: ArrayLike, label: str = "", color: str = "") -> Self:
        return self._add("band", x, low, high, label, color)

    def points(self, x: ArrayLike, y: ArrayLike, label: str = "", color: str = "") -> Self:
        return self._add("points", x, y, (), label, color)

    def histogram(self, edges: ArrayLike, counts: ArrayLike, label: str = "", color: str = "") -> Self:
        return self._add("bars", edges, counts, (), label, color)

    def interval(self, y: float, middle: float, low: float, high: float, color: str = COLORS[0]) -> Self:
        """A horizontal error bar."""
        return self._add("interval", [low, middle, high], [y], (), "", color)

    def hline(self, y: float, label: str = "", color: str = RED) -> Self:
        return self._add("hline", (), [y], (), label, color, True)

    def vline(self, x: ArrayLike, label: str = "", color: str = RED) -> Self:
        """One vertical line, or many."""
        return self._add("vline", x, (), (), label, color, True)

    def span(self, start: ArrayLike, end: ArrayLike, label: str = "", color: str = GREY) -> Self:
        """Shades one range of x, or many."""
        return self._add("span", start, (), end, label, color)

    def _add(
        self,
        kind: _Kind,
        x: ArrayLike,
        y: ArrayLike,
        upper: ArrayLike,
        label: str,
        color: str,
        dashed: bool = False,
    ) -> Self:
        # A band and a line with one label are one series.
        same = [mark.color for mark in self._marks if label and mark.label == label]
        used = {mark.color for mark in self._marks}
        color = color or next(
            iter(same or [c for c in COLORS if c not in used]), COLORS[len(self._marks) % 8]
        )
        xs, ys, uppers = (np.asarray(values, np.float64).ravel() for values in (x, y, upper))
        self._marks.append(_Mark(kind, xs, ys, uppers, label, color, dashed))
        return self

    def svg(self, width: int = FULL_WIDTH) -> str:
        """Stands alone as an .svg file too."""
        left = max(68.0, 18 + _CHARACTER_PX * max((len(_short(c)) for c in self.categories), default=0))
        right = width - 16
        legend, top = self._legend(left, right)
        height = self.height + int(top) - 32
        bottom = height - (40 if self.x_label else 24)
        x_axis = Axis(self._extent_x(), (left, right), self.log_x, 0.05 if self._has_loose_points() else 0)
        y_axis = Axis(self._extent_y(), (bottom, top), self.log_y, 0 if self.y_range else 0.06)
        y_ticks = [
            (y_axis.at(-row), _short(name)) for row, name in enumerate(self.categories)
        ] or y_axis.ticks(34)
        x_ticks = x_axis.ticks(75)
        grid = [f"M{x:.1f} {top}V{bottom}" for x, _ in x_ticks] + [
            f"M{left} {y:.1f}H{right}" for y, _ in y_ticks
        ]
        box = f'x="{left}" y="{top}" width="{right - left}" height="{bottom - top}"'
        marks = "".join(_draw(mark, x_axis, y_axis, (left, right, top, bottom)) for mark in self._marks)
        return "".join(
            [
                f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img" '
                f'aria-label="{escape(self.title)}" '
                'font-family="system-ui,sans-serif" font-size="12" fill="#4a5565">',
                f'<rect width="{width}" height="{height}" fill="#fff"/>',
                _text(left, 19, self.title, f'font-size="14" font-weight="600" fill="{INK}"'),
                legend,
                f'<path d="{"".join(grid)}" stroke="#e8ebf0"/><rect {box} fill="none" stroke="#c5ccd6"/>',
                *(_text(x, bottom + 16, text, 'text-anchor="middle"') for x, text in x_ticks),
                *(_text(left - 7, y + 4, text, 'text-anchor="end"') for y, text in y_ticks),
                _text((left + right) / 2, height - 7, self.x_label, 'text-anchor="middle"'),
                _text(-(top + bottom) / 2, 14, self.y_label, 'text-anchor="middle" transform="rotate(-90)"'),
                # A nested viewport clips without an id, which would have to be unique in the page.
                f'<svg {box} viewBox="{left} {top} {right - left} {bottom - top}" fill="none" '
                f'stroke-linejoin="round">{marks}</svg></svg>',
            ]
        )

    def _has_loose_points(self) -> bool:
        return self.x_range is None and any(
            mark.kind in ("points", "interval", "bars") for mark in self._marks
        )

    def _extent_x(self) -> Floats:
        spans = [mark.upper for mark in self._marks if mark.kind == "span"]
        return np.array(self.x_range or np.concatenate([[], *(mark.x for mark in self._marks), *spans]))

    def _extent_y(self) -> Floats:
        uppers = [mark.upper for mark in self._marks if mark.kind == "band"]
        floor = [0.6 if self.log_y else 0.0] if any(mark.kind == "bars" for mark in self._marks) else []
        return np.array(self.y_range or np.concatenate([floor, *(mark.y for mark in self._marks), *uppers]))

    def _legend(self, left: float, right: float) -> tuple[str, float]:
        """Beside the title where it fits, otherwise in rows below it. Also gives the top of the axes."""
        entries = {mark.label: mark for mark in self._marks if mark.label}
        widths = [40 + _CHARACTER_PX * len(_short(label)) for label in entries]
        beside = left + 8 * len(self.title) + 20 + sum(widths) <= right
        x, y = (right - sum(widths) + 16, 19.0) if beside else (left, 38.0)
        parts = []
        for (label, mark), width in zip(entries.items(), widths, strict=True):
            if not beside and x + width > right:
                x, y = left, y + 17
            wide = mark.kind in ("band", "span", "bars")
            style = 'stroke-width="10" opacity=".4"' if wide else f'stroke-width="2.5"{_dashes(mark)}'
            swatch = f'<path d="M{x:.0f} {y - 4}h17" stroke="{escape(mark.color)}" {style}/>'
            parts.append(swatch + _text(x + 22, y, _short(label)))
            x += width
        return "".join(parts), y + 11 if entries else 30.0


def intervals(
    title: str, rows: Sequence[tuple[str, float, float, float]], x_label: str = "", mark: float | None = None
) -> Plot:
    """One row for each (name, estimate, low, high), with a line at `mark`, such as zero."""
    names = [row[0] for row in rows]
    plot = Plot(title, x_label, height=80 + 26 * len(rows), y_range=(0.4 - len(rows), 0.6), categories=names)
    if mark is not None:
        plot.vline(mark, color=GREY)
    for row, (_, middle, low, high) in enumerate(rows):
        plot.interval(-row, middle, low, high)
    return plot


def _draw(mark: _Mark, x_axis: Axis, y_axis: Axis, frame: tuple[float, float, float, float]) -> str:
    left, right, top, bottom = frame
    x, y, color = x_axis.place(mark.x), y_axis.place(mark.y), escape(mark.color)
    stroke = f'stroke="{color}" stroke-width="1.3"{_dashes(mark)}'
    dots = f'stroke="{color}" stroke-linecap="round" stroke-width'
    match mark.kind:
        case "line":
            # A lone sample between two gaps shows as a dot.
            path = "".join(f"M{_joined(*_thinned(*run))}h0" for run in _unbroken(x, y))
            return f'<path d="{path}" {stroke} stroke-linecap="{"butt" if mark.dashed else "round"}"/>'
        case "band":
            path = "".join(_outline(*run) for run in _unbroken(x, y, y_axis.place(mark.upper)))
            return f'<path d="{path}" fill="{color}" fill-opacity=".2"/>'
        case "points":
            spots = np.unique(np.column_stack([x, y])[np.isfinite(x + y)].round(), axis=0)
            return f'<path d="{"".join(f"M{a:.0f} {b:.0f}h0" for a, b in spots)}" {dots}="6" opacity=".8"/>'
        case "bars":
            bars = zip(x[:-1], x[1:], y, mark.y, strict=True)
            path = "".join(
                f"M{a:.1f} {bottom}V{h:.1f}H{b:.1f}V{bottom}"
                for a, b, h, n in bars
                if n > 0 and np.isfinite(a + b + h)
            )
            return f'<path d="{path}" fill="{color}" fill-opacity=".55"/>'
        case "interval":
            whisker = (
                f"M{x[0]:.1f} {y[0] - 4:.1f}v8m0 -4H{x[2]:.1f}m0 -4v8" if np.isfinite(x[0] + x[2]) else ""
            )
            dot = f"M{x[1]:.1f} {y[0]:.1f}h0" if np.isfinite(x[1]) else ""
            return f'<path d="{whisker}" {stroke}/><path d="{dot}" {dots}="9"/>'
        case "hline":
            return f'<path d="M{left} {y[0]:.1f}H{right}" {stroke}/>' if np.isfinite(y[0]) else ""
        case "vline":
            path = "".join(f"M{at:.0f} {top}V{bottom}" for at in np.unique(x[np.isfinite(x)].round()))
            return f'<path d="{path}" {stroke} opacity=".7"/>'
        case "span":
            ends = np.column_stack([x, np.maximum(x_axis.place(mark.upper), x + 1)])
            ends = np.unique(ends[np.isfinite(ends).all(axis=1)].round(), axis=0)
            path = "".join(f"M{a:.0f} {top}H{b:.0f}V{bottom}H{a:.0f}z" for a, b in ends)
            return f'<path d="{path}" fill="{color}" fill-opacity=".16"/>'


def _unbroken(*series: Floats) -> list[list[Floats]]:
    """The stretches in which all series are finite. Gaps narrower than half a pixel are closed."""
    kept = np.flatnonzero(np.isfinite(sum(series)))
    breaks = np.flatnonzero((np.diff(kept) > 1) & (np.abs(np.diff(series[0][kept])) >= 0.5)) + 1
    return [[values[part] for values in series] for part in np.split(kept, breaks) if part.size]


def _pixel_starts(x: Floats) -> np.typing.NDArray[np.intp]:
    return np.flatnonzero(np.diff(np.floor(x), prepend=np.nan))


def _thinned(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    starts = _pixel_starts(x)
    if len(x) <= 2 * len(starts):
        return x, y
    low, high = np.minimum.reduceat(y, starts), np.maximum.reduceat(y, starts)
    rising = y[starts] <= y[np.append(starts[1:], len(y)) - 1]
    ends = np.column_stack([np.where(rising, low, high), np.where(rising, high, low)])
    return np.repeat(x[starts], 2), ends.ravel()


def _outline(x: Floats, low: Floats, high: Floats) -> str:
    starts = _pixel_starts(x)
    # Pixels count downwards.
    x, low, high = x[starts], np.maximum.reduceat(low, starts), np.minimum.reduceat(high, starts)
    return f"M{_joined(np.append(x, x[::-1]), np.append(low, high[::-1]))}z"


def _joined(x: Floats, y: Floats) -> str:
    # Of a level stretch, only the ends are needed.
    y = y.round(1)
    keep = np.ones(len(y), bool)
    keep[1:-1] = (y[1:-1] != y[:-2]) | (y[1:-1] != y[2:]) | (np.diff(x)[:-1] * np.diff(x)[1:] < 0)
    return " ".join(f"{a:.1f} {b:.1f}" for a, b in zip(x[keep].tolist(), y[keep].tolist(), strict=True))


def _dashes(mark: _Mark) -> str:
    return ' stroke-dasharray="5 3"' if mark.dashed else ""


def _short(label: str) -> str:
    return label if len(label) <= 44 else label[:43] + "…"


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>' if text else ""
