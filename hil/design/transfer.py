"""Margins, and the transfer functions and bounds of section 2.3 of Staessens et al. (2023), by python-control.

The paper's S is (I + P T C)⁻¹ P: from a disturbance at a level's plant to that level's variable. Its β, the
largest S, is called s here, since β is the residual's bound. All signals are shares of their scales.
"""

from dataclasses import dataclass

import control
import numpy as np

from firmware_bridge.drives import Array
from hil.design.linearise import MEASURED
from hil.design.loop import Complex, Loop, largest_gain, level_slices
from hil.design.twin import Places
from hil.rigs.kind import Signal
from hil.rigs.rig import Rig

# A level that passes less than this back around its loop, at every frequency, has no feedback to speak of.
FEEDBACK_MIN = 0.05
DRIVE_UNITS = {"rad/s": "speed", "rad": "position", "N·m": "torque", "A": "current_q", "Vs": "flux"}


@dataclass(frozen=True)
class Margins:
    """With one output's loop broken and all others closed; the worst of a level's outputs."""

    gain: float
    phase_deg: float
    delay_s: float
    crossover_rad_s: float


@dataclass(frozen=True)
class LevelTransfer:
    """Eq. 9, with the levels above held still. Arrays are frequencies by outputs by inputs."""

    s: Complex
    t: Complex
    # From this level's residual to the rig's outputs, with every loop closed.
    residual: Complex


def scales(signals: tuple[Signal, ...]) -> Array:
    return np.array([signal.scale for signal in signals])


def respond(loop: Loop, omega: Array) -> Complex:
    """Frequencies by the loop's outputs by its inputs."""
    system = control.ss(loop.a, loop.b, loop.c, loop.d, loop.period_s)
    return np.asarray(system(np.exp(1j * omega * loop.period_s), squeeze=False), complex).transpose(2, 0, 1)


def feedback_levels(rig: Rig, response: Complex) -> set[int]:
    levels = enumerate(level_slices(rig))
    return {n for n, own in levels if np.abs(response[:, own, own].diagonal(0, 1, 2)).max() > FEEDBACK_MIN}


def margins(response: Complex, omega: Array, level: slice) -> Margins:
    found = []
    for output in range(level.start, level.stop):
        loop_gain = 1.0 / (1.0 + response[:, output, output]) - 1.0
        gains, phases, _, _, crossovers, _ = control.stability_margins(
            control.frd(loop_gain, omega), returnall=True
        )
        # The phase may reach -180° only at the Nyquist frequency, where it cannot be seen to cross.
        gains = np.append(gains, -1.0 / loop_gain[-1].real if loop_gain[-1].real < 0 else np.inf)
        delays = np.radians(np.mod(phases, 360.0)) / crossovers
        least = [np.min(values, initial=np.inf) for values in (gains[gains > 1], np.abs(phases), delays)]
        found.append([*least, np.max(crossovers, initial=0.0)])
    return Margins(*map(float, np.min(found, axis=0)))


def _variable(rig: Rig, commanded: tuple[Signal, ...]) -> tuple[Places, Array]:
    """The rows and scales of the signal that an inner level makes follow `commanded`: the one with its unit."""
    outputs, first = rig.kind.outputs, rig.shape.level_outputs
    units, count = [signal.unit for signal in commanded], len(outputs)
    if units == [f"{output.unit}/s" for output in outputs]:
        return first + count + np.arange(count), scales(commanded)
    if len(units) == rig.shape.drives and all(unit in DRIVE_UNITS for unit in units):
        fields = np.array([MEASURED.index(DRIVE_UNITS[unit]) for unit in units])
        return first + 2 * count + fields * len(units) + np.arange(len(units)), scales(commanded)
    return first + np.arange(count), scales(outputs)


def level_transfers(rig: Rig, response: Complex, omega: Array, levels: list[int]) -> dict[int, LevelTransfer]:
    """For these feedback levels, innermost first. The outermost's T includes its feedforward."""
    n, count, slices = rig.shape.level_outputs, rig.shape.outputs, level_slices(rig)
    from_residual = response[:, :, :n] * scales(rig.level_outputs)
    applied = from_residual[:, :n] / scales(rig.level_outputs)[:, None] + np.eye(n)
    output_scale = scales(rig.kind.outputs)
    to_outputs = from_residual[:, n : n + count] / output_scale[:, None]
    transfers: dict[int, LevelTransfer] = {}
    inner_t = None
    for position, level in reversed(list(enumerate(levels))):
        own = slices[level]
        if position == 0:
            s = 1j * omega[:, None, None]
            value, rate, acceleration = np.split(response[:, n : n + count, n:], 3, axis=2)
            t = (value + s * rate + s * s * acceleration) * output_scale / output_scale[:, None]
            through = to_outputs[:, :, own]
        else:
            above = slices[levels[position - 1]]
            rows, scale = _variable(rig, rig.level_outputs[above])
            variable = from_residual[:, rows] / scale[:, None]
            # Choosing the residual above so as to fix what is applied there opens the loops above.
            t = variable[:, :, above] @ np.linalg.inv(applied[:, above, above])
            through = variable[:, :, own] - t @ applied[:, above, own]
        s_level = through if inner_t is None else through @ np.linalg.pinv(inner_t)
        transfers[level], inner_t = LevelTransfer(s_level, t, to_outputs[:, :, own]), t
    return transfers


@dataclass(frozen=True)
class FrequencyBounds:
    """At each frequency. The last three are the outputs' amplitude under sinusoidal residuals."""

    alpha: Array  # the largest T, which is at least T₀ = I
    s: Array
    gamma: Array  # the largest T - I
    exact: Array
    by_level: Array  # the residuals' term of eq. 10 and 11
    worst_case: Array  # that of eq. 12 and 13


def following_gain(t: Complex) -> Array:
    """The paper's G = T - I."""
    return largest_gain(t - np.eye(*t.shape[1:]))


def frequency_bounds(transfers: dict[int, LevelTransfer], amplitude: dict[int, float]) -> FrequencyBounds:
    """`amplitude` is the norm of each level's residual. It passes the T below it, then every S on its way out."""
    levels = list(transfers.values())
    s = np.array([largest_gain(level.s) for level in levels])
    t = np.array([np.ones(s.shape[1]), *(largest_gain(level.t) for level in levels)])
    sizes = [amplitude[level] for level in transfers]
    alpha, largest_s = t.max(axis=0), s.max(axis=0)
    return FrequencyBounds(
        alpha=alpha,
        s=largest_s,
        gamma=np.max([following_gain(level.t) for level in levels], axis=0),
        exact=np.dot(sizes, [largest_gain(level.residual) for level in levels]),
        by_level=np.dot(sizes, [s[index:].prod(axis=0) * t[index] for index in range(len(levels))]),
        worst_case=alpha * max(sizes) * np.sum([largest_s ** (k + 1) for k in range(len(levels))], axis=0),
    )
