"""Margins across the envelope, bounds on what a residual can do, and the largest β that stays within both."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from firmware_bridge.drives import Array
from hil.design.cases import MODEL, Case, corners, design_cases
from hil.design.linearise import Lineariser
from hil.design.loop import Loop, close_loop, frequencies, level_peaks, level_slices
from hil.design.transfer import (
    FrequencyBounds,
    LevelTransfer,
    Margins,
    feedback_levels,
    frequency_bounds,
    level_transfers,
    margins,
    respond,
    scales,
)
from hil.design.twin import Twin
from hil.design.worst_case import Errors, WorstCase
from hil.errors import Refused
from hil.reference import Reference
from hil.rigs.rig import Rig

GAIN_MARGIN = 2.0
BETA_STEPS = 100


@dataclass(frozen=True)
class CaseResult:
    case: Case
    loop: Loop
    # By feedback level.
    margins: dict[int, Margins]
    peak_sensitivity: dict[int, float]
    transfers: dict[int, LevelTransfer]


@dataclass(frozen=True)
class Recommendation:
    """One β for all levels, each with the kind of bound that it has now."""

    beta: float
    limited_by: str  # "error", "gain margin", "stability", or "nothing" at β = 1


class Analysis:
    """`error_max` is the tolerable peak error per output, base error included."""

    def __init__(
        self, rig: Rig, trace: Reference, error_max: Array, gain_margin: float = GAIN_MARGIN
    ) -> None:
        twin = Twin(rig)
        self.rig = rig = twin.rig
        self.trace, self.error_max, self.gain_margin = trace, error_max, gain_margin
        self.beta: Array = rig.per_output(rig.bounds.beta)
        self.omega = omega = frequencies(rig, 240)
        lineariser, slices = Lineariser(twin), level_slices(rig)
        cases = design_cases(lineariser, corners(twin))
        loops = [close_loop(rig, case, lineariser.controller(case.point)) for case in cases]
        responses = [respond(loop, omega) for loop in loops]
        self.levels = sorted({level for response in responses for level in feedback_levels(rig, response)})
        if not self.levels:
            raise Refused(
                f"{rig.origin.path}: with these [gains] no level has feedback, so there is no loop."
            )
        self.results = [
            CaseResult(
                case,
                loop,
                {level: margins(response, omega, slices[level]) for level in self.levels},
                dict(enumerate(level_peaks(rig, loop, omega))),
                level_transfers(rig, response, omega, self.levels),
            )
            for case, loop, response in zip(cases, loops, responses, strict=True)
        ]
        self.unstable = [result.case for result in self.results if not result.loop.stable]
        in_loop = rig.per_output([level in self.levels for level in range(len(slices))]) > 0
        self.worst_cases: dict[str, WorstCase] = {}
        # A plant's last case has its longest delay.
        for name, case in {case.plant: case for case in cases if not self.unstable}.items():
            plant = twin.plant(case.changes | {"delay_ticks": case.delay_ticks})
            own = [result.loop for result in self.results if result.case.plant == name]
            self.worst_cases[name] = WorstCase(twin, trace, plant, own, in_loop)
        self._errors = cache(self._errors_of_worst_plants)

    def least_margins(self, level: int) -> Margins:
        """Each the worst of all cases. They mean nothing if one is unstable."""
        every = [list(vars(result.margins[level]).values()) for result in self.results]
        return Margins(*map(float, np.min(every, axis=0)))

    def peak_sensitivity(self, level: int) -> float:
        return max(result.peak_sensitivity[level] for result in self.results)

    def frequency_bounds(self, result: CaseResult) -> FrequencyBounds:
        """At the configured β, with a relative residual as large as its base's peak on the trace allows."""
        worst, scale = self.worst_cases[MODEL], scales(self.rig.level_outputs)
        share = self.beta * np.where(worst.relative, worst.base_peaks / scale, 1.0)
        amplitude = {
            level: float(np.linalg.norm(share[level_slices(self.rig)[level]])) for level in self.levels
        }
        return frequency_bounds(result.transfers, amplitude)

    def errors(self, beta: Array | float) -> Errors:
        """For each output: the parts of the bound on the plant where it is highest, and the worst simulated."""
        return self._errors(tuple(np.broadcast_to(beta, self.beta.shape)))

    def _errors_of_worst_plants(self, beta: tuple[float, ...]) -> Errors:
        each = [worst.errors(np.array(beta)) for worst in self.worst_cases.values()]
        highest = np.argmax([errors.bound for errors in each], axis=0)
        parts = np.array([[errors.base, errors.feedback_levels, errors.other_levels] for errors in each])
        base, feedback, other = parts[highest, :, np.arange(len(highest))].T
        return Errors(base, feedback, other, np.max([errors.simulated for errors in each], axis=0))

    def linear_bound(self, beta: float) -> Array:
        """The base error and what the feedback levels' residuals can add to it. This needs no simulation."""
        every = np.full(len(self.beta), beta)
        bounds = [
            np.abs(w.base_errors).max(axis=0) + w.linear_bound(every) for w in self.worst_cases.values()
        ]
        return np.asarray(np.max(bounds, axis=0))

    def keeps_gain_margin(self, beta: Array | float) -> bool:
        """A held relative residual multiplies its level's gain by up to 1 ± β. The margin must remain on top."""
        rig = self.rig
        for level, side in product(self.levels, (1, -1)):
            factors = 1.0 + side * beta * rig.per_output(rig.bounds.relative)
            factors[level_slices(rig)[level]] *= self.gain_margin**side
            if not all(result.loop.stable_with(factors) for result in self.results):
                return False
        return True

    def keeps_error(self, beta: Array | float) -> bool:
        errors = self.errors(beta)
        return bool(np.all(np.maximum(errors.bound, errors.simulated) <= self.error_max))

    def recommend(self) -> Recommendation:
        if self.unstable:
            return Recommendation(0.0, "stability")
        by_margin = _largest(self.keeps_gain_margin, BETA_STEPS)
        by_theory = _largest(lambda beta: bool(np.all(self.linear_bound(beta) <= self.error_max)), by_margin)
        steps = _largest(self.keeps_error, by_theory)
        limit = "error" if steps < by_margin else "nothing" if steps == BETA_STEPS else "gain margin"
        return Recommendation(steps / BETA_STEPS, limit)


def _largest(passes: Callable[[float], bool], most: int) -> int:
    """In steps of β, by bisection; 0 if none passes."""
    if passes(most / BETA_STEPS):
        return most
    good, bad = 0, most
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if passes(middle / BETA_STEPS) else (good, middle)
    return good
