"""Every rig as a Gymnasium environment. Importing this registers `hil/NAME-v0` and `hil/rig-v0`."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from hil.config import bundled_rigs
from hil.evaluation.snapshots import Snapshots
from hil.plant import random_changes
from hil.reference import Reference
from hil.reward import hold_reward, reward_weights, trip_reward
from hil.rigs.rig import Rig, load_rig
from hil.simulator import Simulation
from safety.core.codes import Cause
from safety.core.records import field_view

EPISODE_HOLDS = 400
# Gymnasium wants finite bounds. These are this many times a signal's usual size, which no run reaches.
OBSERVATION_REACH = 1e4

Row = NDArray[np.float32]


class RigEnv(gymnasium.Env[Row, Row]):
    """A step is one hold. The action is every level's residual; the observation is the rig's, in SI units.

    So a network from one to the other can go to `hil policy import` as it is. To normalise its input, divide
    by `observation_scale` inside the network. Without `cycle`, each episode has a new trace over the rig's
    envelope, and with `randomise` a new plant. `fidelity` None is the training plant.
    """

    def __init__(
        self,
        rig: Rig | str = "dual-drive",
        settings: Sequence[str] = (),
        *,
        cycle: Reference | str | None = None,
        episode_holds: int = EPISODE_HOLDS,
        randomise: bool = False,
        fidelity: str | None = None,
        supervised: bool = True,
    ) -> None:
        if isinstance(rig, Rig) and settings:
            raise ValueError("settings apply to a rig's name or file; change a Rig with Rig.changed")
        if episode_holds < 1:
            raise ValueError(f"episode_holds must be at least 1, not {episode_holds}")
        self.rig = rig = rig if isinstance(rig, Rig) else load_rig(str(rig), settings)
        self._cycle = cycle if cycle is None or isinstance(cycle, Reference) else rig.reference(str(cycle))
        self._episode_s, self._randomise = episode_holds * rig.hold_ticks * rig.period_s, randomise
        self.observation_scale = np.array([signal.scale for signal in rig.kind.observation], np.float32)
        self._reach = OBSERVATION_REACH * self.observation_scale
        self.observation_space = gymnasium.spaces.Box(-self._reach, self._reach)
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (len(rig.level_outputs),), np.float32)

        first = self._cycle or rig.training_reference(0, self._episode_s)
        self.simulation = Simulation(rig, first, fidelity=fidelity, supervised=supervised)
        self._snapshots, self._weights = Snapshots(self.simulation), reward_weights(rig)
        names = "totals.ticks totals.error totals.loss_w totals.roughness guard.interventions"
        self._sums = [field_view(self.simulation.world, name) for name in names.split()]
        self._action, self._going = np.zeros(len(rig.level_outputs)), False

    def _observe(self) -> Row:
        return self.simulation.observation.astype(np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Row, dict[str, Any]]:
        super().reset(seed=seed)
        trace_seed, noise_seed = self.np_random.integers(2**31, size=2).tolist()
        changes = random_changes(self.rig, self.np_random) if self._randomise else {}
        reference = self._cycle or self.rig.training_reference(trace_seed, self._episode_s)
        self._snapshots.restart(noise_seed, changes, reference)
        # If the supervisor refuses to arm, the first step ends the episode.
        self.simulation.next_decision()
        self._going = True
        return self._observe(), {}

    def step(self, action: Row) -> tuple[Row, float, bool, bool, dict[str, Any]]:
        """A stop by the supervisor terminates an episode, and the end of the trace truncates it."""
        if not self._going:
            raise gymnasium.error.ResetNeeded("Call reset before the first step, and after an episode's end.")
        if np.shape(action) != self._action.shape:
            names = ", ".join(signal.name for signal in self.rig.level_outputs)
            raise ValueError(f"an action has shape {self._action.shape} ({names}), not {np.shape(action)}")
        simulation, before = self.simulation, [view.item() for view in self._sums]
        self._action[:] = action
        simulation.act_all(self._action)
        self._going = simulation.next_decision()
        grown = [view.item() - earlier for view, earlier in zip(self._sums, before, strict=True)]
        reward = float(hold_reward(self._weights, *grown))
        if self._going:
            return self._observe(), reward, False, False, {}

        w = simulation.world
        info = {"mae": simulation.mae, "loss_kwh": simulation.loss_kwh}
        info["interventions"] = int(w.guard.interventions)
        if w.guard.latch:
            reward += trip_reward(self._weights, float(w.run.ticks_left) / self.rig.hold_ticks)
            return self._observe(), reward, True, False, info | {"stop": Cause(w.guard.latch).name.lower()}
        return self._observe(), reward, False, True, info


def make_vector(rig: Rig | str, count: int, **options: Any) -> gymnasium.vector.VectorEnv[Any, Any, Any]:
    """`count` environments in this process, stepped together. `options` are those of `RigEnv`."""
    return gymnasium.vector.SyncVectorEnv([lambda: RigEnv(rig, **options)] * count)


gymnasium.register("hil/rig-v0", f"{__name__}:RigEnv")
for _name in bundled_rigs():
    gymnasium.register(f"hil/{_name}-v0", f"{__name__}:RigEnv", kwargs={"rig": _name})
