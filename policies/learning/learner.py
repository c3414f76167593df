"""The learner: takes transitions, updates its agents, and gives out policies."""

import json
from collections.abc import Mapping
from math import isfinite
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from policies.errors import PolicyError
from policies.graph import build_policy
from policies.learning.agent import Agent
from policies.learning.initial import first_network, new_network
from policies.learning.replay import Replay
from policies.learning.settings import LearnerSettings
from policies.learning.task import Task, Transitions
from policies.network import Floats
from policies.policy import Policy

STATE_FORMAT = 1
_ONLY_ROW = np.zeros(1, np.int64)


class Diverged(PolicyError):
    def __init__(self) -> None:
        super().__init__("Training has diverged: its values are no longer finite. Lower the learning rates.")


class Learner:
    """The same seed, transitions and order of calls give the same policy on the same kind of processor."""

    def __init__(self, task: Task, settings: LearnerSettings, seed: int, start: Policy | None = None) -> None:
        # More threads only slow such small networks, and would make sums depend on their number.
        torch.set_num_threads(1)
        self.task, self.settings, self.seed = task, settings, seed
        self._random = np.random.default_rng([seed, 1])
        self.agents = self._new_agents(start)
        self.replay = Replay(task, settings.replay, base_only=settings.structure == "flat")
        self._seen = np.full((2, len(task.observation_scale)), [[np.inf], [-np.inf]])
        if start and start.training_range:
            self._seen[:] = start.training_range.low, start.training_range.high
        self.parent = start.id if start else None
        self.updates = self.transitions = self.refused = self.stage = 0
        self._losses: dict[str, float] = {}

    def _new_agents(self, start: Policy | None) -> list[Agent]:
        task, settings, random = self.task, self.settings, self._random
        top, outputs = list(range(task.spans[0].stop)), len(task.output_scale)
        cascaded = first_network(task, settings, self.seed, start)
        if settings.structure == "cascaded":
            return [Agent(task, settings, cascaded, top, task.spans, random)]
        groups = (
            [range(outputs)] if settings.structure == "flat" else [range(i, i + 1) for i in range(outputs)]
        )
        agents = []
        for group in groups:
            known = sorted({*top, *group})
            network = new_network(task, settings, random, len(known), [len(group)])
            agents.append(Agent(task, settings, network, known, [slice(group.start, group.stop)], random))
        return agents

    @property
    def stages(self) -> int:
        """How many times the plant time is needed."""
        return len(self.agents) if self.settings.structure == "sequential" else 1

    def next_stage(self) -> None:
        """Freeze the agent that was learning. The next one starts with an empty replay buffer."""
        self.stage += 1
        self.replay.added = self.updates = 0

    def _learning(self) -> list[Agent]:
        return [self.agents[self.stage]] if self.settings.structure == "sequential" else self.agents

    def add(self, transitions: Transitions) -> int:
        """Each stands alone, so any order and any mix of rigs will do. Returns how many were sound and taken."""
        if transitions.dtype != self.task.dtype:
            raise PolicyError("These transitions were made for another kind of rig.")
        taken = self.replay.add(transitions)["observation"]
        np.minimum(self._seen[0], taken.min(0, initial=np.inf), out=self._seen[0])
        np.maximum(self._seen[1], taken.max(0, initial=-np.inf), out=self._seen[1])
        self.transitions += len(taken)
        self.refused += len(transitions) - len(taken)
        return len(taken)

    @property
    def updates_due(self) -> int:
        earned = (self.replay.added - self.settings.warm_up) * self.settings.updates_per_transition
        return max(0, int(earned) - self.updates)

    @torch.inference_mode()
    def update(self, count: int = 1) -> dict[str, float]:
        """Returns `metrics`. After `Diverged`, nothing more can be exported or saved."""
        wait = self.settings.fine_tune_after if self.parent else 0
        with np.errstate(all="ignore"):
            for _ in range(count if len(self.replay) else 0):
                self.updates += 1
                train_actor = self.updates > wait and self.updates % self.settings.actor_every == 0
                for agent in self._learning():
                    self._losses |= agent.update(
                        self.replay, train_actor, self.settings.rate_share(self.updates)
                    )
                    if not isfinite(sum(self._losses.values())):
                        raise Diverged
        return self.metrics

    @property
    def metrics(self) -> dict[str, float]:
        return {
            "transitions": self.transitions,
            "refused": self.refused,
            "updates": self.updates,
        } | self._losses

    @torch.inference_mode()
    def act(self, observation: Floats, context: Floats, explore: bool) -> NDArray[np.float64]:
        """Every level's residual in one state."""
        seen, contexts = observation.astype(np.float32)[:, None], context[None]
        residual = np.zeros((len(self.task.output_scale), 1), np.float32)
        learning = self._learning()
        for agent in self.agents[: self.agents.index(learning[-1]) + 1]:
            states = agent.states(seen, self.task.bases(contexts, residual), contexts, _ONLY_ROW)
            choice = agent.choose(states, explore and agent in learning)
            residual[agent.outputs] = choice.residual[agent.outputs]
        return residual[:, 0].astype(np.float64)

    def policy(self, exploring: bool = False, provenance: Mapping[str, Any] | None = None) -> Policy:
        """One that explores has no training range, since its job is to meet new states."""
        if self.settings.structure != "cascaded":
            raise PolicyError(
                f"A {self.settings.structure} learner is for studies, and makes no policy file."
            )
        self._check_finite()
        ranged = not exploring and np.isfinite(self._seen).all()
        origin = {"seed": self.seed, "parent": self.parent, "learner": self.settings.model_dump(mode="json")}
        return build_policy(
            self.agents[0].actor.network(),
            self.task.signature,
            self.task.bounds,
            training_range=(self._seen[0], self._seen[1]) if ranged else None,
            exploring=exploring,
            provenance={
                **origin,
                "transitions": self.transitions,
                "updates": self.updates,
                **(provenance or {}),
            },
        )

    def _weights(self) -> dict[str, NDArray[Any]]:
        tensors = (agent.tensors(f"agent_{i}") for i, agent in enumerate(self.agents))
        return {name: tensor.numpy() for group in tensors for name, tensor in group.items()}

    def _check_finite(self) -> None:
        arrays = [*self._weights().values(), np.array([*self._losses.values()])]
        if not all(np.isfinite(array).all() for array in arrays):
            raise Diverged

    def _identity(self) -> dict[str, Any]:
        return {
            "format": STATE_FORMAT,
            "rig": self.task.signature.model_dump(mode="json"),
            "bounds": self.task.bounds.model_dump(mode="json"),
            "recipe": self.settings.model_dump(mode="json"),
            "starting policy": self.parent,
        }

    def state(self) -> dict[str, NDArray[Any]]:
        """Plain arrays, for `numpy.savez`. They are views: write them before the learner is used again."""
        self._check_finite()
        counts = self.seed, self.updates, self.transitions, self.refused, self.stage, self.replay.added
        rest = {"counts": counts, "losses": self._losses, "random": self._random.bit_generator.state}
        header = np.frombuffer(json.dumps(self._identity() | rest).encode(), np.uint8)
        return {"header": header, "seen": self._seen, **self._weights(), **self.replay.arrays()}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Carry on from `state`, on a learner that was created with the same rig, recipe and starting policy."""
        try:
            header = json.loads(state["header"].tobytes())
            identity = self._identity()
            if "boost_max" not in header["recipe"]:
                # Saved when the online recipe had a fixed horizon and no boost. Neither shapes what is stored.
                header["recipe"] |= {key: identity["recipe"][key] for key in ("boost_max", "horizon_s")}
            for key, value in identity.items():
                if header[key] != value:
                    raise PolicyError(
                        f"The saved learner has another {key}. Use the one it was saved with, or start afresh."
                    )
            self.seed, self.updates, self.transitions, self.refused, self.stage, added = header["counts"]
            self.replay.added, self._losses = added, header["losses"]
            self._random.bit_generator.state = header["random"]
            for name, array in {"seen": self._seen, **self._weights(), **self.replay.arrays()}.items():
                array[...] = state[name].reshape(array.shape)
        except (KeyError, ValueError, TypeError) as error:
            raise PolicyError(f"The saved learner is damaged ({error}). Start afresh.") from None
        for agent in self.agents:
            agent.critics.refresh()
