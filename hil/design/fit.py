"""A robust prediction-error fit of model values and delay, with intervals from leaving out blocks of the log."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from firmware_bridge.drives import Array
from hil.config import DELAY_TICKS_MAX
from hil.design.predictor import Predictor
from hil.errors import Refused

CONFIDENCE = 0.99
BLOCKS = 24
HELD_OUT_EVERY = 4
SHARES = (1.0, 0.3, 0.1, 0.03, 0.01)
ROUNDS_MAX = 8
# No channel is trusted beyond this share of its own spread, however well it fits.
RESOLUTION = 1e-4
# No plant model is closer than this share of a value to a real machine, whatever the statistics say.
MODEL_ALLOWANCE = 0.01
# The Cauchy loss levels off beyond this many typical errors.
OUTLIER = 3.0
DECISIVE = 100.0


@dataclass(frozen=True)
class Unknown:
    key: str
    given: float
    # How far off the given value might be. It only keeps in place what the data leave open.
    doubt: float
    positive: bool


def interval_factor(blocks: int) -> float:
    return float(stdtrit(blocks - 1, 0.5 + CONFIDENCE / 2))


class Fit:
    """`shift` is how far each unknown is from its given value, in units of its doubt."""

    def __init__(self, predictor: Predictor, unknowns: list[Unknown], delay: int) -> None:
        self.predictor, self.unknowns, self.delay, self.share = predictor, unknowns, delay, 0.1
        log = predictor.log
        blocks = np.array_split(np.flatnonzero(log.usable), BLOCKS)
        self.held_out = np.concatenate(blocks[1::HELD_OUT_EVERY])
        del blocks[1::HELD_OUT_EVERY]
        self.rows = np.concatenate(blocks)
        self.starts = np.cumsum([0, *map(len, blocks[:-1])])
        self.factor = interval_factor(len(blocks))
        self.given = np.array([unknown.given for unknown in unknowns])
        self.doubt = np.array([unknown.doubt for unknown in unknowns])
        self.shift = np.zeros(len(unknowns))
        self._floor = RESOLUTION * log.values.std(axis=0)
        self._matters = np.ones(len(unknowns), bool)

    def values(self, shift: Array) -> dict[str, float]:
        return dict(
            zip((u.key for u in self.unknowns), (self.given + shift * self.doubt).tolist(), strict=True)
        )

    def errors(
        self,
        shift: Array | None = None,
        delay: int | None = None,
        share: float | None = None,
        substeps: int | None = None,
    ) -> Array:
        """On the fitted rows; by default at the present estimate."""
        values = self.values(self.shift if shift is None else shift)
        found = self.predictor.errors(
            values, self.delay if delay is None else delay, share or self.share, substeps
        )
        return np.nan_to_num(found[self.rows], copy=False, nan=1e30, posinf=1e30, neginf=-1e30)

    def _typical(self, errors: Array) -> Array:
        return np.asarray(
            np.maximum(np.quantile(np.abs(errors[:: 1 + len(errors) // 5000]), 0.8, axis=0), self._floor)
        )

    def _losses(self, errors: Array) -> Array:
        """For each block."""
        losses = np.log1p((errors / (OUTLIER * self.typical)) ** 2).sum(axis=1)
        return np.asarray(0.5 * OUTLIER**2 * np.add.reduceat(losses, self.starts))

    def solve(self) -> None:
        """By turns: the delay, the predictor's correction, each channel's weight, and the values."""
        self.typical = self._typical(self.errors())
        if not np.all(self.typical < 1e20):
            raise Refused("The model diverges under the logged commands. Check [model] against the rig.")
        for round_number in range(ROUNDS_MAX):
            before = self.shift, self.delay, self.share
            self._choose_delay(everywhere=round_number == 0)
            motion = self.predictor.log.motion
            self.share = min(SHARES, key=lambda s: np.log(self._typical(self.errors(share=s))[:motion]).sum())
            errors = self.errors()
            self.typical = self._typical(errors)
            self._linearise(errors)
            self._descend(errors)
            if (self.delay, self.share) == before[1:] and np.abs(self.shift - before[0]).max(
                initial=0
            ) < 3e-3:
                break

    def _choose_delay(self, everywhere: bool) -> None:
        """Also finds the delays that fit not significantly worse, judged block by block."""
        losses: dict[int, Array] = {}
        self.delays = list(range(DELAY_TICKS_MAX + 1)) if everywhere else [self.delay]
        while (
            untried := {
                d + step for d in self.delays for step in (-1, 0, 1) if 0 <= d + step <= DELAY_TICKS_MAX
            }
            - losses.keys()
        ):
            losses |= {delay: self._losses(self.errors(delay=delay)) for delay in sorted(untried)}
            self.delay = min(losses, key=lambda delay: losses[delay].sum())
            excess = {delay: loss - losses[self.delay] for delay, loss in losses.items()}
            self.delays = sorted(delay for delay, more in excess.items() if not self._is_worse(more))

    def _is_worse(self, excess: Array) -> bool:
        """On average; or by far in the few blocks that have anything to say, with next to none disagreeing."""
        for_it, against = -excess[excess < 0].sum(), excess[excess > 0].sum()
        spread = self.factor * excess.std(ddof=1) / np.sqrt(len(excess))
        return bool(excess.mean() > spread or against > DECISIVE * (1.0 + for_it))

    def _linearise(self, errors: Array) -> None:
        step = 2e-3
        self.slopes = np.zeros((*errors.shape, len(self.shift)), np.float32)
        for index in np.flatnonzero(self._matters):
            moved = self.errors(self.shift + step * (np.arange(len(self.shift)) == index)) - errors
            self._matters[index] = np.any(np.abs(moved) > 1e-6 * self._floor)
            if self._matters[index]:
                self.slopes[..., index] = moved / (step * self.typical)

    def _normal_equations(self, errors: Array) -> tuple[Array, Array]:
        """Each block's curvature and gradient."""
        scaled, count = errors / self.typical, len(self.shift)
        roots = 1.0 / np.sqrt(1.0 + (scaled / OUTLIER) ** 2)
        curvatures, gradients = [], []
        for slopes, root, error in zip(
            *(np.split(a, self.starts[1:]) for a in (self.slopes, roots, scaled)), strict=True
        ):
            weighted = (slopes * root[..., None]).reshape(root.size, count)
            curvatures.append(weighted.T @ weighted)
            gradients.append((root * error).ravel() @ weighted)
        return np.array(curvatures), np.array(gradients)

    def _step(self, curvatures: Array, gradients: Array) -> Array:
        """Gauss-Newton, in which a positive value that would pass zero stops short of it."""
        curvature, gradient = (
            curvatures.sum(axis=0) + np.eye(len(self.shift)),
            gradients.sum(axis=0) + self.shift,
        )
        now = self.given / self.doubt + self.shift
        least = np.where([unknown.positive for unknown in self.unknowns], -0.9 * now, -np.inf)
        step, free = np.zeros_like(now), np.ones(len(now), bool)
        while True:
            pushed = gradient[free] + curvature[np.ix_(free, ~free)] @ step[~free]
            step[free] = -np.linalg.solve(curvature[np.ix_(free, free)], pushed)
            if not (beyond := step < least).any():
                return np.asarray(step)
            step[beyond], free = least[beyond], free & ~beyond

    def _descend(self, errors: Array) -> None:
        cost = self._losses(errors).sum() + 0.5 * self.shift @ self.shift
        for _ in range(4):
            step = self._step(*self._normal_equations(errors))
            for length in (1.0, 0.3, 0.1):
                tried = self.shift + length * step
                errors = self.errors(tried)
                if (new_cost := self._losses(errors).sum() + 0.5 * tried @ tried) < cost:
                    break
            else:
                return
            self.shift, cost = tried, new_cost
            if np.abs(step).max(initial=0) < 1e-4:
                return

    def uncertainty(self) -> tuple[Array, Array]:
        """Each value's half-interval in its own unit, and the covariance of the shifts.

        Prediction errors are neither white nor even, so the spread is that of fits which each leave out a block.
        To it are added how far the estimate depends on the plant's integration step, and the model's allowance.
        """
        curvatures, gradients = self._normal_equations(self.errors())
        blocks, whole = len(curvatures), curvatures.sum(axis=0) + np.eye(len(self.shift))
        rest = gradients.sum(axis=0) + self.shift - gradients
        without = np.linalg.solve(whole - curvatures, rest[..., None])[..., 0]
        spread = without - without.mean(axis=0)
        covariance = spread.T @ spread * (blocks - 1) / blocks + np.linalg.inv(whole)
        coarse = self._normal_equations(self.errors(substeps=self.predictor.substeps // 2))
        method = 2.0 * np.abs(self._step(*coarse) - self._step(curvatures, gradients))
        allowance = MODEL_ALLOWANCE * np.abs(self.given + self.shift * self.doubt)
        return self.doubt * (self.factor * np.sqrt(np.diag(covariance)) + method) + allowance, covariance

    def _speed_of(self, channel: int) -> int:
        """The first channel of the same drive."""
        labels = [column.label for column in self.predictor.log.channels]
        return labels.index(labels[channel])

    def noise(self, channel: int) -> tuple[float, float, float]:
        """A motion sensor's standard deviation, and its interval.

        White noise enters two successive one-tick errors with opposite signs, which no error of the model does.
        """
        errors = self.errors(share=1.0)[:, channel]
        # Near rest, friction damps the first of the two.
        speed = np.abs(self.predictor.log.values[self.rows[1:], self._speed_of(channel)])
        products = (-errors[1:] * errors[:-1])[speed >= min(0.1 * speed.max(), np.quantile(speed, 0.75))]
        variances = np.array([part.mean() for part in np.array_split(products, len(self.starts))])
        half = self.factor * variances.std(ddof=1) / np.sqrt(len(variances))
        half += 2.0 * MODEL_ALLOWANCE * abs(variances.mean())
        middle, low, high = np.sqrt(np.maximum(variances.mean() + np.array([0.0, -half, half]), 0.0))
        return float(middle), float(low), float(high)
