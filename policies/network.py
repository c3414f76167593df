"""The actor's weights as plain arrays: what learners hand over and the batch simulator runs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]


class Layer(NamedTuple):
    """y = weight x + bias, with weight of shape (outputs, inputs) as in torch.nn.Linear."""

    weight: Floats
    bias: Floats

    def __call__(self, x: Floats) -> Floats:
        return x @ self.weight.T + self.bias


@dataclass(frozen=True)
class Head:
    """One level: ReLU layers over [features, its normalised base], then tanh(mean + std noise)."""

    hidden: tuple[Layer, ...]
    mean: Layer
    log_std: Layer | None = None  # only a policy that explores needs it


@dataclass(frozen=True)
class Network:
    """Common ReLU layers over the normalised [observation, base of level 0], then one head per level.

    Without common layers, that input is the features. `base_mean` and `base_std` hold all levels in order.
    """

    observation_mean: Floats
    observation_std: Floats
    base_mean: Floats
    base_std: Floats
    common: tuple[Layer, ...]
    heads: tuple[Head, ...]
    log_std_range: tuple[float, float] = (-20.0, 2.0)

    @property
    def spans(self) -> list[slice]:
        """Where each level lies in a vector of all levels' outputs."""
        ends = np.cumsum([len(head.mean.bias) for head in self.heads]).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def residual(self, observation: Floats, base: Floats, noise: Floats | None = None) -> Floats:
        """All levels' residuals for given bases, over any leading dimensions."""
        scaled = (base - self.base_mean) / self.base_std
        seen = (observation - self.observation_mean) / self.observation_std
        features = np.concatenate([seen, scaled[..., self.spans[0]]], axis=-1)
        for layer in self.common:
            features = np.maximum(layer(features), 0)
        parts = []
        for head, span in zip(self.heads, self.spans, strict=True):
            x = np.concatenate([features, scaled[..., span]], axis=-1)
            for layer in head.hidden:
                x = np.maximum(layer(x), 0)
            drive = head.mean(x)
            if noise is not None and head.log_std is not None:
                drive = drive + np.exp(np.clip(head.log_std(x), *self.log_std_range)) * noise[..., span]
            parts.append(np.tanh(drive))
        return np.concatenate(parts, axis=-1)
