"""The slope of the reward with respect to each action, from pairs of runs that differ only in their noise.

Both runs of a pair start from one snapshot, with the same plant and sensor noise. One adds noise to one
level output and the other subtracts it, so whatever else happens cancels, and no critic is needed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from firmware_bridge.drives import Array
from hil.errors import Refused
from hil.evaluation.packed import Packed, pack
from hil.evaluation.rollout import SUMS, Rollout
from hil.evaluation.snapshots import Snapshot
from hil.plant import random_changes
from hil.reference import Reference
from hil.reward import hold_reward, reward_weights
from hil.rigs.rig import Rig
from hil.simulator import Simulation
from hil.training.twin.settings import TwinSettings
from hil.world import field_view

ADAPTATION = 0.1


@dataclass
class Lane:
    """One plant, somewhere along one trace."""

    changes: dict[str, float]
    reference: Reference
    snapshot: Snapshot
    base_cost: float = 1.0


class Pairs:
    def __init__(self, rig: Rig, settings: TwinSettings, generator: np.random.Generator) -> None:
        self._settings, self._generator, self._weights = settings, generator, reward_weights(rig)
        duration_s = max(settings.trace_ticks, 2 * settings.segment_holds * rig.hold_ticks) * rig.period_s
        self._traces = [rig.training_reference(self._seed(), duration_s) for _ in range(settings.traces)]
        # The supervisor doubles the time, and matters only to a reward that counts its interventions.
        self._simulation = Simulation(rig, self._traces[0], supervised=self._weights.intervention > 0)
        self._rollout, self._rig = Rollout(self._simulation), rig
        self._latch = field_view(self._simulation.world, "guard.latch")
        self._lost_error = max(limits.following_error for limits in rig.limits.outputs.values())
        nominal = round(settings.nominal_share * settings.plants)
        self._lanes = [
            Lane(
                {} if index < nominal else random_changes(rig, generator),
                self._traces[0],
                self._rollout.save(),
            )
            for index in range(settings.plants)
        ]
        self._turn = 0
        self.noise = np.full(len(rig.level_outputs), settings.noise_max)
        self.low, self.high = np.array([[np.inf], [-np.inf]]).repeat(len(rig.kind.observation), axis=1)
        self.cost = 1.0  # lately, with noise, and as a share of the base's

        holds = np.arange(settings.segment_holds)
        later = holds[:, None] - holds
        self._credit = np.where(later >= 0, (1 - 1 / settings.horizon_holds) ** np.abs(later), 0.0)

    def _seed(self) -> int:
        return int(self._generator.integers(2**31))

    def _restart(self, lane: Lane, reference: Reference | None = None) -> None:
        lane.reference = reference or self._traces[self._generator.integers(len(self._traces))]
        self._rollout.restart(self._seed(), lane.changes, lane.reference)
        lane.snapshot = self._rollout.save()

    def _run(self, lane: Lane, actor: Packed, residuals: Array, rows: Array) -> int:
        """The number of decisions that were made. Rows after the end repeat the final sums."""
        self._rollout.restore(lane.snapshot)
        self._simulation.reference = lane.reference
        count = self._rollout.run(actor, residuals, rows)
        if count < len(rows):
            rows[count:, :SUMS] = rows[count, :SUMS]
        return count

    def _rewards(self, rows: Array) -> Array:
        grown: Any = np.moveaxis(np.diff(rows[..., :SUMS], axis=-2), -1, 0)
        return hold_reward(self._weights, *grown)  # type: ignore[no-any-return]

    def survey(self) -> Array:
        """Run the base cascade, and return what it saw. Each plant is judged against its own base."""
        seen, outputs, base = [], len(self.noise), pack(None)
        holds = round(self._traces[0].duration_s / self._rig.period_s) // self._rig.hold_ticks
        rows = np.zeros((holds, self._rollout.row_width))
        for lane in self._lanes:
            self._restart(lane, self._traces[0])
            count = self._run(lane, base, np.zeros((holds, outputs)), rows)
            lane.base_cost = max(-self._rewards(rows[: max(count, 2)]).mean(), 1e-12)
            self._restart(lane)
            # A random way along its trace, so that the lanes do not all start and end together.
            stride = self._generator.integers(1, holds)
            count = self._run(lane, base, np.zeros((stride, outputs)), rows[:stride])
            lane.snapshot = self._rollout.save()
            seen.append(rows[: count : max(1, holds // 500), SUMS:].copy())
            if not np.isfinite(lane.base_cost + rows[:count].sum()):
                plant = ", ".join(f"{key} = {value:.4g}" for key, value in lane.changes.items())
                raise Refused(
                    f"The base cascade is unstable on {plant or 'the simulated plant'}. "
                    "Lower its gains, or narrow the rig file's [randomise] ranges."
                )
        return np.concatenate(seen)

    def sample(self, actor: Packed, boldness: float) -> tuple[Array, Array]:
        """What the actor saw at some decisions, and the slope of the reward ahead for each of its outputs.

        `boldness` scales the noise, which finds distant gains when large and exact ones when small.
        """
        settings, outputs = self._settings, len(self.noise)
        pairs, holds = np.arange(settings.pairs), settings.segment_holds
        probed = (self._turn + pairs) % outputs
        self._turn += settings.pairs
        signs = self._generator.integers(0, 2, (len(pairs), holds)) * 2.0 - 1.0
        noise = boldness * self.noise[probed, None]
        residuals = np.zeros((2, len(pairs), holds + 1, outputs))
        residuals[0, pairs, :-1, probed] = signs * noise
        residuals[1] = -residuals[0]
        rows = np.zeros((2, len(pairs), holds + 1, self._rollout.row_width))
        counts, tripped, base_cost = np.zeros((2, len(pairs)), int), np.zeros((2, len(pairs))), []
        for pair, index in enumerate(self._generator.integers(len(self._lanes), size=len(pairs))):
            lane = self._lanes[index]
            for side in range(2):
                counts[side, pair] = self._run(lane, actor, residuals[side, pair], rows[side, pair])
                tripped[side, pair] = self._latch[0] != 0
            lane.snapshot = self._rollout.save()
            base_cost.append(lane.base_cost)
            ticks, error = rows[1, pair, -1, :2] - rows[1, pair, -2, :2]
            if counts[1, pair] <= holds or not error < ticks * self._lost_error:
                counts[1, pair] *= ticks == 0  # a run that was lost shows nothing familiar
                self._restart(lane)

        rewards = self._rewards(rows)
        rewards[(np.arange(holds) >= counts[..., None] - 1) & (tripped[..., None] > 0)] = -np.inf
        # No hold counts for more than a trip, and that includes one that diverged.
        rewards = np.fmax(rewards, -self._weights.tripped) / np.array(base_cost)[:, None]
        difference, cost = rewards[0] - rewards[1], -rewards.mean(axis=0)
        slopes = np.zeros((len(pairs), holds, outputs))
        slopes[pairs, :, probed] = difference @ self._credit * signs / (2 * noise)
        self._adapt(probed, np.abs(difference).mean(axis=1) / boldness, cost.mean())

        valid = np.arange(holds) < counts.min(axis=0)[:, None]
        valid &= np.isfinite(rows[0, :, :-1].sum(axis=-1))
        seen = rows[0, :, :-1, SUMS:][valid]
        if len(seen):
            np.minimum(self.low, seen[:, : len(self.low)].min(axis=0), out=self.low)
            np.maximum(self.high, seen[:, : len(self.high)].max(axis=0), out=self.high)
        return seen, slopes[valid]

    def _adapt(self, probed: Any, contrasts: Array, cost: float) -> None:
        self.cost += ADAPTATION * (cost - self.cost)
        wanted = self._settings.contrast * min(self.cost, 1.0)
        for output, contrast in zip(probed, contrasts, strict=True):
            change = 1 + ADAPTATION * max(1 - contrast / wanted, -3) * 0.5
            self.noise[output] = min(max(self.noise[output] * change, 1e-4), self._settings.noise_max)
