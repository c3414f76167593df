"""The actor of Staessens et al. (2023), fig. 2: common layers, a head per level, and the base laws between.

The laws are layers without weights: they run on each sample's replayed context, and their slopes carry a lower
level's gradient to the levels above. Layers run in torch, the few values per level in numpy on the same memory.
"""

from dataclasses import dataclass, replace
from itertools import islice
from math import log, pi
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from policies.learning.layers import Stack, pack, unpack
from policies.learning.task import NO_SLOPES, Rows, Task, column
from policies.network import Floats, Head, Layer, Network

_LOG_DENSITY_OFFSET = 0.5 * log(2 * pi) + 2 * log(2)


class States(NamedTuple):
    """A batch of states, features by samples."""

    features: Floats  # normalised: the observation, then the bases that are known before acting
    base: Floats  # of all outputs
    contexts: Floats
    rows: Rows


@dataclass
class Choice:
    """What the actor chose, over all of the rig's outputs, and what the backward pass needs."""

    base: Floats
    total: Floats
    residual: Floats
    drive: Floats  # before the tanh
    log_std: Floats
    noise: Floats
    slopes: Floats
    trails: list[list[Tensor]]  # of the common layers, then each head


class Actor:
    """One head for each of `spans`. Heads after the first get their base from the laws."""

    def __init__(self, task: Task, network: Network, spans: list[slice], halt_gradients: bool) -> None:
        self._task, self._network, self._spans, self._halt = task, network, spans, halt_gradients
        self.outputs = slice(spans[0].start, spans[-1].stop)
        self._base_mean, self._per_std = column(network.base_mean), column(1 / network.base_std)
        heads = [(*head.hidden, _joined(head)) for head in network.heads]
        self.weights, layers = pack([*network.common, *(layer for head in heads for layer in head)])
        remaining = iter(layers)
        self._common = Stack(list(islice(remaining, len(network.common))), ends_linear=False)
        self._heads = [Stack(list(islice(remaining, len(head))), ends_linear=True) for head in heads]

    def forward(self, states: States, noise: Floats, for_gradient: bool = False) -> Choice:
        task, (low, high) = self._task, self._network.log_std_range
        base = states.base.copy()
        total, residual, drive, log_std = np.zeros((4, *base.shape), np.float32)
        slopes = np.zeros((len(base), *base.shape), np.float32) if for_gradient else NO_SLOPES
        trails = [self._common.forward(torch.from_numpy(states.features))]
        features = trails[0][-1].numpy()
        for level, (head, span) in enumerate(zip(self._heads, self._spans, strict=True)):
            if level:
                task.laws(level, states.contexts, states.rows, total, base, slopes)
            scaled = (base[span] - self._base_mean[span]) * self._per_std[span]
            trails.append(head.forward(torch.from_numpy(np.concatenate([features, scaled]))))
            mean, spread = trails[-1][-1].numpy().reshape(2, *scaled.shape)
            np.minimum(np.maximum(spread, low), high, out=log_std[span])
            np.add(mean, np.exp(log_std[span]) * noise[span], out=drive[span])
            total[span] = task.total(base[span], np.tanh(drive[span], out=residual[span]), span)
        return Choice(base, total, residual, drive, log_std, noise, slopes, trails)

    def log_density(self, choice: Choice) -> Floats:
        """Of the residual in [-1, 1], so that no unit of the rig enters the temperature."""
        own = self.outputs
        size, noise = np.abs(choice.drive[own]), choice.noise[own]
        # -log(1 - tanh²), in a form that does not overflow.
        squeeze = 2 * (size + np.log1p(np.exp(-2 * size)))
        density: Floats = (squeeze - 0.5 * noise * noise - choice.log_std[own] - _LOG_DENSITY_OFFSET).sum(0)
        return density

    def backward(self, choice: Choice, by_total: Floats, by_residual: Floats, by_log_density: float) -> None:
        """Fill the gradient from the loss's slopes. `by_total` spans all outputs, and is used up."""
        (relative, absolute), (low, high) = self._task.reach, self._network.log_std_range
        by_features = np.zeros(choice.trails[0][-1].shape, np.float32)
        for level, span in reversed(list(enumerate(self._spans))):
            residual, log_std = choice.residual[span], choice.log_std[span]
            reach = relative[span] * choice.base[span] + absolute[span]
            by_drive = (by_total[span] * reach + by_residual[span]) * (1 - residual * residual)
            by_drive += (2 * by_log_density) * residual
            by_spread = by_drive * np.exp(log_std) * choice.noise[span] - by_log_density
            # At a limit only the way back passes. A plain clamp would leave the spread stuck there.
            by_spread *= np.where(by_spread > 0, log_std > low, log_std < high)
            slope = torch.from_numpy(np.concatenate([by_drive, by_spread]))
            by_input = self._heads[level].backward(choice.trails[1 + level], slope).numpy()
            if not (level and self._halt):
                by_features += by_input[: len(by_features)]
            if level:
                by_base = by_total[span] * (1 + relative[span] * residual)
                by_base += by_input[len(by_features) :] * self._per_std[span]
                by_total += (choice.slopes[span] * by_base[:, None]).sum(0)
        self._common.backward(choice.trails[0], torch.from_numpy(by_features), to_input=False)

    def network(self) -> Network:
        heads = []
        for stack in self._heads:
            *hidden, last = map(unpack, stack.layers)
            mean, log_std = map(Layer, np.split(last.weight, 2), np.split(last.bias, 2))
            heads.append(Head(tuple(hidden), mean, log_std))
        return replace(self._network, common=tuple(map(unpack, self._common.layers)), heads=tuple(heads))


def _joined(head: Head) -> Layer:
    assert head.log_std is not None
    return Layer(*(np.concatenate(parts) for parts in zip(head.mean, head.log_std, strict=True)))
