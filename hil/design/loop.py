"""The linearised cascade closed around its plant."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from firmware_bridge.drives import Array
from hil.design.cases import Case
from hil.design.linearise import Jacobian
from hil.design.twin import crossing_time_s
from hil.rigs.rig import Rig

Complex = np.typing.NDArray[np.complex128]
Mask = np.typing.NDArray[np.bool_]
# A point is passed, not rested at, so a mode this slow (per second) is drift and no instability.
DRIFT_PER_S = 1e-3


@dataclass(frozen=True)
class Loop:
    """x' = A x + B v and y = C x + D v, a tick at a time.

    v is the residual on each level output, then the reference's value, rate and acceleration.
    y is each level output's base value, then the rig's outputs, their sensed rates, and the drives' feedback.
    """

    a: Array
    b: Array
    c: Array
    d: Array
    period_s: float
    level_outputs: int

    @property
    def spectral_radius(self) -> float:
        return spectral_radius(self.a)

    @property
    def stable(self) -> bool:
        return self.stable_with(np.ones(self.level_outputs))

    def stable_with(self, factors: Array) -> bool:
        """With each level output multiplied by its factor, as a held relative residual does."""
        n, extra = self.level_outputs, np.diag(factors - 1.0)
        residual = np.linalg.solve(np.eye(n) - extra @ self.d[:n, :n], extra @ self.c[:n])
        return spectral_radius(self.a + self.b[:, :n] @ residual) < 1.0 + DRIFT_PER_S * self.period_s

    def sensitivity(self, omega: Array) -> Complex:
        """From the residuals to the applied values: frequencies by level outputs by level outputs."""
        n, z = self.level_outputs, np.exp(1j * omega * self.period_s)
        states = np.linalg.solve(z[:, None, None] * np.eye(len(self.a)) - self.a, self.b[None, :, :n])
        return np.asarray(self.c[:n] @ states + self.d[:n, :n] + np.eye(n), complex)


def spectral_radius(a: Array) -> float:
    return float(np.abs(np.linalg.eigvals(a)).max(initial=0.0)) if np.isfinite(a).all() else np.inf


def close_loop(rig: Rig, case: Case, controller: Jacobian) -> Loop:
    dynamics, sensors, n = case.point.dynamics.matrix, case.point.sensors, rig.shape.level_outputs
    commands, memories = controller["command", "memory"].shape
    ends = np.cumsum([0, len(dynamics), memories, commands * case.delay_ticks])
    states = ends[-1]
    # Each signal is a matrix over the state and the inputs.
    every = np.eye(states + n + 3 * rig.shape.outputs)
    plant, memory, queue = (every[start:end] for start, end in pairwise(ends))
    measured = sensors["measured", "state"] @ plant
    answer = controller.matrix @ np.vstack([measured, memory, every[states:]])
    base, command, next_memory, rate = (answer[rows] for rows in controller.rows.values())
    waiting = np.vstack([queue, command])
    step = np.vstack([dynamics @ np.vstack([plant, waiting[:commands]]), next_memory, waiting[commands:]])
    seen = np.vstack([base, sensors["output", "state"] @ plant, rate, measured])

    # A state that nothing excites or nothing heeds, such as an angle that counts up, is no part of the loop.
    coupled = step[:, :states] != 0
    heeded = np.asarray(seen[: n + rig.shape.outputs, :states].any(axis=0))
    kept = _reached(coupled, np.asarray(step[:, states:].any(axis=1))) & _reached(coupled.T, heeded)
    index = np.flatnonzero(kept)
    step = step[index]
    return Loop(step[:, index], step[:, states:], seen[:, index], seen[:, states:], rig.period_s, n)


def _reached(coupled: Mask, start: Mask) -> Mask:
    while ((more := start | (coupled @ start)) != start).any():
        start = more
    return start


def frequencies(rig: Rig, count: int) -> Array:
    """In rad/s, from far below anything that the rig is asked to follow up to the Nyquist frequency."""
    decades = max(3.0, np.log10(crossing_time_s(rig) / rig.period_s) + 2)
    return np.pi / rig.period_s * np.logspace(-decades, 0, count)


def largest_gain(response: Complex) -> Array:
    """The largest singular value at each frequency."""
    if 1 in response.shape[1:]:
        return np.asarray(np.linalg.norm(response, axis=(1, 2)))
    return np.asarray(np.linalg.svd(response, compute_uv=False)[:, 0], float)


def level_slices(rig: Rig) -> list[slice]:
    return [slice(start, end) for start, end in pairwise(rig.level_starts)]


def level_peaks(rig: Rig, loop: Loop, omega: Array) -> list[float]:
    """The peak sensitivity with the loop broken at each level's outputs, as shares of their scales."""
    scale = np.array([signal.scale for signal in rig.level_outputs])
    sensitivity = loop.sensitivity(omega) * scale / scale[:, None]
    return [float(largest_gain(sensitivity[:, level, level]).max()) for level in level_slices(rig)]
