"""The newest transitions, in a ring of fixed size."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from policies.learning.task import Rows, Task, Transitions
from policies.network import Floats

# Far beyond any signal in SI units, and still finite when squared in float32.
VALUE_MAX = 1e12
BASE_TOLERANCE = 1e-4  # of an output's scale


class Batch(NamedTuple):
    """Features by samples."""

    observation: Floats
    base: Floats
    residual: Floats
    reward: Floats
    goes_on: Floats
    next_observation: Floats
    next_base: Floats


class Replay:
    """With `base_only`, the stored bases are those without any residual."""

    def __init__(self, task: Task, capacity: int, base_only: bool) -> None:
        self._task, self._base_only, self.capacity = task, base_only, capacity
        observed, outputs = len(task.observation_scale), len(task.output_scale)
        ends = list(accumulate([observed, outputs, outputs, 1, 1, observed, outputs], initial=0))
        self._parts = [slice(*pair) for pair in pairwise(ends)]
        # Pages take memory only once they are written.
        self.table = np.zeros((capacity, ends[-1]), np.float32)
        self.contexts = np.zeros((capacity, task.context_size))
        self.next_contexts = np.zeros((capacity, task.context_size))
        self.added = 0

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, transitions: Transitions) -> Transitions:
        """Returns those that were taken: the finite ones that these base laws could have given."""
        with np.errstate(all="ignore"):
            table = np.concatenate(self._batch(transitions)).T
        sound = (np.abs(table) < VALUE_MAX).all(axis=1)
        taken: Transitions = transitions[sound]
        slots = np.arange(self.added, self.added + len(taken))[-self.capacity :] % self.capacity
        self.table[slots] = table[sound][-self.capacity :]
        self.contexts[slots] = taken["context"][-self.capacity :]
        self.next_contexts[slots] = taken["next_context"][-self.capacity :]
        self.added += len(taken)
        return taken

    def _batch(self, given: Transitions) -> Batch:
        task, beta = self._task, self._task.beta
        residual = (given["deviation"] / np.where(beta > 0, beta, np.inf)).T
        none = np.zeros_like(residual)
        # Not the recorded bases, which followed the residual of the hold's first tick only.
        base = task.bases(np.array(given["context"]), none if self._base_only else residual)
        next_base = task.bases(np.array(given["next_context"]), none)
        if not self._base_only:
            next_base = np.where(np.isfinite(next_base), given["next_base"].T, np.nan)
        # No residual changes the top level's base, so a different one came from other gains.
        top, recorded = task.spans[0], given["base"].T
        same = np.abs(base[top] - recorded[top]) <= BASE_TOLERANCE * task.output_scale[top, None]
        base[top] = np.where(same, base[top], np.nan)
        ended = given["terminated"][None] != 0
        reward = given["reward"] + task.trip_reward * ended
        return Batch(
            given["observation"].T,
            base,
            residual,
            reward,
            1.0 - ended,
            given["next_observation"].T,
            next_base,
        )

    def batch(self, rows: Rows) -> Batch:
        columns = np.ascontiguousarray(self.table.take(rows, axis=0).T)
        return Batch(*[columns[part] for part in self._parts])

    def arrays(self) -> dict[str, Floats]:
        """Views of what is filled."""
        return {f"replay.{name}": getattr(self, name)[: len(self)] for name in _ARRAYS}


_ARRAYS = ("table", "contexts", "next_contexts")
