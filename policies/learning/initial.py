"""The actor before any learning. No torch, so that a rig can build the graph that will be sent to it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import log

import numpy as np

from policies.errors import PolicyError
from policies.graph import network_of
from policies.learning.settings import LearnerSettings
from policies.learning.task import Task
from policies.network import Floats, Head, Layer, Network
from policies.policy import Policy

LOG_STD_RANGE = (-5.0, 1.0)


def random_layers(random: np.random.Generator, widths: Sequence[int]) -> tuple[Layer, ...]:
    """Distributed as in torch.nn.Linear."""

    def draw(inputs: int, *shape: int) -> Floats:
        return random.uniform(-(inputs**-0.5), inputs**-0.5, shape).astype(np.float32)

    return tuple(Layer(draw(n, out, n), draw(n, out)) for n, out in pairwise(widths))


def visible(task: Task, settings: LearnerSettings) -> Floats:
    return (task.plain | (settings.observation == "all")).astype(np.float32)


def _exploring(head: Head, settings: LearnerSettings) -> Head:
    weight, bias = np.zeros_like(head.mean.weight), np.full_like(head.mean.bias, log(settings.std_initial))
    return replace(head, log_std=head.log_std or Layer(weight, bias))


def new_network(
    task: Task, settings: LearnerSettings, random: np.random.Generator, bases: int, sizes: Sequence[int]
) -> Network:
    """Zero mean residual, for an actor that sees `bases` bases beside the observation and has heads of `sizes`."""
    observed = len(task.observation_scale)
    common = random_layers(random, [observed + bases, *settings.actor_common])
    # A hidden observation enters as zero, so these weights never leave zero, and the export ignores it too.
    common[0].weight[:, :observed] *= visible(task, settings)
    heads = []
    for size in sizes:
        widths = [settings.actor_common[-1] + size, *settings.actor_head]
        mean = Layer(np.zeros((size, widths[-1])), np.zeros(size))
        heads.append(_exploring(Head(random_layers(random, widths), mean), settings))
    observation, output = task.observation_scale, task.output_scale
    return Network(0 * observation, observation, 0 * output, output, common, tuple(heads), LOG_STD_RANGE)


def first_network(task: Task, settings: LearnerSettings, seed: int, start: Policy | None = None) -> Network:
    """The cascaded actor that learning begins with: a new one, or that of `start` with room to explore."""
    if start is None:
        sizes = task.signature.level_sizes
        return new_network(task, settings, np.random.default_rng([seed, 0]), sizes[0], sizes)
    if differences := start.signature.differences(task.signature):
        raise PolicyError(f"Policy {start.id} was made for another rig: {'; '.join(differences)}.")
    if start.bounds.relative != task.bounds.relative:
        raise PolicyError(
            f"Policy {start.id} and the rig differ in which bounds are relative and which absolute. "
            "Set residual.bound as it was trained, or train a new policy."
        )
    network = network_of(start)
    if network is None or not network.common:
        raise PolicyError(f"Policy {start.id} was not trained by hil, so its training cannot be continued.")
    if settings.structure != "cascaded" or settings.observation != "all":
        raise PolicyError("Only a cascaded recipe that sees every observation can start from a policy.")
    heads = tuple(_exploring(head, settings) for head in network.heads)
    return replace(network, heads=heads, log_std_range=LOG_STD_RANGE)
