"""A policy beside the baselines, on the same trace, plants and noise."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from math import isnan, nan
from typing import Any

import numpy as np

from firmware_bridge.drives import Array
from hil.errors import Refused
from hil.evaluation.constant import best_constant
from hil.evaluation.score import Controller, Score, Scorer
from hil.plant import random_changes
from hil.reference import Reference
from hil.rigs.rig import Rig
from policies.policy import Policy

NAMES = {
    "base": "base",
    "constant": "best constant",
    "tuned": "tuned base",
    "feedforward": "ILC",
    "policy": "policy",
    "policy_and_feedforward": "policy + ILC",
}


@dataclass(frozen=True)
class Result:
    """One controller on the rig file's plant, and on each random one."""

    score: Score
    random: Sequence[Score]

    def spread(self, base: "Result") -> dict[str, Any]:
        """Over the random plants. Improvements leave out the plants on which either run was stopped."""
        pairs = list(zip(self.random, base.random, strict=True))
        gains = [gain for ours, theirs in pairs if not isnan(gain := ours.improvement(theirs))]
        return {
            "worst_mae": max((score.cost for score in self.random), default=nan),
            "mean_improvement": float(np.mean(gains)) if gains else nan,
            "worst_improvement": min(gains, default=nan),
            "worse_than_base": sum(ours.cost > theirs.cost for ours, theirs in pairs),
            "stops": sum(score.stop is not None for score in self.random),
            "successful_share": sum(score.successful for score in self.random) / len(pairs) if pairs else nan,
        }


@dataclass
class Comparison:
    rig: Rig
    reference: Reference
    policy: Policy | None
    plants: int
    results: dict[str, Result] = field(default_factory=dict)  # by the keys of NAMES
    constant: Array | None = None
    tuned_gains: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def subject(self) -> Result:
        """The policy, or the base if there is none."""
        return self.results.get("policy", self.results["base"])

    def figures(self) -> dict[str, Any]:
        base = self.results["base"]
        rows = {
            key: result.score.figures()
            | {"improvement": result.score.improvement(base.score), "random_plants": result.spread(base)}
            for key, result in ({"policy": base} | self.results).items()
        }
        if self.constant is not None:
            rows["constant"]["residual"] = self.constant.tolist()
        if self.tuned_gains is not None:
            rows["tuned"]["gains"] = self.tuned_gains
        setting = {
            "rig": self.rig.config.name,
            "cycle": self.reference.name,
            "evidence": "simulated",
            "fidelity": self.rig.config.plant.fidelity,
            "plants": self.plants,
            "policy_id": self.policy and self.policy.id,
            "beta": self.rig.bounds.beta,
            "relative": self.rig.bounds.relative,
            "improvement": rows["policy"]["improvement"],
        }
        return setting | {"constant": None, "tuned": None} | rows


def _tune(comparison: Comparison) -> Rig | None:
    from hil.design.tune import tuned_gains

    try:
        comparison.tuned_gains = dict(tuned_gains(comparison.rig))
    except Refused as error:
        comparison.notes.append(f"No tuned base is shown. {error}")
        return None
    return comparison.rig.changed({"gains": comparison.tuned_gains})


def compare(
    rig: Rig,
    reference: Reference,
    policy: Policy | None,
    *,
    feedforward: Array | None = None,
    feedforward_alone: bool = True,
    plants: int = 20,
    seed: int = 0,
    baselines: bool = True,
    onnx: bool = False,
) -> Comparison:
    """The search for the constant, and the random plants, use the training plant because it is quick."""
    generator = np.random.default_rng(seed)
    drawn = [random_changes(rig, generator) for _ in range(plants if rig.random_ranges else 0)]
    comparison = Comparison(rig, reference, policy, len(drawn))

    def run(on_own: Scorer, on_random: Scorer, controller: Controller) -> Result:
        random = [on_random(controller, seed=seed + 1 + n, changes=plant) for n, plant in enumerate(drawn)]
        return Result(on_own(controller, seed=seed, details=True), random)

    with ThreadPoolExecutor(os.cpu_count() if rig.kind.compiled else 1) as pool:
        pending = {}

        def start(key: str, rig: Rig, controller: Controller, table: Array | None = None) -> None:
            # Built here, so that nothing is compiled by two threads at once.
            own, training = (
                Scorer(rig, reference, fidelity=fidelity, feedforward=table, onnx=onnx)
                for fidelity in (rig.config.plant.fidelity, None)
            )
            pending[key] = pool.submit(run, own, training, controller)

        try:
            start("base", rig, None)
            if policy is not None:
                start("policy", rig, policy)
            if feedforward is not None:
                if feedforward_alone or policy is None:
                    start("feedforward", rig, None, feedforward)
                if policy is not None:
                    start("policy_and_feedforward", rig, policy, feedforward)
            if baselines:
                comparison.constant = best_constant(Scorer(rig, reference))
                start("constant", rig, comparison.constant)
                if tuned := _tune(comparison):
                    start("tuned", tuned, None)
            comparison.results = {key: pending[key].result() for key in NAMES if key in pending}
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    return comparison
