"""Carries out a promotion: in the store, in the audit log and on the running service."""

from typing import NamedTuple

from hil.audit import audited
from hil.errors import Refused
from hil.home import Home
from hil.lifecycle.live import seat
from hil.lifecycle.promotion import judge
from hil.lifecycle.selection import PHYSICAL, SIMULATED, open_store, refuse_if_rolled_back, setting_of
from hil.reference import Reference
from hil.rigs.rig import Rig
from hil.service.plan import SIMULATOR
from policies.policy import Policy
from policies.store import Stage, Store

CHECK_S = 600.0


class Advanced(NamedTuple):
    plant: str
    stage: Stage
    overridden: bool
    findings: list[str]
    notices: list[str]


def advance(
    home: Home,
    rig: Rig,
    policy: Policy,
    target: str | None,
    reference: Reference | None,
    loss_bound: float,
    override: str | None,
) -> Advanced:
    """Without a `reference`, the simulation check uses one that covers the rig's envelope."""
    store = open_store(home, rig)
    about = {"rig": rig.config.name, "policy": policy.id, "loss_bound": loss_bound, "override": override}
    with audited(home, "policy promote", **about) as entry:
        if not override:
            refuse_if_rolled_back(store, policy.id)
        plant = _plant(home, store, rig, target)
        promotion = judge(
            store, policy, rig, plant, reference or rig.training_reference(0, CHECK_S), loss_bound
        )
        stage, findings = promotion.stage, [finding.text for finding in promotion.findings]
        entry.update(setting=setting_of(rig, plant), stage=stage, findings=findings, earned=promotion.earned)
        if not (promotion.earned or override):
            raise Refused(
                "\n  ".join(
                    [f"Policy {policy.id} has not earned stage {stage} on the {plant} plant.", *findings]
                )
                + "\nTo move it on without evidence, add --override REASON."
            )
        with seat(home) as live:
            if override and policy.id in store.rolled_back():
                store.readmit(policy.id, override)
            store.activate(policy.id, "promoted")
            why = " ".join([*([f"Override: {override}."] if override else []), *findings])
            store.set_stage(policy.id, setting_of(rig, plant), stage, f"on the {plant} plant. {why}")
            notices = []
            if live and (live.rig.fingerprint, live.plant) == (rig.fingerprint, plant):
                try:
                    live.give(policy, stage)
                    live.admit_trainer(False)
                    notices.append("The running service has taken it.")
                except Refused as error:
                    notices.append(f"It takes effect with the next run. {error}")
    return Advanced(plant, stage, not promotion.earned, findings, notices)


def _plant(home: Home, store: Store, rig: Rig, target: str | None) -> str:
    """That of the running service or of the newest evidence, among those that the target can mean."""
    if target == SIMULATOR:
        return SIMULATED
    with seat(home) as live:
        running = [setting_of(live.rig, live.plant)] if live and live.status["state"] == "running" else []
    settings = [*running, *store.recent_settings(), *([setting_of(live.rig, live.plant)] if live else [])]
    for plant, _, fingerprint in (setting.partition("-") for setting in settings):
        if fingerprint == rig.fingerprint and not (target and plant == SIMULATED):
            return plant
    return PHYSICAL if target else SIMULATED
