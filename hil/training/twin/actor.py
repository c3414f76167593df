"""The actor in training: back-propagation and Adam, directly on the array that the simulator reads."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from firmware_bridge.drives import Array
from hil.evaluation.packed import COMMON, pack
from hil.rigs.rig import Rig
from hil.training.twin.settings import TwinSettings
from policies.network import Floats, Head, Layer, Network

MOMENTUM, SQUARE_MOMENTUM = 0.9, 0.99
PULL = 0.01  # out of saturation, as a share of the usual slope

Stack = list[tuple[slice, int]]  # each layer's rows in the packed weights, and its number of outputs


def new_network(rig: Rig, settings: TwinSettings, seen: Array, generator: np.random.Generator) -> Network:
    """With zero residual, and normalised by `seen`, whose rows are an observation and then the bases."""

    def layers(*widths: int) -> tuple[Layer, ...]:
        return tuple(
            Layer(generator.normal(0, np.sqrt(2 / inputs), (outputs, inputs)), np.zeros(outputs))
            for inputs, outputs in pairwise(widths)
        )

    observed, sizes = len(rig.kind.observation), rig.signature.level_sizes
    scale = np.array([signal.scale for signal in (*rig.kind.observation, *rig.level_outputs)])
    # Errors have long tails, and by their standard deviation the usual ones would be too small to act on.
    mean = np.median(seen, axis=0)
    std = np.maximum(1.25 * np.abs(seen - mean).mean(axis=0), 0.25 * seen.std(axis=0))
    std = np.where(std > 1e-6 * scale, std, scale)
    common = observed + sizes[0], *settings.common_widths
    heads = []
    for size in sizes:
        widths = common[-1] + size, *settings.head_widths
        heads.append(Head(layers(*widths), Layer(np.zeros((size, widths[-1])), np.zeros(size))))
    statistics = mean[:observed], std[:observed], mean[observed:], std[observed:]
    return Network(*statistics, layers(*common), tuple(heads))


class TrainedActor:
    def __init__(self, network: Network, saturation: float) -> None:
        self.packed, self._initial, self._saturation = pack(network), network, saturation
        self._stacks: dict[int, Stack] = {COMMON: []}
        for first, inputs, outputs, owner in self.packed.layers.tolist():
            self._stacks.setdefault(owner, []).append((slice(first, first + inputs + 1), outputs))
        self._mean, self._square = np.zeros((2, *self.packed.weights.shape), np.float32)
        self._spans, self._steps = network.spans, 0

    def _forward(self, stack: Stack, x: Floats) -> list[Floats]:
        """Each layer's input, and then the last one's output."""
        values = [x]
        for rows, outputs in stack:
            block = self.packed.weights[rows, :outputs]
            values.append(np.maximum(values[-1] @ block[:-1] + block[-1], 0))
        return values

    def _backward(self, stack: Stack, values: list[Floats], slope: Floats, gradient: Floats) -> Floats:
        for index, (rows, outputs) in reversed(list(enumerate(stack))):
            if index + 1 < len(values):
                slope = slope * (values[index + 1] > 0)
            block = gradient[rows, :outputs]
            block[:-1], block[-1] = values[index].T @ slope, slope.sum(axis=0)
            slope = slope @ self.packed.weights[rows, :outputs][:-1].T
        return slope

    def gradient(self, seen: Array, slopes: Array) -> Floats:
        """Of the sum of `slopes` times the actions taken at `seen`, less a pull out of saturation."""
        x = ((seen - self.packed.scaling[0]) / self.packed.scaling[1]).astype(np.float32)
        observed, gradient = x.shape[1] - slopes.shape[1], np.zeros_like(self.packed.weights)
        common = self._forward(self._stacks[COMMON], x[:, : observed + self._spans[0].stop])
        features, of_features = common[-1], np.zeros_like(common[-1])
        for level, span in enumerate(self._spans):
            stack = self._stacks[level]
            values = self._forward(stack[:-1], np.hstack([features, x[:, observed:][:, span]]))
            last = self.packed.weights[stack[-1][0], : stack[-1][1]]
            drive = values[-1] @ last[:-1] + last[-1]
            # A saturated tanh passes no gradient, so an early mistake would stay for good.
            excess = drive - np.clip(drive, -self._saturation, self._saturation)
            slope = slopes[:, span].astype(np.float32)
            slope = slope * (1 - np.tanh(drive) ** 2) - PULL * np.abs(slope).mean(axis=0) * excess
            of_features += self._backward(stack, values, slope, gradient)[:, : features.shape[1]]
        self._backward(self._stacks[COMMON], common, of_features, gradient)
        return gradient

    def step(self, gradient: Floats, learning_rate: float, reach: Array) -> None:
        """One step of Adam upwards. `reach` scales it for each level output, as some need far finer steps."""
        self._steps += 1
        self._mean += (1 - MOMENTUM) * (gradient - self._mean)
        self._square += (1 - SQUARE_MOMENTUM) * (gradient * gradient - self._square)
        # A dead unit's moments would decay into subnormal numbers, which are slow.
        self._mean[np.abs(self._mean) < 1e-20] = 0
        np.maximum(self._square, 1e-20, out=self._square)
        rate = learning_rate * (1 - SQUARE_MOMENTUM**self._steps) ** 0.5 / (1 - MOMENTUM**self._steps)
        change = rate * self._mean / np.sqrt(self._square)
        for level, span in enumerate(self._spans):
            rows, outputs = self._stacks[level][-1]
            change[rows, :outputs] *= reach[span]
        self.packed.weights[:] += change

    def network(self) -> Network:
        def layers(owner: int) -> tuple[Layer, ...]:
            blocks = (self.packed.weights[rows, :size].astype(float) for rows, size in self._stacks[owner])
            return tuple(Layer(block[:-1].T, block[-1]) for block in blocks)

        heads = tuple(Head(stack[:-1], stack[-1]) for stack in map(layers, range(len(self._spans))))
        return replace(self._initial, common=layers(COMMON), heads=heads)
