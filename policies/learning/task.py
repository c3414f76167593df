"""All that a learner knows of a rig, and the transitions that it learns from."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from policies.network import Floats
from policies.policy import Bounds, Signature

Rows = NDArray[np.int64]
Transitions = NDArray[np.void]
NO_SLOPES = np.zeros((0, 0, 0), np.float32)


class BaseLaws(Protocol):
    def __call__(
        self, level: int, contexts: Floats, rows: Rows, total: Floats, base: Floats, slopes: Floats, /
    ) -> None:
        """Fill one level's part of `base` from the `total` actions above it, in the states `contexts[rows]`.

        `total` and `base` are float32, outputs by samples. Unless `slopes` is empty, `slopes[i, j]` receives
        the derivative of base i by total j.
        """


def transition_dtype(observations: int, outputs: int, context: int) -> np.dtype[np.void]:
    """One hold, all float64. A context is whatever the base laws need of a state."""
    state: list[Any] = [("observation", observations), ("base", outputs), ("context", context)]
    vectors = [
        *state,
        ("proposed", outputs),
        # β times the action that really acted, as a mean over the hold. The critics learn from this one.
        ("deviation", outputs),
        *((f"next_{name}", size) for name, size in state),
    ]
    scalars = ["tick", "ticks", "policy", "reward", "error", "fallback", "terminated", "truncated"]
    return np.dtype([(name, "<f8") for name in scalars] + [(name, "<f8", (n,)) for name, n in vectors])


@dataclass(frozen=True, eq=False)
class Task:
    signature: Signature
    bounds: Bounds
    observation_scale: Floats
    plain: NDArray[np.bool_]  # which observations the published method has
    output_scale: Floats  # an absolute β is a share of this
    context_size: int
    laws: BaseLaws
    trip_reward: float  # stands for all that follows a terminated transition
    preview_s: float  # how far ahead the observation shows the reference

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.signature.level_sizes, initial=0))]

    @cached_property
    def dtype(self) -> np.dtype[np.void]:
        return transition_dtype(len(self.observation_scale), len(self.output_scale), self.context_size)

    @cached_property
    def beta(self) -> Floats:
        return np.repeat(self.bounds.beta, self.signature.level_sizes)

    @cached_property
    def reach(self) -> tuple[Floats, Floats]:
        """Columns r and s such that total = base + residual (r base + s): eq. 2 and 3 of the paper."""
        relative = np.repeat(self.bounds.relative, self.signature.level_sizes)
        return column(self.beta * relative), column(self.beta * ~relative * self.output_scale)

    def total(self, base: Floats, residual: Floats, span: slice) -> Floats:
        return base + residual * (self.reach[0][span] * base + self.reach[1][span])

    def bases(self, contexts: Floats, residual: Floats) -> Floats:
        """Every level's base under these residuals, outputs by samples."""
        base, total = np.zeros((2, *residual.shape), np.float32)
        rows = np.arange(len(contexts))
        for level, span in enumerate(self.spans):
            self.laws(level, contexts, rows, total, base, NO_SLOPES)
            total[span] = self.total(base[span], residual[span], span)
        return base  # type: ignore[no-any-return]


def column(values: Floats) -> Floats:
    return np.asarray(values, np.float32)[:, None]
