"""A speed over time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
KMH_PER_M_S = 3.6


@dataclass(frozen=True, eq=False)
class SpeedTrace:
    """Linear between rows. Time starts at zero and rises strictly."""

    name: str
    time_s: Floats
    speed_m_s: Floats
    # How a file was understood, for the user to check.
    notes: tuple[str, ...] = ()

    @property
    def duration_s(self) -> float:
        return float(self.time_s[-1])

    @property
    def top_speed_kmh(self) -> float:
        return float(np.abs(self.speed_m_s).max()) * KMH_PER_M_S

    @property
    def distance_km(self) -> float:
        """Distance travelled, with reversing counted as travel."""
        before, after = self.speed_m_s[:-1], self.speed_m_s[1:]
        span = np.abs(before) + np.abs(after)
        reverses = before * after < 0
        mean = np.divide(before**2 + after**2, 2 * span, out=span / 2, where=reverses)
        return float(mean @ np.diff(self.time_s)) / 1000

    @property
    def acceleration_m_s2(self) -> Floats:
        """The slope from each row to the next."""
        return np.diff(self.speed_m_s) / np.diff(self.time_s)
