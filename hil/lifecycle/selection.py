"""Which policy a run starts with, and how much authority it has earned."""

from contextlib import suppress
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
    from hil.rigs.rig import Rig
    from hil.service.plan import RunOptions

SIMULATED, EMULATED, PHYSICAL = "simulated", "emulated", "physical"
# The share of the residual's bound, and the share of the speed limit below which it acts.
AUTHORITY = {Stage.SHADOW: (0.0, 1.0), Stage.REDUCED: (0.5, 0.5), Stage.FULL: (1.0, 1.0)}


@dataclass
class Selection:
    policy: Policy | None
    share: float = 1.0
    speed_share: float = 1.0
    notices: list[str] = field(default_factory=list)
    preload: list[Policy] = field(default_factory=list)


def open_store(home: Home, rig: "Rig") -> Store:
    """The rig's store. A new one starts with the bundled policy active; an upgrade only adds its own."""
    store = Store(home.create().policies / rig.config.name)
    if rig.bundled_policy:
        index, bundled = store.versions.index(), Policy.load(rig.bundled_policy)
        if bundled.id not in index.entries:
            store.add(bundled, "bundled")
        if not (index.line or index.rolled_back):
            store.activate(bundled.id, "bundled")
    return store


def setting_of(rig: "Rig", plant: str) -> str:
    """Where stages and evidence hold: a simulated, emulated or physical plant, under one configuration."""
    return f"{plant}-{rig.fingerprint}"


def stage_of(store: Store, policy_id: str, rig: "Rig", plant: str) -> Stage:
    """Without evidence, a policy is in shadow on a wire. The simulator cannot be harmed."""
    default = Stage.FULL if plant == SIMULATED else Stage.SHADOW
    return store.stages(policy_id).get(setting_of(rig, plant), default)


def stage_notice(policy_id: str, stage: Stage) -> str:
    share, speed_share = AUTHORITY[stage]
    return {
        Stage.SHADOW: f"Policy {policy_id} is in shadow: computed and recorded, but not applied.",
        Stage.REDUCED: f"Policy {policy_id} has {share:.0%} authority, below {speed_share:.0%} of the speed limit.",
        Stage.FULL: f"Policy {policy_id} has full authority.",
    }[stage]


def actor_budget_s(rig: "Rig") -> float:
    """With warm caches. The loop withdraws an actor that takes half the period, and cold calls are slower."""
    return rig.period_s / 4


def misfit(policy: Policy, rig: "Rig") -> str | None:
    differences = policy.signature.differences(rig.signature)
    return f"Policy {policy.id} was made for {'; '.join(differences)}." if differences else None


def refuse_if_rolled_back(store: Store, policy_id: str) -> None:
    if reason := store.rolled_back().get(policy_id):
        raise Refused(
            f"Policy {policy_id} was rolled back ({reason}) and stays out. To let it start again: "
            f"hil policy promote {policy_id} --override REASON"
        )


def named_policy(store: Store, name: str) -> Policy:
    """From a file, or from the store by its id or the start of it."""
    path = Path(name).expanduser()
    return Policy.load(path) if path.suffix or "/" in name or path.is_file() else store.get(name)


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
    policy = named_policy(open_store(home, rig), requested)
    if problem := misfit(policy, rig):
        raise Refused(f"{problem} Train one for this rig, or give the rig that it was made for.")
    return policy, []


def select_policy(home: Home, rig: "Rig", requested: str | None, hardware: bool) -> Selection:
    """On a wire the drives count as physical, until they say at arming that they are emulated."""
    policy, notices = find_policy(home, rig, requested)
    try:
        store = open_store(home, rig)
        index = store.versions.index()
    except PolicyError:
        if policy:
            raise
        return Selection(None, notices=notices)
    if policy is None:
        return Selection(None, notices=notices, preload=_graphs(store, rig))
    refuse_if_rolled_back(store, policy.id)
    if policy.id not in index.entries:
        from policies.vet import Vetter

        with Vetter() as vetter:
            vetter.vet(policy.data, rig.signature, actor_budget_s(rig), str(requested))
        store.add(policy, "run")
    stage = stage_of(store, policy.id, rig, PHYSICAL if hardware else SIMULATED)
    if stage is not Stage.FULL:
        notices.append(f"{stage_notice(policy.id, stage)} After a run, `hil policy promote` moves it on.")
    return Selection(policy, *AUTHORITY[stage], notices, _graphs(store, rig, policy))


def select_for_run(home: Home, rig: "Rig", requested: str | None, options: "RunOptions") -> Selection:
    """An active policy that these drives cannot carry out gives way. The service refuses a named one."""
    from hil.service.admission import unfit
    from hil.service.drives import capabilities_of

    selection = select_policy(home, rig, requested, hardware=not options.simulated)
    if (
        requested is None
        and selection.policy
        and (why := unfit(rig, selection.policy, capabilities_of(rig, options)))
    ):
        return Selection(None, notices=[f"{why}\nControl is base-only."], preload=selection.preload)
    return selection


def _graphs(store: Store, rig: "Rig", chosen: Policy | None = None) -> list[Policy]:
    """The chosen policy, and one for each other graph that a rollback may need."""
    earlier = []
    for version in reversed(store.versions.index().line):
        with suppress(PolicyError):  # a rollback to it says why, and gives base-only control
            if (chosen is None or version != chosen.id) and not misfit(policy := store.get(version), rig):
                earlier.append(policy)
    policies = [chosen, *earlier] if chosen else earlier
    if len(policies) < 2:
        return policies
    from policies.runtime import prepare

    return list({prepare(policy).graph_key: policy for policy in reversed(policies)}.values())
