"""A first look at a new policy, so that a training which made things worse says so."""

from typing import NamedTuple

from hil.evaluation.score import Score, Scorer
from hil.evaluation.verdict import against_base
from hil.reference import Reference
from hil.rigs.rig import Rig
from policies.policy import Policy

TICKS, PLAIN_PYTHON_TICKS = 100_000, 4_000
# Above the seed of any trace that training draws.
TRACE_SEED = 2**32


class Check(NamedTuple):
    trace: str
    base: Score
    policy: Score

    @property
    def worse(self) -> bool:
        return self.policy.cost > self.base.cost

    @property
    def text(self) -> str:
        return f"Checked on {self.trace}. {against_base(self.policy, self.base)}"


def check_policy(rig: Rig, policy: Policy, reference: Reference | None = None) -> Check:
    """On the training plant, under the supervisor. Without a reference, on a new one over the envelope."""
    ticks = TICKS if rig.kind.compiled else PLAIN_PYTHON_TICKS
    scorer = Scorer(rig, reference or rig.training_reference(TRACE_SEED, ticks * rig.period_s))
    return Check(reference.name if reference else "a new random trace", scorer(), scorer(policy))


def advice(rig: Rig) -> str:
    """For a policy that is worse than the base."""
    weights = rig.config.reward.model_dump(include={"energy", "smoothness", "interventions"})
    if rivals := [f"reward.{name}" for name, weight in weights.items() if weight]:
        return f"Its reward trades tracking away: lower {' or '.join(rivals)}."
    return "Train for longer, or with a smaller --beta."
