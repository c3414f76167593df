"""A run's latency and lateness, counted in bins 2 % wide so that memory stays flat however long it lasts."""

from math import expm1, log

import numpy as np

from safety.core.records import Record, fields, new_record

# Up to about a minute.
BINS, BINS_PER_E, FINEST_US = 1024, 50.0, 0.1
QUANTILES = {"p50": 0.5, "p99": 0.99, "p999": 0.999, "max": 1.0}
_SHARES = tuple(QUANTILES.values())
MEASURES = ("latency_us", "lateness_us")


def new_timing() -> Record:
    each = fields("longest", 2) + fields("counts", (2, BINS)) + fields("quantiles", (2, len(QUANTILES)))
    return new_record(np.dtype(fields("ticks missed") + each))


def count_tick(timing: Record, latency_us: float, lateness_us: float, missed: int) -> None:
    timing.ticks += 1.0
    timing.missed += missed
    for measure, microseconds in enumerate((latency_us, lateness_us)):
        index = int(BINS_PER_E * log(1.0 + microseconds / FINEST_US))
        timing.counts[measure, min(index, BINS - 1)] += 1.0
        timing.longest[measure] = max(timing.longest[measure], microseconds)


def find_quantiles(w: Record) -> None:
    """The upper edge of the bin that holds each. It is compiled, as a status request must fit between ticks."""
    timing = w.timing
    for measure in range(len(timing.longest)):
        counts, longest = timing.counts[measure], timing.longest[measure]
        bins, below = 0, 0.0
        for column, share in enumerate(_SHARES):
            while below < share * timing.ticks:
                below += counts[bins]
                bins += 1
            edge = min(FINEST_US * expm1(bins / BINS_PER_E), longest) if bins < BINS else longest
            timing.quantiles[measure, column] = int(10.0 * edge + 0.5) / 10.0
