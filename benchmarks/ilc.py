"""ILC on the two bundled problems: how far the error falls, and what it costs in CPU time. All simulated."""

import time

import numpy as np

from hil.evaluation.score import Scorer
from hil.ilc.learning import Law, Learner
from hil.ilc.trials import SimulatedTrials
from hil.rigs.rig import load_rig
from policies.policy import Policy

# Training draws parts from 0.7 to 3.8 kg, and the tables are learned at 3 kg.
PARTS = {
    "0.25 kg": {"payload_kg": 0.25},
    "0.5 kg": {"payload_kg": 0.5},
    "4 kg": {"payload_kg": 4.0},
    "5 kg": {"payload_kg": 5.0},
    "mixed, 0.7-3.8 kg": {"payload_kg": 2.25, "payload_spread_kg": 1.55},
    "mixed, 0-5 kg": {"payload_kg": 2.5, "payload_spread_kg": 2.5},
    "3 kg (seen)": {},
}
CYCLES = 20


def learn(rig, reference, policy, trials, fidelity=None):
    learner = Learner(rig, reference, policy, Law())
    return learner.learn(SimulatedTrials(rig, reference, policy, fidelity), trials)


def nedc():
    rig = load_rig("dual-drive-loaded")
    reference = rig.reference("nedc")
    for name, policy in (("base only", None), ("bundled policy", Policy.load(rig.bundled_policy))):
        learn(rig, rig.reference("ece15"), policy, 1)
        began = time.process_time()
        outcome = learn(rig, reference, policy, 100)
        mae, spent = outcome.mae, time.process_time() - began
        print(
            f"NEDC, averaged plant, {name}: {mae[0]:.4f} m/s, trial 8 {mae[7]:.5f} ({1 - mae[7] / mae[0]:.2%}), "
            f"trial {len(mae)} {mae[-1]:.5f}; {spent:.1f} s of CPU"
        )


def robot():
    rig = load_rig("pick-place")
    reference, policy = rig.reference(), Policy.load(rig.bundled_policy)
    alone, together = (learn(rig, reference, actor, 8).progress.best for actor in (None, policy))
    controllers = {
        "computed torque": (None, None),
        "ILC": (None, alone),
        "residual": (policy, None),
        "ILC + residual": (policy, together),
    }
    print(f"\npick-place, {CYCLES} cycles each\n")
    print(
        "| Parts | Control | RMS, mrad | Cut | Overshoot, mrad | Settling, ms | Loss, J | Interventions | Successful |"
    )
    print("|---" * 9 + "|")
    for parts, changes in PARTS.items():
        base = None
        for name, (actor, table) in controllers.items():
            scorer = Scorer(rig, reference, feedforward=table)
            scores = [
                scorer(actor, seed=1000 + cycle, changes=changes, details=True) for cycle in range(CYCLES)
            ]
            squared, overshoot, settling, loss, interventions, successful = np.mean(
                [
                    (s.rmse**2, s.overshoot, s.settling_s, s.loss_kwh, s.interventions, s.successful)
                    for s in scores
                ],
                axis=0,
            )
            base = base or squared
            print(
                f"| {parts} | {name} | {1e3 * squared**0.5:.3f} | {1 - (squared / base) ** 0.5:.1%} | "
                f"{1e3 * overshoot:.2f} | {1e3 * settling:.0f} | {3.6e6 * loss:.1f} | {CYCLES * interventions:.0f} | "
                f"{successful:.0%} |"
            )


if __name__ == "__main__":
    nedc()
    robot()
