"""One soft actor-critic agent (Haarnoja et al., 2018, with a learned temperature) over some of a rig's outputs."""

from math import exp, log

import numpy as np
from torch import Tensor

from policies.learning.actor import Actor, Choice, States
from policies.learning.critics import Critics
from policies.learning.initial import visible
from policies.learning.layers import Weights, input_boost
from policies.learning.replay import Replay
from policies.learning.settings import LearnerSettings
from policies.learning.task import Rows, Task, column
from policies.network import Floats, Network

LOG_TEMPERATURE_RANGE = (log(1e-6), log(100.0))


class Agent:
    """Its state is the observation and the bases `known`. Its critics judge the total actions."""

    def __init__(
        self,
        task: Task,
        settings: LearnerSettings,
        network: Network,
        known: list[int],
        spans: list[slice],
        random: np.random.Generator,
    ) -> None:
        self._task, self._settings, self._known, self._random = task, settings, np.array(known), random
        self.actor = Actor(task, network, spans, settings.halt_gradients)
        self.outputs = own = self.actor.outputs
        self._size = own.stop - own.start
        self._mean = column(np.append(network.observation_mean, network.base_mean[known]))
        self._per_std = column(
            np.append(visible(task, settings) / network.observation_std, 1 / network.base_std[known])
        )
        self._per_scale = column(1 / task.output_scale[own])
        self._discount = settings.discount(task.signature.hold_s, task.preview_s)
        inputs = len(self._mean) + self._size * (1 + settings.critic_sees_residual)
        self.critics = Critics(inputs, settings, random)
        self._log_temperature = Weights([np.array([log(settings.temperature_initial)])])

    @property
    def temperature(self) -> float:
        return exp(self._log_temperature.values.item())

    def states(self, observation: Floats, base: Floats, contexts: Floats, rows: Rows) -> States:
        features = (np.concatenate([observation, base[self._known]]) - self._mean) * self._per_std
        return States(features, base, contexts, rows)

    def choose(self, states: States, explore: bool = True, for_gradient: bool = False) -> Choice:
        shape = states.base.shape
        noise = self._random.standard_normal(shape, np.float32) if explore else np.zeros(shape, np.float32)
        return self.actor.forward(states, noise, for_gradient)

    def critic_inputs(self, states: States, total: Floats, residual: Floats) -> Floats:
        parts = [states.features, total[self.outputs] * self._per_scale, residual[self.outputs]]
        return np.concatenate(parts[: 2 + self._settings.critic_sees_residual])

    def update(self, replay: Replay, train_actor: bool, rate_share: float) -> dict[str, float]:
        rows = self._random.integers(len(replay), size=self._settings.batch)
        batch = replay.batch(rows)
        now = self.states(batch.observation, batch.base, replay.contexts, rows)
        after = self.states(batch.next_observation, batch.next_base, replay.next_contexts, rows)
        choice = self.choose(after)
        value = self.critics.target_value(self.critic_inputs(after, choice.total, choice.residual))
        value -= self.temperature * self.actor.log_density(choice)
        wanted = batch.reward[0] + self._discount * batch.goes_on[0] * value
        total = self._task.total(batch.base, batch.residual, slice(None))
        inputs = self.critic_inputs(now, total, batch.residual)
        losses = {"critic_loss": self.critics.learn(inputs, wanted, rate_share * self._settings.critic_rate)}
        return losses | self._update_actor(now, rate_share) if train_actor else losses

    def actor_gradient(self, states: States, choice: Choice) -> tuple[float, float]:
        """Fill it for the loss -(value + temperature entropy), and return the mean value and entropy."""
        value, slope = self.critics.value_and_slope(self.critic_inputs(states, choice.total, choice.residual))
        by_action, samples = -slope[len(states.features) :], len(value)
        by_total, by_residual = np.zeros((2, *choice.total.shape), np.float32)
        by_total[self.outputs] = by_action[: self._size] * self._per_scale
        if self._settings.critic_sees_residual:
            by_residual[self.outputs] = by_action[self._size :]
        self.actor.backward(choice, by_total, by_residual, self.temperature / samples)
        return float(value.sum()) / samples, -float(self.actor.log_density(choice).sum()) / samples

    def _update_actor(self, states: States, rate_share: float) -> dict[str, float]:
        settings, log_temperature = self._settings, self._log_temperature
        value, entropy = self.actor_gradient(states, self.choose(states, for_gradient=True))
        boost = input_boost(states.features, settings.boost_max)
        self.actor.weights.descend(rate_share * settings.actor_rate, boost)
        log_temperature.gradient.fill_(entropy - settings.entropy_per_output * self._size)
        log_temperature.descend(settings.temperature_rate)
        log_temperature.values.clamp_(*LOG_TEMPERATURE_RANGE)
        return {"value": value, "entropy": entropy, "temperature": self.temperature}

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        return (
            self.actor.weights.tensors(f"{prefix}.actor")
            | self.critics.weights.tensors(f"{prefix}.critics")
            | self._log_temperature.tensors(f"{prefix}.log_temperature")
            | {f"{prefix}.targets": self.critics.target_weights.values}
        )
