"""One `hil ilc`: choose the policy, check, run the trials, and store the best table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hil.audit import audit
from hil.home import Home
from hil.ilc.learning import Law, Learner
from hil.ilc.store import Feedforward, Header, columns_of, controller_of, save, select_feedforward
from hil.ilc.trials import RunTrial, SimulatedTrials, Trial
from hil.lifecycle.selection import select_for_run, select_policy
from hil.reference import Reference
from hil.rigs.rig import Rig
from hil.service.plan import RunOptions
from hil.service.review import review_reference


@dataclass(frozen=True)
class Series:
    trials: int
    law: Law
    live: RunOptions | None = None  # None is the batch simulator
    policy: str | None = None
    start: str | None = None
    seed: int = 0

    @property
    def hardware(self) -> bool:
        return self.live is not None and not self.live.simulated


def learn(
    home: Home, rig: Rig, reference: Reference, series: Series, say: Callable[[str], None]
) -> dict[str, Any]:
    """The figures of `--json`."""
    if series.live:
        selection = select_for_run(home, rig, series.policy, series.live)
    else:
        selection = select_policy(home, rig, series.policy, hardware=False)
    unit = rig.kind.outputs[0].unit
    policy = selection.policy if selection.share else None
    policy_id = policy.id if policy else None
    start, _, notices = select_feedforward(
        home, rig, reference, series.start, hardware=series.hardware, policy=policy_id
    )
    remarks = review_reference(rig, reference)
    # The service gives its own notices.
    for text in notices if series.live else selection.notices + notices + remarks:
        say(text)

    learner = Learner(rig, reference, policy, series.law)
    level, cutoff_hz = rig.kind.levels[learner.level].name, learner.update.cutoff_hz
    say(
        f"Learning on the level {level}, {f'with policy {policy_id}' if policy else 'base only'}: "
        f"{series.law.method} update, gain {learner.update.gain:.2g}, "
        f"cut-off {cutoff_hz:.3g} Hz, convergence factor "
        f"{learner.convergence.factor:.2f}."
    )
    live = None
    run_trial: RunTrial
    if series.live:
        from hil.ilc.live import LiveTrials

        run_trial = live = LiveTrials(home, rig, reference, series.live, selection)
    else:
        run_trial = SimulatedTrials(rig, reference, policy, rig.config.plant.fidelity, series.seed)

    def report(number: int, trial: Trial) -> None:
        say(f"Trial {number}: mean error {trial.mae:.4g} {unit}")

    outcome = learner.learn(run_trial, series.trials, start, report)
    progress, version = outcome.progress, None
    best = progress.best_trial if progress.errors else None
    if best and progress.best is not None:
        header = Header(
            controller=controller_of(rig),
            trace=reference.name,
            trace_digest=reference.digest,
            columns=columns_of(rig),
            hardware=live is not None and live.physical,
            policy=policy_id,
            method=series.law.method,
            trials=best + 1,
            first_mae=outcome.mae[0],
            mae=outcome.mae[best],
        )
        version, active = save(home, rig, reference, Feedforward(header, progress.best))
        audit(
            home, "ilc", rig=rig.config.name, trace=reference.name, feedforward=version, halted=outcome.halted
        )
        if not active:
            say(f"These trials gave the same table as {version}, which was rolled back and stays out.")
            version = None
    return {
        "mae": outcome.mae,
        "measured_mae": progress.errors,
        "best_trial": None if best is None else best + 1,
        "improvement": 1 - outcome.mae[best] / outcome.mae[0] if best else 0.0,
        "feedforward": version,
        "halted": outcome.halted,
        "policy": policy_id,
        "level": level,
        "method": series.law.method,
        "gain": learner.update.gain,
        "cutoff_hz": cutoff_hz,
        "convergence_factor": learner.convergence.factor,
        "logs": live.logs if live else [],
    }
