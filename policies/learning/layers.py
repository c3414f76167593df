"""ReLU layers on one flat tensor, with their backward pass and Adam written out.

At these sizes autograd and torch.optim cost several times the arithmetic. Samples are columns, so that a few
features of a batch are contiguous. A leading dimension on the weights runs several networks in one call.
"""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from policies.network import Floats, Layer

MOMENTUM, SQUARE_MOMENTUM, EPSILON = 0.9, 0.999, 1e-8
# Narrower layers gain nothing from bfloat16.
WIDE = 128

_relu_backward = torch.ops.aten.threshold_backward.default


class Weights:
    """Arrays of any shapes in one tensor, with a gradient of the same layout."""

    def __init__(self, arrays: Sequence[Floats]) -> None:
        self.values = torch.from_numpy(np.concatenate([a.ravel() for a in arrays], dtype=np.float32))
        self.gradient, self._mean, self._square = (torch.zeros_like(self.values) for _ in range(3))
        self._steps = torch.zeros((), dtype=torch.int64)
        self._shapes = [array.shape for array in arrays]

    def split(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([int(np.prod(shape)) for shape in self._shapes])
        return [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def descend(self, rate: float) -> None:
        """One step of Adam."""
        steps = int(self._steps.add_(1))
        unbias = sqrt(1 - SQUARE_MOMENTUM**steps)
        self._mean.lerp_(self.gradient, 1 - MOMENTUM)
        self._square.lerp_(self.gradient * self.gradient, 1 - SQUARE_MOMENTUM)
        size = rate * unbias / (1 - MOMENTUM**steps)
        self.values.addcdiv_(self._mean, self._square.sqrt().add_(EPSILON * unbias), value=-size)

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        parts = {"values": self.values, "mean": self._mean, "square": self._square, "steps": self._steps}
        return {f"{prefix}.{name}": part for name, part in parts.items()}


class Linear(NamedTuple):
    weight: Tensor
    bias: Tensor
    weight_gradient: Tensor
    bias_gradient: Tensor


def pack(layers: Sequence[Layer]) -> tuple[Weights, list[Linear]]:
    weights = Weights([part for layer in layers for part in (layer.weight, layer.bias[..., None])])
    values, gradients = weights.split(weights.values), weights.split(weights.gradient)
    return weights, [Linear(*values[i : i + 2], *gradients[i : i + 2]) for i in range(0, len(values), 2)]


def unpack(layer: Linear) -> Layer:
    return Layer(layer.weight.numpy().copy(), layer.bias.numpy()[..., 0].copy())


class Stack:
    """Layers with a ReLU after each, except the last if `ends_linear`."""

    def __init__(self, layers: Sequence[Linear], ends_linear: bool, bfloat16: bool = False) -> None:
        self.layers = layers
        self._relus = len(layers) - ends_linear
        batched = layers[0].weight.dim() == 3
        self._affine, self._product = (torch.baddbmm, torch.bmm) if batched else (torch.addmm, torch.mm)
        self._narrowed = [
            bfloat16 and 0 < i < len(layers) - 1 and min(layer.weight.shape[-2:]) >= WIDE
            for i, layer in enumerate(layers)
        ]
        self._working = [
            (layer.weight.bfloat16(), layer.bias.bfloat16()) if narrowed else (layer.weight, layer.bias)
            for layer, narrowed in zip(layers, self._narrowed, strict=True)
        ]
        self._transposed = [weight.mT for weight, _ in self._working]

    def refresh(self) -> None:
        """After the weights have changed."""
        for layer, (weight, bias), narrowed in zip(self.layers, self._working, self._narrowed, strict=True):
            if narrowed:
                weight.copy_(layer.weight)
                bias.copy_(layer.bias)

    def forward(self, x: Tensor) -> list[Tensor]:
        """Each layer's input, and last the output."""
        trail = []
        for i, (weight, bias) in enumerate(self._working):
            trail.append(x if x.dtype == weight.dtype else x.to(weight.dtype))
            x = self._affine(bias, weight, trail[-1])
            if i < self._relus:
                x.relu_()
        return [*trail, x]

    def backward(
        self, trail: list[Tensor], slope: Tensor, learn: bool = True, to_input: bool = True
    ) -> Tensor:
        """From the loss's slope at the output to that at the input. With `learn`, fill the weights' gradient."""
        for i in reversed(range(len(self.layers))):
            layer, x = self.layers[i], trail[i]
            if i < self._relus:
                slope = _relu_backward(slope, trail[i + 1], 0)
            if slope.dtype != x.dtype:
                slope = slope.to(x.dtype)
            if learn and self._narrowed[i]:
                layer.weight_gradient.copy_(self._product(slope, x.mT))
                layer.bias_gradient.copy_(slope.sum(-1, keepdim=True))
            elif learn:
                self._product(slope, x.mT, out=layer.weight_gradient)
                torch.sum(slope, -1, keepdim=True, out=layer.bias_gradient)
            if i or to_input:
                slope = self._product(self._transposed[i], slope)
        return slope
