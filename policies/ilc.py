"""Iterative learning control: u ← Q (u + L e), after each complete trial.

Signals have a row per tick and a column per channel. A response is the outputs' answer to a one-tick pulse on
each input, with the shape (ticks, outputs, inputs). All are scaled so that their channels compare.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Spectrum = NDArray[np.complexfloating[Any, Any]]
Method = Literal["inverse", "proportional"]

# Q has the gain of a Butterworth filter of this order, run forwards and then backwards.
ORDER = 3
# The inverse gives up where the response is below this share of its peak.
INVERSE_FLOOR = 0.003
# The default cut-off is where the inverse would amplify noise by this much more than at the response's peak,
NOISE_GAIN = 15.0
# and no more than this share of the tick rate.
CUTOFF_SHARE_MAX = 0.1
# A base with an integrator cancels a constant feedforward, so the factor nears 1 at zero frequency.
FACTOR_MAX = 1.001
CHECKED_FREQUENCIES = 500
# Error has grown once it is this many times the best trial's, or the first's. Trials that have reached their
# noise scatter widely, and differences below a small share of the first trial's error mean nothing.
OVER_BEST, OVER_FIRST, NEGLIGIBLE = 1.5, 1.2, 0.01


class Convergence(NamedTuple):
    """The largest singular value of Q (I - L G) over all frequencies and plants, and where it lies."""

    factor: float
    frequency_hz: float

    @property
    def holds(self) -> bool:
        return self.factor <= FACTOR_MAX


def q_gain(frequency_hz: Array, cutoff_hz: float) -> Array:
    return 1 / (1 + (frequency_hz / cutoff_hz) ** (2 * ORDER))


def zero_phase(signal: Array, cutoff_hz: float, period_s: float) -> Array:
    """Low-pass a signal without delaying it. It counts as constant beyond both its ends."""
    ticks = len(signal)
    size = _transform_size(ticks + 20 / max(cutoff_hz * period_s, 20 / ticks))
    before = (size - ticks) // 2
    spectrum = np.fft.rfft(np.pad(signal, ((before, size - ticks - before), (0, 0)), "edge"), axis=0)
    spectrum *= q_gain(np.fft.rfftfreq(size, period_s).astype(float), cutoff_hz)[:, None]
    return np.fft.irfft(spectrum, size, axis=0)[before : before + ticks]


def _transform_size(least: float) -> int:
    return int(min(odd << max(0, int(np.ceil(np.log2(least / odd)))) for odd in (1, 3, 5)))


def _largest_gain(matrices: Spectrum) -> Array:
    return np.asarray(np.linalg.norm(matrices, 2, axis=(1, 2)))


class Update:
    """The learning law for trials of `ticks` ticks, from the nominal `response`.

    `gain` is the share of the error that one trial should remove: at every frequency for the inverse, and at
    the response's peak for the proportional law.

    Transforms are taken a little to the right of the imaginary axis. The inverse of a loop with an integrator
    holds an integrator itself, whose output would otherwise wrap round from the trial's end to its start.
    """

    def __init__(self, response: Array, ticks: int, period_s: float, method: Method, gain: float) -> None:
        self._ticks, self._period_s, self.gain = ticks, period_s, gain
        self._size = _transform_size(2 * ticks)
        self._window = np.exp(-3.0 * np.arange(self._size) / ticks)
        bins = self._size // 2 + 1
        self._checked = np.unique(np.geomspace(1, bins, CHECKED_FREQUENCIES).astype(int)) - 1
        self._checked_hz = self._checked / (self._size * period_s)

        plant = self._transform(response)
        gains = _largest_gain(plant[self._checked])
        if method == "inverse":
            adjoint = plant.conj().swapaxes(1, 2)
            floor = (INVERSE_FLOOR * gains.max()) ** 2 * np.eye(response.shape[2])
            self._operator = np.linalg.solve(adjoint @ plant + floor, adjoint)
        else:
            strongest = plant[self._checked[np.argmax(gains)]]
            direction = np.linalg.pinv(strongest.real)
            constant = direction / np.linalg.norm(direction @ strongest, 2)
            self._operator = np.broadcast_to(constant, (bins, *constant.shape))
        useful_hz = self._checked_hz[np.flatnonzero(gains * NOISE_GAIN >= gains.max())[-1]]
        self.cutoff_hz = float(min(max(useful_hz, self._checked_hz[1]), CUTOFF_SHARE_MAX / period_s))

    def _transform(self, signal: Array) -> Spectrum:
        window = self._window[: len(signal)].reshape(-1, *[1] * (signal.ndim - 1))
        return np.fft.rfft(signal * window, self._size, axis=0)

    def check(self, responses: Sequence[Array], lower_cutoff: bool = False) -> Convergence:
        """Whether learning converges on each of these plants. `lower_cutoff` first gives up bandwidth for it."""
        operator = self.gain * self._operator[self._checked]
        loops = [operator @ self._transform(response)[self._checked] for response in responses]
        unfiltered = np.max([_largest_gain(np.eye(loop.shape[1]) - loop) for loop in loops], axis=0)

        def at(cutoff_hz: float) -> Convergence:
            factors = q_gain(self._checked_hz, cutoff_hz) * unfiltered
            return Convergence(float(factors.max()), float(self._checked_hz[np.argmax(factors)]))

        if lower_cutoff:
            candidates = self.cutoff_hz * 0.9 ** np.arange(30)
            self.cutoff_hz = float(next((hz for hz in candidates if at(hz).holds), self.cutoff_hz))
        return at(self.cutoff_hz)

    def __call__(self, feedforward: Array, error: Array, bound: Array | float) -> Array:
        """The next trial's feedforward, within ±`bound`."""
        if len(error) != self._ticks or not np.isfinite(error).all():
            raise ValueError("only a complete trial can be learned from")
        # An error that ended abruptly would come out of the inverse as a spike.
        fade = np.cos(np.linspace(0, np.pi / 2, self._ticks // 2))[:, None] ** 2
        spectrum = self._transform(np.vstack([error, fade * error[-1]]))
        step = np.fft.irfft((self._operator @ spectrum[..., None])[..., 0], self._size, axis=0)
        step = self.gain * step[: self._ticks] / self._window[: self._ticks, None]
        return np.clip(zero_phase(feedforward + step, self.cutoff_hz, self._period_s), -bound, bound)


def typical(responses: Sequence[Array]) -> list[Array]:
    """Leave out responses far from the median: those of a pulse that met a saturation or a switch."""
    median = np.median(responses, axis=0)
    distances = np.array([np.linalg.norm(response - median) for response in responses])
    return [responses[i] for i in np.flatnonzero(distances <= 2 * np.median(distances)).tolist()]


@dataclass
class Progress:
    """The measured error of each trial so far, and the feedforward of the best."""

    errors: list[float] = field(default_factory=list)
    best: Array | None = None

    @property
    def best_trial(self) -> int:
        return int(np.argmin(self.errors))

    def add(self, feedforward: Array, error: float) -> None:
        self.errors.append(error)
        if self.best_trial == len(self.errors) - 1:
            self.best = feedforward

    @property
    def grew(self) -> bool:
        first = self.errors[0]
        return self.errors[-1] > min(OVER_BEST * min(self.errors) + NEGLIGIBLE * first, OVER_FIRST * first)
