"""A learner for a rig. Only `new_learner` imports torch."""

from typing import TYPE_CHECKING

import numpy as np

from hil.reward import reward_weights, trip_reward
from hil.rigs.rig import Rig
from hil.training.base_layers import base_layers, context_size
from hil.training.recipes import Recipe
from policies.graph import build_policy
from policies.learning.initial import first_network
from policies.learning.task import Task
from policies.policy import Policy

if TYPE_CHECKING:
    from policies.learning.learner import Learner


def learning_task(rig: Rig, recipe: Recipe) -> Task:
    observation, plain = rig.kind.observation, rig.kind.plain_observation
    preview_s = max(rig.kind.preview_s, default=0.0)
    discount = recipe.learner.discount(rig.signature.hold_s, preview_s)
    return Task(
        signature=rig.signature,
        bounds=rig.bounds,
        observation_scale=np.array([signal.scale for signal in observation], float),
        plain=np.array([not plain or signal.name in plain for signal in observation]),
        output_scale=np.array([signal.scale for signal in rig.level_outputs], float),
        context_size=context_size(rig),
        laws=base_layers(rig),
        trip_reward=trip_reward(reward_weights(rig), 1 / max(1 - discount, 1e-6)),
        preview_s=preview_s,
    )


def new_learner(rig: Rig, recipe: Recipe, seed: int = 0, start: Policy | None = None) -> "Learner":
    """At the rig's bounds and hold, from zero residual or from `start`."""
    from policies.learning.learner import Learner

    return Learner(learning_task(rig, recipe), recipe.learner, seed, start)


def first_policy(rig: Rig, recipe: Recipe, seed: int = 0, start: Policy | None = None) -> Policy:
    """It explores as a new learner does, and has the graph of every exploring policy that follows."""
    network = first_network(learning_task(rig, recipe), recipe.learner, seed, start)
    provenance = {"recipe": recipe.name, "seed": seed, "parent": start and start.id, "updates": 0}
    return build_policy(network, rig.signature, rig.bounds, exploring=True, provenance=provenance)
