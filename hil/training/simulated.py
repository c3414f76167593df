"""Learning on the simulator as on a rig: from the ticks of a run alone, one decision after another."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from hil.errors import Refused
from hil.reference import Reference
from hil.rigs.rig import Rig
from hil.simulator import Simulation
from hil.training.recipes import Recipe
from hil.training.transitions import TransitionMaker
from policies.learning.task import Transitions
from safety.core.codes import Cause
from safety.core.records import as_floats

if TYPE_CHECKING:
    from policies.learning.learner import Learner


class LearnerRun:
    """One run of a trace in which a learner makes the decisions."""

    def __init__(self, simulation: Simulation, learner: "Learner", explore: bool) -> None:
        self.simulation, self._learner, self._explore = simulation, learner, explore
        w = simulation.world
        feedforward = np.zeros(len(simulation.base))
        self._context = as_floats(w, "tick", "sensed"), as_floats(w, "control", "memory"), feedforward

    def decide(self) -> bool:
        """Run to the next decision and make it. False once the run is over."""
        if not self.simulation.next_decision():
            return False
        context = np.concatenate(self._context)
        self.simulation.act_all(self._learner.act(self.simulation.observation, context, self._explore))
        return True

    def finish(self) -> Simulation:
        while self.decide():
            pass
        return self.simulation


def _episode(
    rig: Rig, recipe: Recipe, learner: "Learner", reference: Reference, seed: int, ticks: int
) -> Iterator[Transitions]:
    """To the end of the trace, a trip, or the residual being locked out, a round at a time."""
    duration_s = min(ticks * rig.period_s, max(reference.duration_s, rig.period_s))
    simulation = Simulation(rig, reference, seed=seed, duration_s=duration_s, supervised=recipe.supervised)
    w, maker, run = simulation.world, TransitionMaker(rig), LearnerRun(simulation, learner, explore=True)
    # Only one round's ticks are kept, with room for arming and for a braking ramp.
    spare = 4 + round(rig.limits.stop.deadline_s * rig.config.rate_hz)
    simulation.log = np.zeros(recipe.decisions_per_round * rig.hold_ticks + spare, simulation.log.dtype)
    going, made = True, 0
    while going:
        going = all(run.decide() for _ in range(recipe.decisions_per_round)) and not w.guard.locked_out
        if w.run.over and w.guard.latch and w.run.logged < len(simulation.log):
            # A trip that cuts the torque ends the run before its tick is logged.
            simulation.log[w.run.logged] = w.tick
            w.run.logged += 1
        transitions = maker.feed(simulation.ticks, ends=not going)
        w.run.logged = 0
        made += len(transitions)
        yield transitions
    if not made:
        cause = Cause(w.guard.latch).name.lower().replace("_", " ")
        raise Refused(
            f"The simulated rig stops before its first decision ({cause}). See `hil run --target sim`."
        )


def learn(
    rig: Rig, recipe: Recipe, learner: "Learner", reference: Reference, seed: int
) -> Iterator[Transitions]:
    """Spend the recipe's plant time on each of the learner's stages. Yields each round once it is learned from.

    Every run starts from rest at the beginning of the trace, as after arming.
    """
    seeds = np.random.default_rng([seed, 2])
    for stage in range(learner.stages):
        if stage:
            learner.next_stage()
        ticks = max(1, round(recipe.plant_hours * 3600 * rig.config.rate_hz))
        while ticks > 0:
            for transitions in _episode(rig, recipe, learner, reference, int(seeds.integers(2**31)), ticks):
                ticks -= int(transitions["ticks"].sum())
                learner.add(transitions)
                learner.update(learner.updates_due)
                yield transitions
