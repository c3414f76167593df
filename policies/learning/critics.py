"""Twin critics and their slowly following targets, each pair run as one batched network."""

import numpy as np
import torch
from torch import Tensor

from policies.learning.initial import random_layers
from policies.learning.layers import Stack, input_boost, pack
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
        coarse = settings.bfloat16 and torch.cpu._is_avx512_bf16_supported()
        self._precision = torch.bfloat16 if coarse else torch.float32
        self.weights, own = pack(layers, self._precision)
        self.target_weights, following = pack(layers, self._precision)
        self._own, self._target = Stack(own, ends_linear=True), Stack(following, ends_linear=True)
        self._smoothing, self._boost_max = settings.target_smoothing, settings.boost_max

    def _tensor(self, values: Floats) -> Tensor:
        return torch.from_numpy(values).to(self._precision)

    def _run(self, stack: Stack, inputs: Floats) -> tuple[list[Tensor], Floats]:
        trail = stack.forward(self._tensor(np.array([inputs] * TWINS)))
        return trail, trail[-1].float().numpy()

    def target_value(self, inputs: Floats) -> Floats:
        values = self._run(self._target, inputs)[1]
        return np.minimum(values[0, 0], values[1, 0])  # type: ignore[no-any-return]

    def learn(self, inputs: Floats, wanted: Floats, rate: float) -> float:
        """One step towards the wanted values. Returns the mean squared error before it."""
        trail, values = self._run(self._own, inputs)
        error = values - wanted
        slope = np.minimum(np.maximum(error, -ERROR_MAX), ERROR_MAX) / len(wanted)
        self._own.backward(trail, self._tensor(slope), to_input=False)
        self.weights.descend(rate, input_boost(inputs, self._boost_max))
        self.target_weights.values.lerp_(self.weights.values, self._smoothing)
        self.target_weights.refresh()
        return float(np.vdot(error, error)) / error.size

    def value_and_slope(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The lesser critic's value of each sample, and the slope of their mean by the inputs."""
        trail, values = self._run(self._own, inputs)
        first = values[0] <= values[1]
        chosen = np.array([first, ~first], np.float32) / inputs.shape[1]
        slopes = self._own.backward(trail, self._tensor(chosen), learn=False).float().numpy()
        return np.minimum(values[0, 0], values[1, 0]), slopes[0] + slopes[1]

    def refresh(self) -> None:
        self.weights.refresh()
        self.target_weights.refresh()
