"""Summaries of a stream of blocks whose size does not depend on the stream's length."""

import numpy as np
from numpy.typing import NDArray

from hil.recording.messages import Floats

BINS = 2400


class Envelopes:
    """Each series' minimum and maximum in each of a fixed number of time bins, so every peak is kept."""

    def __init__(self, start_s: float, end_s: float) -> None:
        self._start_s, self._bins_per_s = start_s, (BINS - 1) / max(end_s - start_s, 1e-9)
        self._time_s = np.full(BINS, np.nan)
        self._low: dict[str, Floats] = {}
        self._high: dict[str, Floats] = {}
        self._starts: NDArray[np.intp] = np.zeros(0, np.intp)
        self._bins = self._starts

    def begin_block(self, time_s: Floats) -> None:
        bins = np.clip(np.nan_to_num((time_s - self._start_s) * self._bins_per_s), 0, BINS - 1).astype(
            np.intp
        )
        self._starts = np.flatnonzero(np.diff(bins, prepend=-1))
        self._bins = bins[self._starts]
        self._time_s[self._bins] = np.fmin(self._time_s[self._bins], time_s[self._starts])

    def add(self, name: str, values: Floats) -> None:
        """`values` are labels by ticks."""
        for kept, extreme in ((self._low, np.fmin), (self._high, np.fmax)):
            if name not in kept:
                kept[name] = np.full((len(values), BINS), np.nan)
            found = extreme.reduceat(values, self._starts, axis=1)
            kept[name][:, self._bins] = extreme(kept[name][:, self._bins], found)

    def band(self, name: str, index: int = 0) -> tuple[Floats, Floats, Floats]:
        """Time, minimum and maximum."""
        filled = ~np.isnan(self._time_s)
        if name not in self._low:
            return np.zeros(0), np.zeros(0), np.zeros(0)
        return self._time_s[filled], self._low[name][index, filled], self._high[name][index, filled]

    def line(self, name: str, index: int = 0) -> tuple[Floats, Floats]:
        """A line through both extremes of each bin."""
        time_s, low, high = self.band(name, index)
        falls = np.diff(low, prepend=low[:1]) < 0
        ends = np.column_stack([np.where(falls, high, low), np.where(falls, low, high)])
        return np.repeat(time_s, 2), ends.ravel()

    def extremes(self, name: str, index: int = 0) -> tuple[float, float]:
        """NaN if the series never had a value."""
        _, low, high = self.band(name, index)
        return float(np.fmin.reduce(low, initial=np.nan)), float(np.fmax.reduce(high, initial=np.nan))

    def peak(self, name: str, index: int = 0) -> float:
        return float(np.max(np.abs(self.extremes(name, index))))


class Durations:
    """A histogram of times from 0.1 µs to 100 s, in bins half a percent wide."""

    _PER_DECADE, _FIRST_DECADE, _DECADES = 480, -1, 9

    def __init__(self) -> None:
        self._counts = np.zeros(self._PER_DECADE * self._DECADES, np.int64)
        self.max_us = float("nan")

    def add(self, values_us: Floats) -> None:
        values_us = values_us[np.isfinite(values_us)]
        if values_us.size:
            self.max_us = float(np.fmax(self.max_us, values_us.max()))
            decades = np.log10(np.maximum(values_us, 10.0**self._FIRST_DECADE)) - self._FIRST_DECADE
            bins = np.minimum(decades * self._PER_DECADE, len(self._counts) - 1).astype(np.intp)
            self._counts += np.bincount(bins, minlength=len(self._counts))

    def percentile_us(self, percent: float) -> float:
        """The upper edge of its bin, so it errs on the slow side."""
        cumulative = np.cumsum(self._counts)
        edge = int(np.searchsorted(cumulative, percent / 100 * cumulative[-1])) + 1
        edge_us = np.round(10 ** (edge / self._PER_DECADE + self._FIRST_DECADE), 1)
        return float(np.minimum(self.max_us, edge_us))

    def coarse(self, per_decade: int = 20) -> tuple[Floats, NDArray[np.int64]]:
        """Edges and counts over the range that holds any."""
        counts = self._counts.reshape(-1, self._PER_DECADE // per_decade).sum(axis=1)
        used = np.flatnonzero(counts)
        first, last = (used[0], used[-1] + 1) if used.size else (0, 0)
        return 10 ** (np.arange(first, last + 1) / per_decade + self._FIRST_DECADE), counts[first:last]
