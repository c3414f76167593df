"""What a worker does: train one seed of one variant, and score it on the test trace."""

import time
from collections.abc import Callable
from math import isfinite
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from hil import __version__
from hil.errors import Refused
from hil.evaluation.constant import best_constant
from hil.evaluation.score import Controller, Scorer
from hil.rigs.rig import Rig
from hil.simulator import Simulation
from hil.study.plan import Job
from hil.training.excess import Epochs, Excess
from hil.training.learners import new_learner
from hil.training.recipes import Recipe
from hil.training.simulated import LearnerRun, learn
from hil.training.twin import train_twin, twin_settings
from policies.errors import PolicyError
from safety.core.codes import Cause

if TYPE_CHECKING:
    from policies.learning.learner import Learner


class Outcome(BaseModel):
    """On the test trace, against the base cascade on the same plant. Without figures, `failure` says why."""

    improvement: float | None = None
    extra_loss: float | None = None
    interventions: int = 0
    failure: str | None = None


class Result(BaseModel):
    format: Literal[1] = 1
    final: Outcome
    checkpoints: dict[float, Outcome] = {}
    epochs: Epochs = []
    plant_hours: float = 0.0
    cpu_s: float = 0.0


def _outcome(base: Simulation, mae: float, loss_kwh: float, interventions: int, stop: str | None) -> Outcome:
    if base.world.guard.latch or not base.mae:
        return Outcome(failure="the base cascade trips on the test trace, or has no error there")
    if stop or not isfinite(mae):
        return Outcome(
            interventions=interventions, failure=f"stopped on the test trace: {stop or 'unstable'}"
        )
    extra_loss = loss_kwh / base.loss_kwh - 1 if base.loss_kwh else None
    return Outcome(improvement=1 - mae / base.mae, extra_loss=extra_loss, interventions=interventions)


def _controller_scorer(rig: Rig, job: Job) -> Callable[[Controller], Outcome]:
    """As `hil evaluate` does, under the supervisor."""
    base, scorer = Simulation(rig, job.test).run_constant(), Scorer(rig, job.test)

    def score(controller: Controller) -> Outcome:
        got = scorer(controller)
        return _outcome(base, got.mae, got.loss_kwh, got.interventions, got.stop)

    return score


def _learner_scorer(rig: Rig, job: Job, recipe: Recipe, learner: "Learner") -> Callable[[], Outcome]:
    if recipe.supervised and recipe.learner.structure == "cascaded":
        score_policy = _controller_scorer(rig, job)
        return lambda: score_policy(learner.policy())
    base = Simulation(rig, job.test, supervised=recipe.supervised).run_constant()

    def score() -> Outcome:
        run = LearnerRun(
            Simulation(rig, job.test, supervised=recipe.supervised), learner, explore=False
        ).finish()
        guard = run.world.guard
        stop = Cause(guard.latch).name.lower() if guard.latch else None
        return _outcome(base, run.mae, run.loss_kwh, int(guard.interventions), stop)

    return score


def _learn(rig: Rig, job: Job, recipe: Recipe) -> Result:
    learner = new_learner(rig, recipe, job.seed)
    score = _learner_scorer(rig, job, recipe, learner)
    excess = Excess(rig, job.train, recipe.supervised, recipe.plant_hours * 3600, job.epoch_s)
    round_hours = recipe.decisions_per_round * rig.hold_ticks * rig.period_s / 3600
    checkpoints: dict[float, Outcome] = {}
    for transitions in learn(rig, recipe, learner, job.train, job.seed):
        excess.add(transitions)
        # After the last round that fits, so that a checkpoint never has more plant time than it says.
        for hours in job.checkpoints_hours:
            if hours not in checkpoints and excess.plant_hours + round_hours > hours + 1e-9:
                checkpoints[hours] = score()
    epochs = [epoch for epoch in excess.epochs() if isfinite(sum(epoch))]
    return Result(final=score(), checkpoints=checkpoints, epochs=epochs, plant_hours=excess.plant_hours)


def run_job(job: Job) -> str:
    """The result as JSON. A training that diverges is a result too."""
    if job.version != __version__:
        raise Refused(
            f"A worker has hil {__version__}, not {job.version}. Install the same version everywhere."
        )
    began, rig = time.thread_time(), Rig.restore(job.rig)
    try:
        if job.recipe is None:
            result = Result(final=_controller_scorer(rig, job)(best_constant(Scorer(rig, job.test))))
        elif job.recipe.is_twin:
            policy = train_twin(rig, job.seed, twin_settings(job.recipe, rig.kind.compiled))
            result = Result(final=_controller_scorer(rig, job)(policy))
        else:
            result = _learn(rig, job, job.recipe.validated())
    except (PolicyError, Refused) as error:
        result = Result(final=Outcome(failure=str(error)))
    result.cpu_s = time.thread_time() - began
    return result.model_dump_json()
