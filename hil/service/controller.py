"""The loop's work: the compiled cascade, with the actor's heads between its levels."""

from time import monotonic

import numpy as np

from firmware_bridge.drives import Array
from hil.cascade import begin_tick, change_policy, end_tick, look_up_feedforward, take_action
from hil.rigs.laws import level_count
from hil.rigs.rig import Rig
from hil.world import new_world, no_feedforward
from policies.errors import PolicyError
from policies.policy import Policy
from policies.runtime import Actor, Prepared
from safety.core.records import Record, as_floats

BEGIN, SWAP, SHADOW = -1, -2, -3
# One slow call can be the scheduler's doing.
SLOW_CALLS_MAX = 3
TOO_SLOW = 2.0


def _step(
    w: Record, stage: int, observation: Array, base: Array, residual: Array, gains: Array, table: Array
) -> bool:
    """Go on from `stage`, which is a level once the actor has run it. True while the actor is needed."""
    answer = w.tick.answer
    if stage == SWAP or stage == SHADOW:  # noqa: SIM109
        change_policy(w, 1.0 if stage == SWAP else 0.0)
        return False
    if stage == BEGIN:
        for index in range(len(gains)):
            gains[index] = w.tick.sensed.gains[index]
        look_up_feedforward(w, table)
        deciding = begin_tick(w)
        for index in range(len(observation)):
            observation[index] = answer.observation[index]
    else:
        take_action(w, stage, residual)
        deciding = stage + 1 < level_count()
    for index in range(len(base)):
        base[index] = answer.base[index]
    if not deciding:
        end_tick(w)
    return deciding


class Controller:
    """Put a sensed record's values in `sensed`, call `tick`, and read `answer`."""

    def __init__(
        self, rig: Rig, feedforward: Array | None = None, seed: int = 0, budget_s: float = np.inf
    ) -> None:
        self.world = w = new_world(rig)
        self.sensed, self.answer = as_floats(w, "tick", "sensed"), as_floats(w, "tick", "answer")
        self._policy, self._failed = (
            as_floats(w, "tick", "answer", name) for name in ("policy", "actor_failed")
        )
        table = no_feedforward(rig) if feedforward is None else np.ascontiguousarray(feedforward)
        self._fixed = (as_floats(w, "p", "gains")[: rig.shape.gains], table)
        sizes = rig.shape.observations, rig.shape.level_outputs, rig.shape.level_outputs
        self._idle = self._buffers = (*(np.zeros(size, np.float32) for size in sizes), *self._fixed)
        self._step = rig.bind(_step, w, BEGIN, *self._idle)
        self._step(BEGIN, *self._idle)  # a first call takes milliseconds
        self._levels = range(len(rig.kind.levels))
        self._actors: dict[str, Actor] = {}
        self._actor: Actor | None = None
        self._exploring = False
        self._noise = np.random.default_rng(seed).standard_normal
        self._budget_s, self._slow_calls = budget_s, 0

    def load(self, policy: Policy) -> None:
        """Have the policy's graph ready. This takes many ticks' time."""
        actor = Actor(policy)
        self._actors.setdefault(actor.graph_key, actor)

    def has_graph(self, weights: Prepared) -> bool:
        return weights.graph_key in self._actors

    def swap(self, weights: Prepared | None, shadow: bool = False, exploring: bool = False) -> None:
        """Blend over to other weights of a loaded graph, or to none. On `PolicyError`, nothing has changed."""
        actor = None
        if weights:
            if not self.has_graph(weights):
                raise PolicyError(
                    f"Policy {weights.policy_id} has a graph that can be loaded only while disarmed."
                )
            actor = self._actors[weights.graph_key]
            actor.load_weights(weights)
            actor.noise[:] = 0.0
        self._actor, self._exploring, self._slow_calls = actor, exploring, 0
        self._buffers = (actor.observation, actor.base, actor.residual, *self._fixed) if actor else self._idle
        self._policy[0] = int(weights.policy_id, 16) if weights else 0
        self._step(SHADOW if shadow else SWAP, *self._buffers)

    def tick(self) -> None:
        step, buffers, actor = self._step, self._buffers, self._actor
        if not step(BEGIN, *buffers):
            return
        began = monotonic()
        if actor and self._exploring:
            self._noise(out=actor.noise, dtype=np.float32)
        for level in self._levels:
            if actor:
                try:
                    actor.run(level)
                except Exception:  # whatever the runtime raises, control goes on without the actor
                    actor.residual[:] = np.nan
            step(level, *buffers)
        self._slow_calls = self._slow_calls + 1 if monotonic() - began > self._budget_s else 0
        if self._slow_calls >= SLOW_CALLS_MAX:
            self._failed[0] = TOO_SLOW
