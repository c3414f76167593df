"""The loop's controller, driven by a log instead of a supervisor.

The loop works through every tick, even one that it answers too late, so every tick is fed to it. Such a
tick's row holds an older answer, and is not compared.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from hil.errors import Refused
from hil.recording.messages import Floats, Json
from hil.recording.run import Run
from hil.rigs.rig import Rig
from hil.service.columns import columns
from hil.service.controller import Controller
from hil.world import no_feedforward
from policies.errors import PolicyError
from policies.policy import Policy
from policies.runtime import Prepared, prepare
from safety.core.records import tick_dtype

Ticks = NDArray[Any]
_RECORDED = "recorded"


class _RecordedActor:
    """Stands in for a policy that explored at random, or whose file is gone."""

    def __init__(self, rig: Rig) -> None:
        self.observation = np.zeros(rig.shape.observations, np.float32)
        self.base, self.noise, self.residual = np.zeros((3, rig.shape.level_outputs), np.float32)

    def run(self, level: int) -> None:
        """The player has already put the recorded action in `residual`."""

    def load_weights(self, weights: Prepared) -> None:
        """It has none."""


class Player(Controller):
    """`find` gives a recorded policy by its id. With `keep_policies` off, `policy` or base-only acts instead."""

    def __init__(
        self,
        run: Run,
        rig: Rig,
        find: Callable[[str], Policy],
        policy: Policy | None = None,
        keep_policies: bool = True,
    ) -> None:
        names = [column["name"] for column in columns(rig)]
        if names != run.names:
            differing = ", ".join(sorted(set(names) ^ set(run.names))[:8]) or "their order"
            raise Refused(f"{run.name} has other signals than the rig {rig.config.name}: {differing}.")
        self._feedforward = no_feedforward(rig)
        super().__init__(rig, self._feedforward)
        self._run, self._find, self._keep_policies = run, find, keep_policies
        self._stand_in = _RecordedActor(rig)
        self._actors[_RECORDED] = cast(Any, self._stand_in)
        # For each recorded policy, whether its recorded actions stand in for it.
        self.stood_in: dict[str, bool] = {}
        self._changes: deque[Json] = deque(run.iter_events("policy") if keep_policies else ())
        self._next_tick, self._in_step = 0.0, True
        self._dtype = tick_dtype(rig.shape)
        if keep_policies and (first := run.header.get("policy")):
            self._take(first["id"], shadow=not first["share"])
        elif policy:
            self.load(policy)
            self.swap(prepare(policy))

    def play(self, adjust: Callable[[Ticks], None]) -> Iterator[tuple[Floats, Floats, NDArray[np.bool_]]]:
        """Blocks of recorded rows, the same with the answers of today, and which of them can be compared."""
        sensed, answer = len(self.sensed), slice(len(self.sensed), len(self.sensed) + len(self.answer))
        for recorded in self._blocks():
            replayed = recorded.copy()
            ticks, logged = replayed.view(self._dtype)[:, 0], recorded.view(self._dtype)[:, 0]
            adjust(ticks)
            answered = logged["result"]["answered"] != 0
            comparable = answered & (logged["sensed"]["running"] != 0)
            # What a late answer held shows in the next one that came in time.
            later = np.minimum.accumulate(np.where(answered, np.arange(len(logged)), len(logged) - 1)[::-1])[
                ::-1
            ]
            proposed, feedforward = (
                logged["answer"]["proposed"][later],
                self._unscaled_feedforward(logged)[later],
            )
            decision = logged["sensed"]["decision"]
            has_feedforward = feedforward.any() or self._feedforward.any()
            changes, after_gaps = self._changes_in(logged, answered), self._after_gaps(logged)
            for index, row in enumerate(replayed):
                for change in changes.get(index, ()):
                    self._take(change["policy"], shadow=not change["share"])
                if index in after_gaps or not self._in_step:
                    self._in_step = bool(answered[index]) and self._rejoin(logged[index])
                    comparable[index] &= self._in_step
                if self._actor is cast(Any, self._stand_in):
                    self._stand_in.residual[:] = proposed[index]
                    # Of several decisions in one late stretch, only the last is on record.
                    self._in_step &= bool(decision[index] == decision[later[index]])
                if has_feedforward:
                    self._feedforward[0, 1:] = feedforward[index]
                self.sensed[:] = row[:sensed]
                self.tick()
                row[answer] = self.answer
            yield recorded, replayed, comparable

    def _blocks(self) -> Iterator[Floats]:
        """Never split within a stretch of late answers."""
        answered, running = self._run.names.index("answered"), self._run.names.index("running")
        held = np.zeros((0, len(self._run.names)))
        for block in self._run.blocks():
            rows = np.ascontiguousarray(np.concatenate([held, block]))
            settled = np.flatnonzero((rows[:, answered] != 0) | (rows[:, running] == 0))
            end = settled[-1] + 1 if settled.size else len(rows)
            held = rows[end:]
            yield rows[:end]

    @staticmethod
    def _unscaled_feedforward(logged: Ticks) -> Floats:
        values, authority = (
            logged["answer"]["feedforward"],
            logged["sensed"]["feedforward_authority"][:, None],
        )
        return np.asarray(np.divide(values, authority, out=np.zeros_like(values), where=authority > 0))

    def _changes_in(self, logged: Ticks, answered: NDArray[np.bool_]) -> dict[int, list[Json]]:
        tick, decision = logged["sensed"]["tick"], logged["sensed"]["decision"]
        changes: dict[int, list[Json]] = {}
        while self._changes and self._changes[0]["tick"] <= tick[-1]:
            index = int(np.searchsorted(tick, self._changes[0]["tick"]))
            # A late loop is late to confirm, too. The swap came just before the decision that it forced.
            while index and not answered[index - 1] and decision[index] == decision[index - 1]:
                index -= 1
            changes.setdefault(index, []).append(self._changes.popleft())
        return changes

    def _after_gaps(self, logged: Ticks) -> set[int]:
        """Rows before which the loop saw ticks that the log does not have."""
        tick = logged["sensed"]["tick"]
        steps = np.diff(tick, prepend=self._next_tick - 1)
        self._next_tick = tick[-1] + 1
        return set(np.flatnonzero(steps != 1).tolist())

    def _rejoin(self, logged: Any) -> bool:
        """Take the controller's state from this row. False while a blend hides part of it."""
        control, sensed, answer = self.world.control, logged["sensed"], logged["answer"]
        control.memory, control.arming = answer["memory"], sensed["arming"]
        control.decision = sensed["decision"] - answer["decided"]
        if not self._keep_policies:
            return True
        if answer["policy"] != self._policy[0]:
            self._take(
                f"{int(answer['policy']):012x}" if answer["policy"] else None, not answer["action"].any()
            )
        control.held, control.blend = np.clip(np.nan_to_num(answer["proposed"]), -1, 1), 1.0
        return bool(np.array_equal(control.share * control.held, answer["action"]))

    def _take(self, policy_id: str | None, shadow: bool) -> None:
        if policy_id is None:
            self.swap(None, shadow)
            return
        weights = Prepared(policy_id, _RECORDED, b"", b"", b"")
        with suppress(PolicyError):
            policy = self._find(policy_id)
            if not policy.exploring and not self.has_graph(weights := prepare(policy)):
                self.load(policy)
        self.stood_in[policy_id] = weights.graph_key == _RECORDED
        self.swap(weights, shadow)
