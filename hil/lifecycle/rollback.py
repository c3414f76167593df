"""Returning to an earlier policy, whether or not a service runs."""

from typing import Any, NamedTuple

from hil.audit import audited
from hil.errors import Refused
from hil.home import Home
from hil.lifecycle.live import Seat
from hil.lifecycle.selection import misfit, open_store, stage_notice, stage_of
from hil.rigs.rig import Rig
from policies.errors import PolicyError
from policies.store import Store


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
