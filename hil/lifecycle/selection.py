"""Which policy a run starts with, and how much authority it has earned."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from hil.errors import Refused
from hil.home import Home
from policies.errors import PolicyError
from policies.policy import Policy
from policies.store import Stage, Store
from policies.versions import BASE_ONLY

if TYPE_CHECKING:
    from hil.rigs import Rig

# The share of the residual's bound, and the share of the speed limit below which it acts.
AUTHORITY = {Stage.SHADOW: (0.0, 1.0), Stage.REDUCED: (0.5, 0.5), Stage.FULL: (1.0, 1.0)}


@dataclass
class Selection:
    policy: Policy | None
    share: float = 1.0
    speed_share: float = 1.0
    notices: list[str] = field(default_factory=list)
    preload: list[Policy] = field(default_factory=list)
    stage: Stage = Stage.FULL


def open_store(home: Home, rig: "Rig") -> Store:
    """The rig's store. A new one starts with the bundled policy active."""
    store = Store(home.create().policies / rig.config.name)
    if rig.bundled_policy and not any(event.action == "activated" for event in store.history()):
        store.activate(store.add(Policy.load(rig.bundled_policy), "bundled"), "bundled")
    return store


def setting_of(rig: "Rig", hardware: bool) -> str:
    """Where stages and evidence hold. Any change of configuration is another setting."""
    return f"{'hardware' if hardware else 'sim'}:{rig.fingerprint}"


def stage_of(store: Store, policy_id: str, rig: "Rig", hardware: bool) -> Stage:
    """Without evidence, a policy is in shadow on hardware. The simulator cannot be harmed."""
    return store.stages(policy_id).get(setting_of(rig, hardware), Stage.SHADOW if hardware else Stage.FULL)


def misfit(policy: Policy, rig: "Rig") -> str | None:
    differences = policy.signature.differences(rig.signature)
    return f"Policy {policy.id} was made for {'; '.join(differences)}." if differences else None


def find_policy(home: Home, rig: "Rig", requested: str | None) -> tuple[Policy | None, list[str]]:
    """`--policy ID|FILE|none` and what to tell the user. One that is asked for by name must fit."""
    if requested is None:
        try:
            policy = open_store(home, rig).active()
        except PolicyError as error:
            return None, [f"{error} Control is base-only."]
        if policy and (problem := misfit(policy, rig)):
            return None, [f"{problem} Control is base-only; `hil train` makes a policy for this rig."]
        return policy, []
    if requested.lower() == BASE_ONLY:
        return None, []
    path = Path(requested).expanduser()
    is_file = bool(path.suffix) or "/" in requested or path.is_file()
    policy = Policy.load(path) if is_file else open_store(home, rig).get(requested)
    if problem := misfit(policy, rig):
        raise Refused(f"{problem} Train one for this rig, or give the rig that it was made for.")
    return policy, []


def select_policy(home: Home, rig: "Rig", requested: str | None, hardware: bool) -> Selection:
    policy, notices = find_policy(home, rig, requested)
    store = open_store(home, rig)
    selection = Selection(policy, notices=notices, preload=_graphs(store, rig, policy))
    if policy is None:
        return selection
    if reason := store.rolled_back().get(policy.id):
        raise Refused(f"Policy {policy.id} was rolled back ({reason}) and stays out.")
    selection.stage = stage_of(store, policy.id, rig, hardware)
    selection.share, selection.speed_share = AUTHORITY[selection.stage]
    if selection.stage is Stage.SHADOW:
        notices.append(
            f"Policy {policy.id} runs in shadow: it is computed and recorded, but not applied. After a run, "
            f"`hil policy promote {policy.id}` moves it on."
        )
    elif selection.stage is Stage.REDUCED:
        notices.append(
            f"Policy {policy.id} has {selection.share:.0%} of its authority, and only below "
            f"{selection.speed_share:.0%} of the speed limit."
        )
    return selection


def _graphs(store: Store, rig: "Rig", chosen: Policy | None) -> list[Policy]:
    """One policy per graph that a rollback may need, the chosen one first."""
    from policies.runtime import prepare

    graphs = {prepare(chosen).graph_key: chosen} if chosen else {}
    index = store.versions.index()
    for version in reversed(index.line):
        try:
            policy = store.get(version)
            if not misfit(policy, rig):
                graphs.setdefault(prepare(policy).graph_key, policy)
        except PolicyError:
            continue  # a rollback to it says why, and gives base-only control
    return list(graphs.values())
