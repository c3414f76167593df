"""Maps values to pixels, and chooses round ticks."""

import math

import numpy as np

from hil.recording.messages import Floats

_LARGEST = 1e150


class Axis:
    def __init__(self, values: Floats, pixels: tuple[float, float], log: bool, margin: float) -> None:
        self._log, self._pixels = log, pixels
        scaled = self._scaled(values)
        scaled = scaled[np.isfinite(scaled)]
        low, high = (float(scaled.min()), float(scaled.max())) if scaled.size else (0.0, 1.0)
        if high - low <= max(1e-9 * abs(high), 1 / _LARGEST):
            spread = abs(high) * 0.05 if abs(high) > 1e-100 else 1.0
            low, high = low - spread, high + spread
        self._low, self._high = low - margin * (high - low), high + margin * (high - low)

    def _scaled(self, values: Floats) -> Floats:
        values = np.where(np.isfinite(values), np.clip(values, -_LARGEST, _LARGEST), np.nan)
        return np.log10(np.where(values > 1 / _LARGEST, values, np.nan)) if self._log else values

    def place(self, values: Floats) -> Floats:
        """Pixels, or NaN for a value that the axis cannot show."""
        share = (self._scaled(values) - self._low) / (self._high - self._low)
        return self._pixels[0] + np.clip(share, -10, 10) * (self._pixels[1] - self._pixels[0])

    def at(self, value: float) -> float:
        return float(self.place(np.array([value], np.float64))[0])

    def ticks(self, spacing_px: float) -> list[tuple[float, str]]:
        most = max(2.0, abs(self._pixels[1] - self._pixels[0]) / spacing_px)
        if not self._log:
            values = _round_steps(self._low, self._high, most)
        elif self._high - self._low < 0.8:
            values = _round_steps(10**self._low, 10**self._high, most)
        else:
            decades = self._high - self._low
            factors = (1, 2, 5) if 3 * decades <= most + 1 else (1, 3) if decades < 2 else (1,)
            powers = range(math.floor(self._low), math.ceil(self._high) + 1, math.ceil(decades / most))
            values = [f * 10.0**p for p in powers for f in factors]
            values = [value for value in values if self._low <= math.log10(value) <= self._high]
        return [(self.at(value), _label(value)) for value in values]


def _round_steps(low: float, high: float, most: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(factor * power for factor in (1, 2, 5, 10) if (high - low) / (factor * power) <= most * 1.001)
    return [count * step for count in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]


def _label(value: float) -> str:
    if value and not 1e-4 <= abs(value) < 1e6:
        digits, _, power = f"{value:.5e}".partition("e")
        return f"{float(digits):g}e{int(power)}".replace("-", "−")
    return f"{value:.10g}".replace("-", "−")
