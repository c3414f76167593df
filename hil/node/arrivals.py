"""What the rig does with a trainer's policies: vet them, keep them and swap them in."""

import time
from collections.abc import Callable
from contextlib import suppress

from hil.errors import HilError, Refused
from hil.home import Home
from hil.lifecycle.live import seat
from hil.lifecycle.selection import Selection, actor_budget_s, open_store, refuse_if_rolled_back
from hil.rigs.rig import Rig
from hil.service.admission import unfit
from hil.service.drives import capabilities_of
from hil.service.plan import RunOptions
from hil.training.learners import first_policy
from hil.training.recipes import load_recipe
from policies.errors import PolicyError
from policies.policy import Policy
from policies.versions import id_of
from policies.vet import Vetter

# In real time a swap waits for this many blends, so that most of the data comes from one policy at a time.
BLENDS_BETWEEN_SWAPS = 4


class Arrivals:
    """`seen` and `verdict` go back to the trainer with the next offer."""

    def __init__(self, home: Home, rig: Rig, notify: Callable[[str], None], over: Callable[[], bool]) -> None:
        self._home, self._rig, self._notify, self._over = home, rig, notify, over
        self._store, self._vetter = open_store(home, rig), Vetter()
        self._waiting = b""
        self._swapped_at = time.monotonic()
        self._told = ""
        self.seen = self.verdict = ""
        self.swaps = 0
        self.candidate: str | None = None

    def close(self) -> None:
        self._vetter.close()

    def vet(self, data: bytes) -> Policy | None:
        if not data:
            return None
        self.seen, self.verdict = id_of(data), ""
        try:
            return self._admitted(data, exploring=True)
        except (HilError, PolicyError) as error:
            self._refuse(error)
            return None

    def start_with(self, first: Policy | None, selection: Selection, options: RunOptions) -> Selection:
        """The trainer's policy if there is one. If not, the graphs that it is likely to send are made ready."""
        if first and (problem := unfit(self._rig, first, capabilities_of(self._rig, options))):
            self._refuse(Refused(problem))
        elif first:
            notice = (
                f"Learning: policy {first.id} and those that follow explore within the supervisor's bounds."
            )
            return Selection(first, notices=[notice], preload=selection.preload)
        for start in dict.fromkeys([None, selection.policy]):
            with suppress(PolicyError):  # one that cannot be fine-tuned will not be sent
                rig = self._rig.with_bounds(start.bounds) if start else self._rig
                selection.preload.append(first_policy(rig, load_recipe("online"), 0, start))
        return selection

    def take(self, data: bytes, at_once: bool) -> None:
        """Call it with every receipt. Of those that come in quick succession, the newest is swapped in."""
        if data:
            self._waiting, self.seen = data, id_of(data)
        pause_s = BLENDS_BETWEEN_SWAPS * self._rig.config.residual.blend_s
        if not self._waiting or not (at_once or time.monotonic() > self._swapped_at + pause_s):
            return
        self._swapped_at, policy, self._waiting = time.monotonic(), self.vet(self._waiting), b""
        if policy is None:
            return
        try:
            with seat(self._home) as live:
                if live and not live.open_to_trainer:
                    raise Refused("Since a rollback or promotion, none is taken until `hil policy resume`.")
                if live:
                    live.give(policy)
                    self.swaps += 1
        except HilError as error:
            if not self._over():
                self._refuse(error)

    def keep(self, data: bytes) -> None:
        """A policy that does not explore goes into the store, with no authority."""
        try:
            if data:
                self.candidate = self._admitted(data, exploring=False).id
        except (HilError, PolicyError) as error:
            self._refuse(error)

    def _admitted(self, data: bytes, exploring: bool) -> Policy:
        name = f"Policy {id_of(data)}"
        policy = self._vetter.vet(data, self._rig.signature, actor_budget_s(self._rig), name).policy
        if policy.exploring != exploring:
            raise Refused(
                f"{name} {'does not explore, so it must be promoted' if exploring else 'explores'}."
            )
        refuse_if_rolled_back(self._store, policy.id)
        self._store.add(policy, "exploring" if exploring else "learned")
        return policy

    def _refuse(self, error: Exception) -> None:
        self.verdict = str(error)[:2000]
        if (reason := self.verdict.replace(self.seen, "")) != self._told:
            self._told = reason
            self._notify(f"A policy from the trainer is refused, and control goes on as it was. {error}")
