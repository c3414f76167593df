"""How long the twin recipe takes, and what its policies achieve.

Without arguments: one seed of the default case. For the whole table:

    python benchmarks/twin.py --seeds 10 --cycle TRACE --cases all
"""

import argparse
import time
from typing import Any, NamedTuple

import numpy as np

from hil.evaluation.score import Scorer
from hil.plant import random_changes
from hil.rigs.rig import Rig, load_rig
from hil.training.twin import load_twin_settings, train_twin
from policies.policy import Policy

RANDOM_PLANTS = 200
# Training draws its plants with the seeds from 0 up.
UNSEEN_SEED = 1_000_003


class Case(NamedTuple):
    rig: str
    changes: dict[str, Any]
    recipe: dict[str, Any]


ABSOLUTE = {"residual.bound": "absolute", "residual.hold_s": 0.1}
SHORT = {"ticks": 30_000_000}
# The error of a tuned base is mostly sensor noise, so it takes small steps and a longer memory.
FINE = {
    "ticks": 160_000_000,
    "nominal_share": 1,
    "learning_rate": 0.004,
    "horizon_holds": 8,
    "segment_holds": 40,
    "contrast": 0.6,
    "thrift": 0,
}
# Its feedforward is exact for the loaded vehicle, which the rig's own model does not describe.
EXACT_GAINS = {
    "kp_nm_s_m": 700,
    "ki_nm_m": 900,
    "inertia_nm_s2_m": 122.2,
    "friction_nm": 10.24,
    "drag_nm_s2_m2": 0.0436,
}
CASES = {
    "default": Case("dual-drive", {}, {}),
    "beta-0.5": Case("dual-drive", {"residual.beta": 0.5}, {}),
    "beta-0.5-energy": Case("dual-drive", {"residual.beta": 0.5, "reward.energy": 0.7}, SHORT),
    "absolute": Case("dual-drive", ABSOLUTE, {}),
    "over-exact-base": Case(
        "dual-drive-loaded", ABSOLUTE | {"residual.beta": 0.1, "gains": EXACT_GAINS}, FINE
    ),
    "over-hil-tune": Case("dual-drive-loaded", ABSOLUTE | {"residual.beta": 0.1, "gains": "tune"}, FINE),
}


def rig_of(case: Case) -> Rig:
    rig = load_rig(case.rig)
    if case.changes.get("gains") != "tune":
        return rig.changed(case.changes)
    from hil.design.tune import tuned_gains

    return rig.changed(case.changes | {"gains": tuned_gains(rig)})


def percent(values: Any) -> str:
    return f"{100 * np.mean(values):.2f} % ({100 * np.min(values):.2f} to {100 * np.max(values):.2f})"


def print_transfer(scorer: Scorer, cycle: str, policies: list[Policy], gains: list[float]) -> None:
    rig = scorer.rig
    detailed = Scorer(rig, rig.reference(cycle), fidelity="detailed")
    base = detailed()
    kept = [detailed(policy).improvement(base) / gain for policy, gain in zip(policies, gains, strict=True)]
    print(f"  detailed plant: keeps {percent(kept)} of its gain")

    generator = np.random.default_rng(UNSEEN_SEED)
    plants = list(enumerate(random_changes(rig, generator) for _ in range(RANDOM_PLANTS)))
    bases = [scorer(seed=n, changes=plant) for n, plant in plants]
    scores = [[scorer(policy, seed=n, changes=plant) for n, plant in plants] for policy in policies]
    found = np.array([[score.improvement(bases[n]) for n, score in enumerate(row)] for row in scores])
    print(
        f"  {RANDOM_PLANTS} unseen plants: keeps {percent(found.mean(axis=1) / gains)} of its gain; "
        f"worst improvement {100 * found.min():.2f} %; "
        f"{sum(score.interventions for row in scores for score in row)} interventions"
    )


def run(name: str, cycle: str, seeds: int) -> None:
    rig, settings = rig_of(CASES[name]), load_twin_settings(CASES[name].recipe)
    train_twin(rig, 0, settings.model_copy(update={"ticks": 1, "plants": 1, "traces": 1}))  # compiles
    began = time.perf_counter(), time.process_time()
    policies = [train_twin(rig, seed, settings) for seed in range(seeds)]
    wall_s, cpu_s = (time.perf_counter() - began[0]) / seeds, (time.process_time() - began[1]) / seeds
    scorer = Scorer(rig, rig.reference(cycle))
    base, scores = scorer(), [scorer(policy) for policy in policies]
    gains = [score.improvement(base) for score in scores]
    print(
        f"{name}: base {base.mae:.4g}; improvement {percent(gains)}; "
        f"losses {percent([score.extra_loss(base) for score in scores])}; "
        f"{sum(score.interventions for score in scores)} interventions; {seeds} seeds, "
        f"each {wall_s:.1f} s ({cpu_s:.1f} s of CPU)",
        flush=True,
    )
    if name == "default":
        print_transfer(scorer, cycle, policies, gains)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--cycle", default="modal:1")
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "all"], default=["default"])
    options = parser.parse_args()
    for case in CASES if "all" in options.cases else options.cases:
        run(case, options.cycle, options.seeds)
