"""A network in four flat arrays, and its forward pass for compiled code."""

from math import tanh
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.drives import Array
from policies.network import Floats, Network

COMMON = -1
FEATURES, INPUTS, OUTPUTS = range(3)


class Packed(NamedTuple):
    weights: Floats  # for each layer, a row per input and then its bias
    layers: NDArray[np.int64]  # first row, inputs, outputs, and the level that it belongs to or COMMON
    scaling: Array  # mean and standard deviation of the observation, then of the bases
    values: Floats  # room for FEATURES, and for a layer's INPUTS and OUTPUTS


def pack(network: Network | None) -> Packed:
    """The mean action of a network, in float32 like its ONNX file. None gives no layers."""
    owned = []
    scaling = np.zeros((2, 0))
    if network is not None:
        owned = [(COMMON, layer) for layer in network.common]
        owned += [(k, layer) for k, head in enumerate(network.heads) for layer in (*head.hidden, head.mean)]
        means = np.append(network.observation_mean, network.base_mean)
        scaling = np.array([means, np.append(network.observation_std, network.base_std)], float)
    layers = np.zeros((len(owned), 4), np.int64)
    shapes = [layer.weight.shape for _, layer in owned]
    width = max((outputs for outputs, _ in shapes), default=0)
    weights = np.zeros((sum(inputs + 1 for _, inputs in shapes), width), np.float32)
    first = 0
    for index, (owner, layer) in enumerate(owned):
        outputs, inputs = layer.weight.shape
        layers[index] = first, inputs, outputs, owner
        weights[first : first + inputs + 1, :outputs] = np.vstack([layer.weight.T, layer.bias])
        first += inputs + 1
    return Packed(weights, layers, scaling, np.zeros((3, max(map(max, shapes), default=0)), np.float32))


def dense(weights: Floats, first: int, inputs: int, outputs: int, values: Floats) -> None:
    """Input by input, so that it vectorises without reordering any sum; four at once to save stores."""
    for j in range(outputs):
        values[OUTPUTS, j] = weights[first + inputs, j]
    for i in range(0, inputs - 3, 4):
        a, b, c, d = values[INPUTS, i], values[INPUTS, i + 1], values[INPUTS, i + 2], values[INPUTS, i + 3]
        row = first + i
        for j in range(outputs):
            near = a * weights[row, j] + b * weights[row + 1, j]
            values[OUTPUTS, j] += near + (c * weights[row + 2, j] + d * weights[row + 3, j])
    for i in range(inputs - inputs % 4, inputs):
        a = values[INPUTS, i]
        for j in range(outputs):
            values[OUTPUTS, j] += a * weights[first + i, j]


def _dense_by_numpy(weights: Floats, first: int, inputs: int, outputs: int, values: Floats) -> None:
    block = weights[first : first + inputs + 1, :outputs]
    values[OUTPUTS, :outputs] = values[INPUTS, :inputs] @ block[:-1] + block[-1]


# For rigs that are not compiled.
PLAIN_PYTHON: dict[Any, Any] = {dense: _dense_by_numpy}


def run_layers(weights: Floats, layers: NDArray[np.int64], values: Floats, owner: int, width: int) -> int:
    """Pass the INPUTS through one owner's layers. They become the last ReLU's, whose width is returned."""
    for index in range(len(layers)):
        if layers[index, 3] == owner:
            width = layers[index, 2]
            dense(weights, layers[index, 0], layers[index, 1], width, values)
            for j in range(width):
                values[INPUTS, j] = max(values[OUTPUTS, j], np.float32(0.0))
    return width


def run_common(actor: Packed, observation: Array, base: Array, end: int) -> int:
    """Fill the FEATURES and return their number. The first level's outputs stop at `end`."""
    weights, layers, scaling, values = actor
    observed = len(observation)
    for i in range(observed + end):
        value = observation[i] if i < observed else base[i - observed]
        values[INPUTS, i] = (value - scaling[0, i]) / scaling[1, i]
    features = run_layers(weights, layers, values, COMMON, observed + end)
    for j in range(features):
        values[FEATURES, j] = values[INPUTS, j]
    return features


def run_head(
    actor: Packed, level: int, features: int, base: Array, start: int, end: int, residual: Array
) -> None:
    """Add the head's action to its part of `residual`, from `start` to `end`."""
    weights, layers, scaling, values = actor
    observed = scaling.shape[1] - len(base)
    for j in range(features):
        values[INPUTS, j] = values[FEATURES, j]
    for i in range(start, end):
        values[INPUTS, features + i - start] = (base[i] - scaling[0, observed + i]) / scaling[1, observed + i]
    run_layers(weights, layers, values, level, 0)
    for i in range(start, end):
        residual[i] += tanh(values[OUTPUTS, i - start])
