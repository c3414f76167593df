"""ReLU layers on one flat tensor, with their backward pass written out.

At these sizes autograd and torch.optim cost several times the arithmetic. Samples are columns, so that a
few features of a batch are contiguous. A leading dimension on the weights runs several networks in one call.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from policies.network import Floats, Layer

_relu_backward = torch.ops.aten.threshold_backward.default


class Weights:
    """Arrays of any shapes in one float32 tensor. Layers compute on `working`, which may be a coarser copy."""

    def __init__(self, arrays: Sequence[Floats], precision: torch.dtype = torch.float32) -> None:
        self.values = torch.from_numpy(np.concatenate([a.ravel() for a in arrays], dtype=np.float32))
        self.working = self.values.to(precision)
        self.gradient = torch.zeros_like(self.working)
        self._mean, self._square = torch.zeros((2, len(self.values)))
        self._steps = torch.zeros(())
        self._shapes = [array.shape for array in arrays]
        self._first = self.split(self.values)[0].numpy()

    def split(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([int(np.prod(shape)) for shape in self._shapes])
        return [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def refresh(self) -> None:
        """After `values` have changed."""
        if self.working is not self.values:
            self.working.copy_(self.values)

    def descend(self, rate: float, boost: Floats | None = None) -> None:
        """One step of Adam. `boost` lengthens the first layer's steps, input by input."""
        if boost is None:
            self._adam(rate)
        else:
            before = self._first.copy()
            self._adam(rate)
            self._first += (self._first - before) * (boost - 1)
        self.refresh()

    def _adam(self, rate: float) -> None:
        """The kernel behind torch.optim.Adam(fused=True)."""
        torch._fused_adam_(
            [self.values],
            [self.gradient.float()],
            [self._mean],
            [self._square],
            [],
            [self._steps.add_(1)],
            lr=rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        parts = {"values": self.values, "mean": self._mean, "square": self._square, "steps": self._steps}
        return {f"{prefix}.{name}": part for name, part in parts.items()}


def input_boost(inputs: Floats, most: float) -> Floats | None:
    """For each input, how far below 1 its size is in this batch.

    Adam moves all weights alike, so without this a signal far below its nominal scale is hardly learned from.
    """
    if most == 1:
        return None
    size = np.sqrt(np.einsum("ij,ij->i", inputs, inputs) / inputs.shape[1])
    boost: Floats = 1 / np.minimum(np.maximum(size, 1 / most), 1)
    return boost


class Linear(NamedTuple):
    weight: Tensor
    bias: Tensor
    weight_gradient: Tensor
    bias_gradient: Tensor


def pack(layers: Sequence[Layer], precision: torch.dtype = torch.float32) -> tuple[Weights, list[Linear]]:
    weights = Weights([part for layer in layers for part in (layer.weight, layer.bias[..., None])], precision)
    values, gradients = weights.split(weights.working), weights.split(weights.gradient)
    return weights, [Linear(*values[i : i + 2], *gradients[i : i + 2]) for i in range(0, len(values), 2)]


def unpack(layer: Linear) -> Layer:
    return Layer(layer.weight.numpy().copy(), layer.bias.numpy()[..., 0].copy())


class Stack:
    """Layers with a ReLU after each, except the last if `ends_linear`."""

    def __init__(self, layers: Sequence[Linear], ends_linear: bool) -> None:
        self.layers = layers
        self._relus = len(layers) - ends_linear
        self._transposed = [layer.weight.mT for layer in layers]
        batched = layers[0].weight.dim() == 3
        self._affine: Callable[..., Tensor] = torch.baddbmm if batched else torch.addmm
        self._product: Callable[..., Tensor] = torch.bmm if batched else torch.mm
        # A ReLU needs only the sign, and on bfloat16 it is five times as fast on the bits as an integer.
        self._on_bits = layers[0].weight.dtype == torch.bfloat16

    def forward(self, x: Tensor) -> list[Tensor]:
        """Each layer's input, and last the output."""
        trail = [x]
        for i, layer in enumerate(self.layers):
            x = self._affine(layer.bias, layer.weight, x)
            if i < self._relus:
                (x.view(torch.int16) if self._on_bits else x).relu_()
            trail.append(x)
        return trail

    def backward(
        self, trail: list[Tensor], slope: Tensor, learn: bool = True, to_input: bool = True
    ) -> Tensor:
        """From the loss's slope at the output to that at the input. `learn` fills the weights' gradient."""
        for i in reversed(range(len(self.layers))):
            if i < self._relus and self._on_bits:
                bits = _relu_backward(slope.view(torch.int16), trail[i + 1].view(torch.int16), 0)
                slope = bits.view(torch.bfloat16)
            elif i < self._relus:
                slope = _relu_backward(slope, trail[i + 1], 0)
            if learn:
                self._product(slope, trail[i].mT, out=self.layers[i].weight_gradient)
                torch.sum(slope, -1, keepdim=True, out=self.layers[i].bias_gradient)
            if i or to_input:
                slope = self._product(self._transposed[i], slope)
        return slope
