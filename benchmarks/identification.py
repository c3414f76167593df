"""How close identification comes, and how often its intervals hold the truth, on random simulated plants.

Each plant is drawn from the rig's [randomise] ranges, and runs the excitation on the rig's most detailed model.
"""

import os
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np

from hil.design.identify import identify
from hil.plant import random_changes
from hil.rigs.rig import load_rig
from tests.support.design import logged_run, missed, truth_of

PLANTS = 12
INERTIA = {"dual-drive": "mass_kg", "single-drive": "load_inertia_kg_m2", "pick-place": "payload_kg"}


def main(folder: Path) -> None:
    print(
        "| Rig | Worst inertia error | Delay exact | Intervals that hold the truth | Misses |\n|---|---|---|---|---|"
    )
    for name, inertia in INERTIA.items():
        rig, worst, exact, intervals, misses = load_rig(name), 0.0, 0, 0, []
        for seed in range(100, 100 + PLANTS):
            changes = random_changes(rig, np.random.default_rng(seed))
            result = identify(rig, logged_run(folder / f"{name}-{seed}", rig, seed=seed, changes=changes))
            truth = truth_of(rig, changes)
            worst = max(worst, abs(result.estimates[inertia].value / truth[inertia] - 1))
            exact += result.estimates["delay_ticks"].value == truth["delay_ticks"]
            intervals += len(result.determined)
            misses += missed(result, truth)
        held = f"{intervals - len(misses)} of {intervals}"
        print(f"| {name} | {worst:.2%} | {exact} of {PLANTS} | {held} | {', '.join(misses)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
