"""The plants that the actor trains on, each somewhere along a trace of its own."""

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
from safety.core.records import field_view

SURVEYED_PER_LANE = 500
TRACE_HOLDS_MIN = 32
PULSE = 0.1


@dataclass
class Lane:
    changes: dict[str, float]
    reference: Reference
    snapshot: Snapshot
    base_cost: float = 1.0  # so that a plant which is hard to control does not count for more


class Lanes:
    """Begins by running the base cascade on each. `surveyed` has rows of the observations and bases it met."""

    def __init__(self, rig: Rig, settings: TwinSettings, generator: np.random.Generator) -> None:
        self._generator, self.weights = generator, reward_weights(rig)
        shortest = 2 * settings.segment_holds if settings.segment_holds else TRACE_HOLDS_MIN
        self.holds = max(settings.trace_ticks // rig.hold_ticks, shortest)
        duration_s = self.holds * rig.hold_ticks * rig.period_s
        self._traces = [rig.training_reference(self._seed(), duration_s) for _ in range(settings.traces)]
        # The supervisor takes time, and matters only to a reward that counts its interventions.
        self._simulation = Simulation(rig, self._traces[0], supervised=self.weights.intervention > 0)
        self._rollout = Rollout(self._simulation)
        self._latch = field_view(self._simulation.world, "guard.latch")
        self.row_width = self._rollout.row_width

        nominal = round(settings.nominal_share * settings.plants)
        plants = [{} if n < nominal else random_changes(rig, generator) for n in range(settings.plants)]
        self.all = [Lane(changes, self._traces[0], self._rollout.save()) for changes in plants]
        _, error, loss, *_ = np.sum([self._measure_base(lane) for lane in self.all], axis=0)
        self.surveyed = np.concatenate([self._spread_out(lane) for lane in self.all])
        if loss > 0:
            thrift = settings.thrift * self.weights.error * error / loss
            self.weights = self.weights._replace(loss=self.weights.loss + thrift)

    def _seed(self) -> int:
        return int(self._generator.integers(2**31))

    def restart(self, lane: Lane, reference: Reference | None = None) -> None:
        lane.reference = reference or self._traces[self._generator.integers(len(self._traces))]
        self._rollout.restart(self._seed(), lane.changes, lane.reference)
        self.keep(lane)

    def keep(self, lane: Lane) -> None:
        """Let the lane go on from where the last run ended."""
        lane.snapshot = self._rollout.save()

    def run(self, lane: Lane, actor: Packed, residuals: Array, rows: Array) -> tuple[int, bool]:
        """How many decisions were made, and whether the rig tripped. Later rows repeat the final sums."""
        self._rollout.restore(lane.snapshot)
        self._simulation.reference = lane.reference
        count = self._rollout.run(actor, residuals, rows)
        if count < len(rows):
            rows[count:, :SUMS] = rows[count, :SUMS]
        return count, bool(self._latch[0])

    def rewards(self, rows: Array) -> Array:
        """Of the hold after each row but the last."""
        grown: Any = np.moveaxis(np.diff(rows[..., :SUMS], axis=-2), -1, 0)
        rewards: Array = hold_reward(self.weights, *grown)
        return rewards

    def memory_holds(self, most: int) -> int:
        """For how long one hold's residual is felt under the base cascade: until its effect is down to 1/e."""
        effect = np.zeros(most)
        for lane in self.all:
            residuals = np.zeros((2, most + 1, len(self._simulation.base)))
            residuals[:, 0] = [[PULSE], [-PULSE]]
            rows = np.zeros((2, most + 1, self.row_width))
            for side in range(2):
                self.run(lane, pack(None), residuals[side], rows[side])
            effect += np.abs(np.subtract(*self.rewards(rows))) / lane.base_cost
        peak = int(effect.argmax())
        return next((hold for hold in range(peak, most) if effect[hold] <= effect[peak] / np.e), most)

    def _run_base(self, lane: Lane, holds: int) -> Array:
        rows = np.zeros((holds, self.row_width))
        count, _ = self.run(lane, pack(None), np.zeros((holds, len(self._simulation.base))), rows)
        if count < 2 or not np.isfinite(rows).all():
            plant = ", ".join(f"{key} = {value:.4g}" for key, value in lane.changes.items())
            raise Refused(
                f"The base cascade fails on {plant or 'the simulated plant'}, so nothing can be learned on it. "
                "Check the rig with `hil evaluate --policy none`, or narrow its [randomise] ranges."
            )
        return rows[:count]

    def _measure_base(self, lane: Lane) -> Array:
        self.restart(lane, self._traces[0])
        rows = self._run_base(lane, self.holds)
        lane.base_cost = max(-self.rewards(rows).mean(), 1e-12)
        sums: Array = rows[-1, :SUMS]
        return sums

    def _spread_out(self, lane: Lane) -> Array:
        """Go a random way along a trace, so that the lanes do not all start and end together."""
        self.restart(lane)
        rows = self._run_base(lane, int(self._generator.integers(2, self.holds)))
        self.keep(lane)
        return rows[:: max(1, self.holds // SURVEYED_PER_LANE), SUMS:].copy()
