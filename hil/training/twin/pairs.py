"""The slope of the reward with respect to each action, from pairs of runs that differ only in their noise.

Both runs of a pair start from one snapshot, with the same plant and sensor noise. One adds noise to one
level output and the other subtracts it, so whatever else happens cancels, and no critic is needed.
"""

from math import ceil

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.drives import Array
from hil.evaluation.packed import Packed
from hil.evaluation.rollout import SUMS
from hil.rigs.rig import Rig
from hil.training.twin.lanes import Lanes
from hil.training.twin.settings import SEGMENT_HOLDS_MAX, TwinSettings

HORIZON_HOLDS_MIN = 3.0
HORIZONS_PER_SEGMENT = 5
NOISE_MIN = 1e-4
CHANCE_FLOOR = 0.1
# How far each running figure moves with one new value.
COST_STEP, NOISE_STEP, CONTRAST_STEP = 0.1, 0.05, 0.01


class Pairs:
    def __init__(self, rig: Rig, settings: TwinSettings, generator: np.random.Generator) -> None:
        self._settings, self._generator = settings, generator
        self.lanes = Lanes(rig, settings, generator)
        self._lost_error = max(limits.following_error for limits in rig.limits.outputs.values())
        self._contrast = np.full(len(rig.level_outputs), settings.contrast)
        self.noise = np.full(len(rig.level_outputs), settings.noise_max)
        self._cost = 1.0  # lately, with noise, and as a share of the base's
        observations = self.lanes.surveyed[:, : len(rig.kind.observation)]
        self.low, self.high = observations.min(axis=0), observations.max(axis=0)

        longest = settings.segment_holds or min(self.lanes.holds // 2, SEGMENT_HOLDS_MAX)
        # A shorter horizon would shun whatever costs first and pays later, such as switching a machine on.
        self.horizon_holds = settings.horizon_holds or max(
            HORIZON_HOLDS_MIN, float(self.lanes.memory_holds(ceil(longest / HORIZONS_PER_SEGMENT)))
        )
        self.segment_holds = settings.segment_holds or min(
            1 + ceil(HORIZONS_PER_SEGMENT * self.horizon_holds), longest
        )
        holds = np.arange(self.segment_holds)
        later = holds[:, None] - holds
        self._credit = np.where(later >= 0, (1 - 1 / self.horizon_holds) ** np.abs(later), 0.0)

    def sample(self, actor: Packed, boldness: float) -> tuple[Array, Array]:
        """What the actor saw at some decisions, and the slope of the reward ahead for each of its outputs.

        `boldness` scales the noise, which finds distant gains when large and exact ones when small.
        """
        pairs, holds = np.arange(self._settings.pairs), self.segment_holds
        probed = self._choose_outputs()
        signs = self._generator.integers(0, 2, (len(pairs), holds)) * 2.0 - 1.0
        noise = boldness * self.noise[probed, None]
        residuals = np.zeros((2, len(pairs), holds + 1, len(self.noise)))
        residuals[0, pairs, :-1, probed] = signs * noise
        residuals[1] = -residuals[0]
        rows, rewards, valid = self._run(actor, residuals)

        difference = rewards[0] - rewards[1]
        slopes = np.zeros((len(pairs), holds, len(self.noise)))
        slopes[pairs, :, probed] = difference @ self._credit * signs / (2 * noise)
        self._adapt(probed, np.abs(difference).mean(axis=1) / boldness, -rewards.mean())
        seen = rows[valid]
        if len(seen):
            np.minimum(self.low, seen[:, : len(self.low)].min(axis=0), out=self.low)
            np.maximum(self.high, seen[:, : len(self.high)].max(axis=0), out=self.high)
        return seen, slopes[valid]

    def _run(self, actor: Packed, residuals: Array) -> tuple[Array, Array, NDArray[np.bool_]]:
        """What each pair's first run saw, both runs' rewards, and which decisions can be learned from."""
        lanes, (_, pairs, decisions, _) = self.lanes, residuals.shape
        rows = np.zeros((2, pairs, decisions, lanes.row_width))
        forfeited, valid = np.zeros((2, pairs, decisions - 1), bool), np.zeros((pairs, decisions - 1), bool)
        chosen = [lanes.all[index] for index in self._generator.integers(len(lanes.all), size=int(pairs))]
        for pair, lane in enumerate(chosen):
            shortest, lost = decisions, False
            for side in range(2):
                count, tripped = lanes.run(lane, actor, residuals[side, pair], rows[side, pair])
                forfeited[side, pair, max(count - 1, 0) :] = tripped
                ticks, error = rows[side, pair, -1, :2] - rows[side, pair, -2, :2]
                # Without the supervisor, nothing else ends a run that has lost its reference.
                shortest, lost = min(shortest, count), lost or not error <= ticks * self._lost_error
            valid[pair, :shortest] = not lost
            if lost or shortest < decisions:
                lanes.restart(lane)
            else:
                lanes.keep(lane)
        worst = -lanes.weights.tripped
        rewards = np.where(forfeited, worst, np.fmax(lanes.rewards(rows), worst))
        return rows[0, :, :-1, SUMS:], rewards / [[lane.base_cost] for lane in chosen], valid

    def _choose_outputs(self) -> NDArray[np.intp]:
        """One for each pair. Those that hardly matter get fewer, but never none."""
        chance = np.cumsum(self._contrast + CHANCE_FLOOR * self._contrast.max() + 1e-30)
        pairs = self._settings.pairs
        drawn = chance[-1] * (np.arange(pairs) + self._generator.random()) / pairs
        return np.asarray(np.searchsorted(chance, drawn), np.intp)

    def _adapt(self, probed: NDArray[np.intp], contrasts: Array, cost: float) -> None:
        self._cost += COST_STEP * (cost - self._cost)
        wanted = self._settings.contrast * min(max(self._cost, 1e-9), 1.0)
        for output, contrast in zip(probed, contrasts, strict=True):
            self._contrast[output] += CONTRAST_STEP * (contrast - self._contrast[output])
            change = 1 + NOISE_STEP * max(1 - contrast / wanted, -3)
            self.noise[output] = min(max(self.noise[output] * change, NOISE_MIN), self._settings.noise_max)
