"""Changing the policy of a home, whether or not a service runs there."""

import fcntl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hil.audit import audited
from hil.errors import Refused
from hil.home import Home
from hil.lifecycle.selection import AUTHORITY, EMULATED, PHYSICAL, misfit, open_store, stage_notice, stage_of
from hil.rigs.rig import Rig, load_rig
from hil.service.admission import send_policy
from hil.service.operator import NoService, Operator
from hil.service.presence import is_running, read_presence
from policies.errors import PolicyError
from policies.policy import Policy
from policies.store import Stage, Store
from safety.messages import Message


def rig_in_use(home: Home, name: str | None, settings: Sequence[str] | None, default: str) -> Rig:
    """The one that is named, else the running service's, else the default."""
    if name is None and not settings and is_running(home) and (presence := read_presence(home)):
        return Rig.restore(presence["rig"])
    return load_rig(name or default, settings or ())


def plant_of(status: Message) -> str:
    """Drives count as emulated only while armed, because by the next arming they may be real."""
    armed = status["state"] in ("running", "stopping")
    return PHYSICAL if status["evidence"] == EMULATED and not armed else str(status["evidence"])


class Seat:
    """The running service's place for a policy. While one holds it, nobody else swaps."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self.status = operator.status()
        self.plant = plant_of(self.status)
        # Kept with the run's sockets, so that it ends with the run.
        self._closed = Path(operator.sockets) / "closed-to-trainer"

    @property
    def rig(self) -> Rig:
        return Rig.restore(self._operator.presence["rig"])

    @property
    def open_to_trainer(self) -> bool:
        return not self._closed.exists()

    def admit_trainer(self, admitted: bool) -> None:
        self._closed.unlink(missing_ok=True) if admitted else self._closed.touch()

    def give(self, policy: Policy | None, stage: Stage = Stage.FULL, unlock: bool = False) -> Message:
        return send_policy(self._operator.home, policy, *AUTHORITY[stage], unlock=unlock)


@contextmanager
def seat(home: Home) -> Iterator[Seat | None]:
    """None if no service runs."""
    with home.create().folder.joinpath("policy.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            operator = Operator(home)
        except NoService:
            if is_running(home):
                raise Refused("The service is starting. Try again in a moment.") from None
            yield None
            return
        with operator:
            yield Seat(operator)


class RolledBack(NamedTuple):
    left: str | None
    policy: str | None
    notices: list[str]
    ticks: dict[str, Any]  # when the running service got the request, and acted on it


def roll_back(
    home: Home,
    rig: Rig,
    live: Seat | None,
    to: str | None = None,
    harm: str | None = None,
    leaving: str | None = None,
) -> RolledBack:
    """It never arms. An automatic one gives the `harm`, and leaves a locked-out residual locked out."""
    if live and live.rig.config.name != rig.config.name:
        live = None
    with audited(home, "rollback", rig=rig.config.name, to=to, automatic=harm) as entry:
        try:
            store = open_store(home, rig)
            left = leaving or (live.status["policy"] if live else store.versions.index().active)
        except PolicyError as error:
            if live is None:
                raise
            live.admit_trainer(False)
            live.give(None)
            raise Refused(f"Control is now base-only, but that cannot be recorded. {error}") from None
        target = store.versions.rollback_target(to, left) if left or to else None
        if to and target and store.get(target).exploring:
            raise Refused(
                f"Policy {target} explores, so it acts only in `hil run --learn`. See `hil policy list`."
            )
        result = RolledBack(left, target, [], {})
        # The rig first: a full disk must not keep a bad policy in control.
        if live:
            live.admit_trainer(False)
            result = _swap_back(store, live, result, unlock=harm is None)
        if left or to:
            store.versions.rollback(to, harm or "by hand", left)
        entry.update(left=left, policy=result.policy)
    return result


def _swap_back(store: Store, live: Seat, plan: RolledBack, unlock: bool) -> RolledBack:
    if plan.policy is not None:
        try:
            policy, rig = store.get(plan.policy), live.rig
            if problem := misfit(policy, rig):
                raise Refused(problem)
            stage = stage_of(store, policy.id, rig, live.plant)
            ticks = live.give(policy, stage, unlock)
            return plan._replace(notices=[stage_notice(policy.id, stage)], ticks=ticks)
        except (Refused, PolicyError) as error:
            plan = plan._replace(policy=None, notices=[f"This run cannot take policy {plan.policy}. {error}"])
    return plan._replace(ticks=live.give(None))
