"""Gains for the base cascade: the least simulated tracking error that keeps a stated robustness margin.

The margin is the peak sensitivity Ms: the loop's Nyquist curve stays 1/Ms away from -1. It holds with the
loop broken at any level, across the envelope, at the corners of [randomise] and with its longest delay.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from firmware_bridge.drives import Array
from hil.design.cases import MODEL, Case, corners, design_cases
from hil.design.linearise import Lineariser
from hil.design.loop import close_loop, frequencies, level_peaks
from hil.design.roles import find_roles
from hil.design.twin import Twin, crossing_time_s, delay_range
from hil.errors import BadInput, Refused
from hil.plant import random_changes
from hil.rigs.rig import Rig
from hil.tables import Tree

PEAK_SENSITIVITY = 1.6
TRACE_CROSSINGS = 16
TRIAL_PLANTS = 4
# A rig that is not compiled is several hundred times slower.
PLAIN_PYTHON_EFFORT = (4, 2)
UNSTABLE = 1e3
# Each round may change a feedback gain by this factor, either way.
ROUND_FACTOR = 4.0
ROUNDS_MAX = 8
# SQP's first step is the gradient itself, which near a flat optimum would go nowhere.
COST_SCALE = 8.0
SIGNIFICANT_DIGITS = 4


@dataclass(frozen=True)
class Tuning:
    gains: Tree
    # Each gain by name: its role ("feedback", "feedforward" or "kept"), and its value before and after.
    changes: dict[str, tuple[str, float, float]]
    peak_before: float  # infinite if the loop was unstable
    peak_after: float
    delay_ticks: int


def tuned_gains(rig: Rig, peak_sensitivity: float = PEAK_SENSITIVITY) -> Tree:
    """The whole of [gains], from [model] and [randomise] alone."""
    return tune(rig, peak_sensitivity).gains


def tune(rig: Rig, peak_sensitivity: float = PEAK_SENSITIVITY, keep: Collection[str] = ()) -> Tuning:
    tuner = _Tuner(rig, peak_sensitivity, keep)
    twin, roles = tuner.twin, tuner.roles
    given, peak_before = twin.gains.copy(), max(tuner.peaks(tuner.cases))
    tuner.reach_margin()
    tuner.fit_feedforward()
    if roles.feedback:
        tuner.reach_margin(anew=True)
        tuner.fit_feedback()
        tuner.fit_feedforward()
    peak_after = tuner.finish()
    changes = {}
    for index, name in enumerate(twin.gain_names):
        role = (
            "feedback" if index in roles.feedback else "feedforward" if index in roles.feedforward else "kept"
        )
        changes[name] = (role, float(given[index]), float(twin.gains[index]))
    peak_before = peak_before if peak_before < UNSTABLE else np.inf
    return Tuning(twin.gain_table(twin.gains), changes, peak_before, peak_after, delay_range(rig)[1])


class _Tuner:
    """Each step leaves its result in `twin.gains`. Feedback gains vary as logarithms, keeping their sign."""

    def __init__(self, rig: Rig, peak_sensitivity: float, keep: Collection[str]) -> None:
        self.twin = twin = Twin(rig)
        self.rig = rig = twin.rig
        for name in set(keep) - {*twin.gain_names, *(name.partition("[")[0] for name in twin.gain_names)}:
            raise BadInput(f"--keep {name}: no such gain; this rig has {', '.join(twin.gain_names)}")
        self.asked = peak_sensitivity
        # A little inside, for rounded gains and for peaks between the frequencies tried.
        self.allowed = 1.0 + 0.99 * (peak_sensitivity - 1.0)
        self.lineariser = Lineariser(twin)
        self.corners = corners(twin)
        self.cases = design_cases(self.lineariser, self.corners)
        points = list(dict.fromkeys(case.point for case in self.cases if case.plant == MODEL))
        self.roles = find_roles(self.lineariser, points, keep)
        self.omega = frequencies(rig, 120)
        crossings, plants = (TRACE_CROSSINGS, TRIAL_PLANTS) if rig.kind.compiled else PLAIN_PYTHON_EFFORT
        self.trace = rig.training_reference(0, crossings * crossing_time_s(rig))
        generator = np.random.default_rng(0)
        self.plants = [twin.plant(random_changes(rig, generator), seed) for seed in range(plants)]

    @property
    def logarithms(self) -> Array:
        return np.log(np.abs(self.twin.gains[self.roles.feedback]))

    def set_feedback(self, logarithms: Array) -> None:
        gains, feedback = self.twin.gains, self.roles.feedback
        gains[feedback] = np.copysign(np.exp(logarithms), gains[feedback])

    def peaks(self, cases: list[Case]) -> list[float]:
        if not self.twin.accepts(self.twin.gains):
            return [UNSTABLE**2] * len(cases)
        controllers = {point: self.lineariser.controller(point) for point in {case.point for case in cases}}
        loops = [close_loop(self.rig, case, controllers[case.point]) for case in cases]
        return [
            min(max(level_peaks(self.rig, loop, self.omega)), UNSTABLE)
            if loop.stable
            else UNSTABLE * min(loop.spectral_radius, UNSTABLE)
            for loop in loops
        ]

    def finish(self) -> float:
        """Round the gains, and check the margin at the operating points that they themselves lead to."""
        for _ in range(ROUNDS_MAX):
            for index in [*self.roles.feedback, *self.roles.feedforward]:
                self.twin.gains[index] = float(f"{self.twin.gains[index]:.{SIGNIFICANT_DIGITS}g}")
            self.cases = design_cases(self.lineariser, self.corners)
            if (peak := max(self.peaks(self.cases))) <= self.asked:
                return peak
            self.reach_margin(stride=0.05)
        raise self._no_margin(peak)

    def _no_margin(self, peak: float) -> Refused:
        found = "none that are stable" if peak > UNSTABLE / 2 else f"at best {peak:.3g}"
        return Refused(
            f"Found no gains with a peak sensitivity of {self.asked:g} ({found}). "
            "Allow a higher peak, keep fewer gains, or narrow [randomise] with `hil identify`."
        )

    def reach_margin(self, anew: bool = False, stride: float = 1.0) -> None:
        """Find gains with the margin, if the present ones lack it. `anew` first finds the points again."""
        if anew:
            self.cases = design_cases(self.lineariser, self.corners)

        def excess(logarithms: Array) -> float:
            self.set_feedback(logarithms)
            return max(max(self.peaks(self.cases)) - self.allowed, 0.0)

        def stop_when_met(intermediate_result: dict[str, float]) -> None:
            if intermediate_result["fun"] == 0.0:
                raise StopIteration

        best = self.logarithms
        if len(best) and excess(best):
            options = {
                "initial_simplex": np.vstack([best, best - stride * np.eye(len(best))]),
                "maxfev": 60 * len(best),
            }
            best = minimize(excess, best, method="Nelder-Mead", callback=stop_when_met, options=options).x
        if left := excess(best):
            raise self._no_margin(self.allowed + left)

    def cost(self, logarithms: Array) -> float:
        self.set_feedback(logarithms)
        error = np.mean([self.twin.start(self.trace, plant).run_constant().mae for plant in self.plants])
        return float(np.log(error + 1e-12)) if np.isfinite(error) else UNSTABLE

    def fit_feedback(self) -> None:
        """Rounds of SQP against the cases that have been the worst so far, each checked against them all."""
        best, watched = self.logarithms, {int(np.argmax(self.peaks(self.cases)))}
        best_cost, reach = self.cost(best), np.log(ROUND_FACTOR)

        def room(logarithms: Array) -> Array:
            self.set_feedback(logarithms)
            return np.asarray(
                self.allowed / np.array(self.peaks([self.cases[index] for index in sorted(watched)])) - 1
            )

        for _ in range(ROUNDS_MAX):
            found = minimize(
                lambda logarithms: COST_SCALE * self.cost(logarithms),
                best,
                method="SLSQP",
                bounds=np.column_stack([best - reach, best + reach]),
                constraints={"type": "ineq", "fun": room},
                # Wide differences, because switching makes the simulated error rough.
                options={"eps": 0.03, "ftol": 2e-3 * COST_SCALE, "maxiter": 12},
            ).x
            self.set_feedback(found)
            peaks = self.peaks(self.cases)
            worst = int(np.argmax(peaks))
            if peaks[worst] > self.allowed and worst not in watched:
                watched.add(worst)
                continue
            # What SQP leaves just outside the margin is drawn back towards the last good gains.
            for share in (0.005, 0.02, 0.1, 0.5, 1.0):
                if max(peaks) <= self.allowed:
                    break
                found = found + share * (best - found)
                self.set_feedback(found)
                peaks = self.peaks(self.cases)
            gained = best_cost - self.cost(found)
            if gained > 0:
                best, best_cost = found, best_cost - gained
            if gained < 0.01:
                break
        self.set_feedback(best)

    def fit_feedforward(self) -> None:
        """Gauss-Newton on the model's tracking error, reweighted so as to minimise its absolute value."""
        twin, steps = self.twin, self.roles.feedforward
        plant = twin.plant({"delay_ticks": sum(delay_range(self.rig)) // 2})

        def errors(gains: Array) -> Array:
            twin.gains = gains
            return twin.errors(self.trace, plant).ravel()

        best, unit = twin.gains, np.eye(len(twin.gains))[list(steps)] * np.array([*steps.values()])[:, None]
        error = errors(best)
        for _ in range(3 if steps else 0):
            slopes = np.column_stack([errors(best + step) - error for step in unit])
            tried = best + _least_absolute(slopes, -error) @ unit
            for index in steps:
                # A gain that would leave its allowed range, by turning negative for instance, stays.
                alone = np.where(np.arange(len(best)) == index, tried, best)
                tried[index] = tried[index] if twin.accepts(alone) else best[index]
            new_error = errors(tried)
            if not (twin.accepts(tried) and np.abs(new_error).mean() < 0.999 * np.abs(error).mean()):
                break
            best, error = tried, new_error
        twin.gains = best


def _least_absolute(slopes: Array, target: Array) -> Array:
    solution = np.zeros(slopes.shape[1])
    for _ in range(8):
        left = np.abs(target - slopes @ solution)
        weighted = slopes.T / (left + 0.05 * left.mean() + 1e-300)
        solution = np.linalg.lstsq(weighted @ slopes, weighted @ target)[0]
    return solution


def guaranteed_margins(peak_sensitivity: float) -> tuple[float, float]:
    """The least gain margin, and phase margin in degrees, of a loop with this peak."""
    gain = peak_sensitivity / (peak_sensitivity - 1.0) if peak_sensitivity > 1.0 else np.inf
    return gain, float(np.degrees(2.0 * np.arcsin(0.5 / max(peak_sensitivity, 1.0))))
