"""From the convergence check, through the trials, to the best feedforward."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from firmware_bridge.drives import Array
from hil.errors import BadInput, Refused
from hil.ilc.model import ClosedLoop, plants_to_check
from hil.ilc.trials import RunTrial, Trial, empty_table, trial_ticks
from hil.reference import Reference
from hil.rigs.rig import Rig
from policies.ilc import Method, Progress, Update
from policies.policy import Policy

TICKS_MIN, TICKS_MAX = 50, 4_000_000


def choose_level(rig: Rig, name: str | None) -> int:
    """By default, the first level that may have a feedforward."""
    names = [level.name for level in rig.kind.levels]
    allowed = [index for index, settings in enumerate(rig.level_settings) if settings.feedforward_max]
    if name is not None and name not in names:
        raise BadInput(f"--level {name}: this rig has {', '.join(names)}.")
    level = names.index(name) if name is not None else next(iter(allowed), 0)
    if level not in allowed:
        key, unit = f"residual.levels.{names[level]}.feedforward_max", rig.kind.levels[level].outputs[0].unit
        raise rig.origin.error(
            key, f"is 0, which allows no feedforward. Give its bound, in {unit or 'its unit'}"
        )
    return level


@dataclass(frozen=True)
class Law:
    method: Method = "inverse"
    gain: float = 0.8
    cutoff_hz: float | None = None  # by default the highest that is useful and converges
    level: str | None = None


@dataclass
class Outcome:
    mae: list[float] = field(default_factory=list)
    progress: Progress = field(default_factory=Progress)
    halted: str | None = None


class Learner:
    """Refuses to exist unless its law converges on the model and at the ends of the [randomise] ranges."""

    def __init__(self, rig: Rig, reference: Reference, policy: Policy | None, law: Law) -> None:
        self._rig, self._reference, self.level = rig, reference, choose_level(rig, law.level)
        ticks = trial_ticks(rig, reference)
        if not TICKS_MIN <= ticks <= TICKS_MAX:
            raise BadInput(
                f"{reference.name} lasts {ticks:,} ticks. ILC needs from {TICKS_MIN} to {TICKS_MAX:,}."
            )
        loop = ClosedLoop(rig, reference, policy, self.level)
        nominal, *others = (loop.responses(changes) for changes in plants_to_check(rig))
        self.update = Update(np.mean(nominal, axis=0), ticks, rig.period_s, law.method, law.gain)
        self.update.cutoff_hz = law.cutoff_hz or self.update.cutoff_hz
        plants = [*nominal, *(np.mean(responses, axis=0) for responses in others)]
        self.convergence = self.update.check(plants, lower_cutoff=law.cutoff_hz is None)
        if not self.convergence.holds:
            raise Refused(
                f"Learning would not converge: at {self.convergence.frequency_hz:.3g} Hz, each trial could "
                f"multiply the error by {self.convergence.factor:.3f}. No trial was run. Lower --gain or "
                "--cutoff-hz, or narrow the [randomise] ranges with `hil identify`."
            )

    def improved(self, table: Array, error: Array) -> Array:
        rig, table = self._rig, table.copy()
        bound = rig.level_settings[self.level].feedforward_max
        columns = table[:, 1 + rig.level_starts[self.level] : 1 + rig.level_starts[self.level + 1]]
        scaled = error / [output.scale for output in rig.kind.outputs]
        columns[:] = bound * self.update(columns / bound, scaled, 1.0)
        return table

    def learn(
        self,
        run_trial: RunTrial,
        trials: int,
        start: Array | None = None,
        report: Callable[[int, Trial], None] = lambda number, trial: None,
    ) -> Outcome:
        """The first trial runs `start`, by default no feedforward. Ctrl-C halts, and keeps the best so far."""
        table, outcome = empty_table(self._rig, self._reference), Outcome()
        if start is not None:
            table[:, 1:] = np.transpose([np.interp(table[:, 0], start[:, 0], u) for u in start.T[1:]])
        interventions = None
        try:
            for number in range(1, trials + 1):
                trial = run_trial(table)
                if trial.problem:
                    outcome.halted = f"trial {number} was not completed: {trial.problem}"
                    break
                outcome.mae.append(trial.mae)
                report(number, trial)
                interventions = trial.interventions if interventions is None else interventions
                if trial.interventions > interventions:
                    outcome.halted = (
                        f"the supervisor intervened more often in trial {number} than in the first"
                    )
                    break
                outcome.progress.add(table, float(np.abs(trial.error).mean()))
                if outcome.progress.grew:
                    outcome.halted = f"the error grew in trial {number}"
                    break
                if number < trials:
                    table = self.improved(table, trial.error)
        except KeyboardInterrupt:
            outcome.halted = "interrupted"
        return outcome
