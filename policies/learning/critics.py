"""Twin critics and their slowly following targets, each pair run as one batched network."""

import numpy as np
import torch
from torch import Tensor

from policies.learning.initial import random_layers
from policies.learning.layers import Stack, pack
from policies.learning.settings import LearnerSettings
from policies.network import Floats, Layer

TWINS = 2
# Huber's threshold, far above the errors of normalised rewards. It keeps a trip from wrecking the critics.
ERROR_MAX = 10.0


class Critics:
    def __init__(self, inputs: int, settings: LearnerSettings, random: np.random.Generator) -> None:
        twins = [random_layers(random, [inputs, *settings.critic_hidden, 1]) for _ in range(TWINS)]
        layers = [Layer(*map(np.stack, zip(*pair, strict=True))) for pair in zip(*twins, strict=True)]
        # Emulated bfloat16 is slower than float32.
        bfloat16 = settings.bfloat16 and torch.cpu._is_avx512_bf16_supported()
        (self.weights, own), (self.target_weights, following) = pack(layers), pack(layers)
        self._own, self._target = Stack(own, True, bfloat16), Stack(following, True, bfloat16)
        self._settings = settings

    def target_value(self, inputs: Floats) -> Floats:
        value: Floats = self._target.forward(_for_twins(inputs))[-1].numpy().min(0)[0]
        return value

    def learn(self, inputs: Floats, wanted: Floats) -> float:
        """One step towards the wanted values. Returns the mean squared error before it."""
        trail = self._own.forward(_for_twins(inputs))
        error = trail[-1].numpy() - wanted
        slope = np.minimum(np.maximum(error, -ERROR_MAX), ERROR_MAX) / len(wanted)
        self._own.backward(trail, torch.from_numpy(slope), to_input=False)
        self.weights.descend(self._settings.critic_rate)
        self.target_weights.values.lerp_(self.weights.values, self._settings.target_smoothing)
        self.refresh()
        return float(np.vdot(error, error)) / error.size

    def value_and_slope(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The lesser critic's value of each sample, and the slope of their mean by the inputs."""
        trail = self._own.forward(_for_twins(inputs))
        values = trail[-1].numpy()
        first = values[0] <= values[1]
        chosen = np.array([first, ~first], np.float32) / inputs.shape[1]
        slopes = self._own.backward(trail, torch.from_numpy(chosen), learn=False).numpy()
        return values.min(0)[0], slopes[0] + slopes[1]

    def refresh(self) -> None:
        self._own.refresh()
        self._target.refresh()


def _for_twins(inputs: Floats) -> Tensor:
    return torch.from_numpy(inputs).expand(TWINS, -1, -1)
