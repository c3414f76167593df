"""The gates between stages: simulation check, shadow, reduced authority, full authority."""

from typing import NamedTuple

from hil.errors import Refused
from hil.lifecycle.evidence import Comparison, change, compare
from hil.lifecycle.selection import SIMULATED, misfit, setting_of
from hil.reference import Reference
from hil.rigs.rig import Rig
from policies.policy import Policy
from policies.store import WHOLE_TRACE, Evidence, Stage, Store

# A smaller gain is within the scatter between two runs.
GAIN_MIN = 0.01
UNFAMILIAR_MAX = 0.01
MISSED_MAX = 0.05
_NEXT = {Stage.CANDIDATE: Stage.SHADOW, Stage.SHADOW: Stage.REDUCED, Stage.REDUCED: Stage.FULL}


class Finding(NamedTuple):
    passed: bool | None  # None if it neither helps nor hinders
    text: str


class Promotion(NamedTuple):
    stage: Stage
    findings: list[Finding]

    @property
    def earned(self) -> bool:
        verdicts = {finding.passed for finding in self.findings}
        return True in verdicts and False not in verdicts


def judge(
    store: Store, policy: Policy, rig: Rig, plant: str, reference: Reference, loss_bound: float
) -> Promotion:
    """The next stage on this plant, and what speaks for and against it."""
    if problem := misfit(policy, rig):
        raise Refused(problem)
    if policy.exploring:
        raise Refused(
            f"Policy {policy.id} explores. Promote one whose origin in `hil policy list` is `learned`."
        )
    setting, active = setting_of(rig, plant), store.versions.index().active == policy.id
    stage = None if policy.id in store.rolled_back() else store.stages(policy.id).get(setting)
    if stage is Stage.FULL or (stage is None and active and plant == SIMULATED):
        return Promotion(Stage.FULL, [Finding(True, f"It already has full authority on the {plant} plant.")])
    if stage is not None:
        return Promotion(_NEXT[stage], _from_runs(store, policy, setting, stage, loss_bound))
    check = simulation_check(policy, rig, reference, loss_bound)
    # On a wire, a policy is in shadow without being promoted to it.
    shadowed = any(evidence.stage is Stage.SHADOW for evidence in store.evidence(policy.id, setting))
    if check.passed and (active or shadowed) and policy.id not in store.rolled_back():
        runs = Promotion(Stage.REDUCED, _from_runs(store, policy, setting, Stage.SHADOW, loss_bound))
        return runs._replace(findings=[check._replace(passed=None), *runs.findings])
    return Promotion(Stage.SHADOW, [check])


def simulation_check(policy: Policy, rig: Rig, reference: Reference, loss_bound: float) -> Finding:
    from hil.evaluation.score import Scorer

    scorer = Scorer(rig, reference, onnx=True)
    base, score = scorer(), scorer(policy)
    where = f"Simulation of {reference.name}"
    if stop := score.stop or base.stop:
        return Finding(
            False, f"{where}: the supervisor stopped the {'policy' if score.stop else 'base'} run ({stop})."
        )
    changes = change(score.mae, base.mae), change(score.loss_kwh, base.loss_kwh)
    return _against_base(
        where, Comparison(1.0, *changes, score.interventions, base.interventions), loss_bound
    )


def weigh(store: Store, evidence: Evidence, loss_bound: float) -> Finding:
    """What one run says about moving on from its stage."""
    where = f"Run {evidence.run} of {evidence.trace} at stage {evidence.stage}"
    if evidence.trip:
        return Finding(False, f"{where}: tripped on {evidence.trip}.")
    if evidence.stage is Stage.SHADOW:
        return _shadow(where, evidence)
    bases = store.evidence(None, evidence.setting, evidence.trace_key)
    if not bases:
        return Finding(None, f"{where}: no base run of this trace is on record; run it with --policy none.")
    found = compare(evidence, bases[-1])
    if found.coverage < WHOLE_TRACE:
        return Finding(None, f"{where}: it shares only {found.coverage:.0%} of the trace with the base run.")
    return _against_base(f"{where}, against {bases[-1].run}", found, loss_bound)


def _from_runs(store: Store, policy: Policy, setting: str, stage: Stage, loss_bound: float) -> list[Finding]:
    runs = [evidence for evidence in store.evidence(policy.id) if evidence.stage is stage]
    if findings := [weigh(store, evidence, loss_bound) for evidence in runs if evidence.setting == setting]:
        return findings
    missing = f"No run at stage {stage} is on record here. Make one with `hil run --policy {policy.id}`."
    void = " Its runs under another configuration or on another plant do not count." if runs else ""
    return [Finding(None, missing + void)]


def _shadow(where: str, evidence: Evidence) -> Finding:
    decisions = evidence.counts.get("decisions", 0)
    checks = (
        ("not_finite", 0.0, "were not finite"),
        ("unfamiliar", UNFAMILIAR_MAX, "had inputs outside the training range"),
        ("too_slow", 0.0, "took too long"),
        ("missed", MISSED_MAX, "missed their tick"),
    )
    for name, most, text in checks:
        if evidence.counts.get(name, 0) > most * decisions:
            return Finding(
                False, f"{where}: {evidence.counts[name]:.0f} of {decisions:.0f} decisions {text}."
            )
    if evidence.coverage < WHOLE_TRACE:
        return Finding(None, f"{where}: it covers only {evidence.coverage:.0%} of the trace.")
    return Finding(True, f"{where}: {decisions:.0f} decisions, finite, on familiar inputs and in time.")


def _against_base(where: str, found: Comparison, loss_bound: float) -> Finding:
    gates = (
        (found.error <= -GAIN_MIN, "does not beat the base"),
        (found.interventions <= found.base_interventions, "brings more interventions than the base"),
        (found.loss <= loss_bound, f"raises losses by more than {loss_bound:.0%}"),
    )
    failed = [text for passed, text in gates if not passed]
    figures = (
        f"{where}: error {found.error:+.1%}, losses {found.loss:+.1%}, "
        f"{found.interventions:.3g} interventions against {found.base_interventions:.3g}."
    )
    return Finding(not failed, figures + (f" It {' and '.join(failed)}." if failed else ""))
