"""From the convergence check, through the trials, to the best feedforward."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from firmware_bridge.drives import Array
from hil.design.twin import believed
from hil.errors import BadInput, Refused
from hil.ilc.model import ClosedLoop, plants_to_check
from hil.ilc.trials import RunTrial, SimulatedTrials, Trial, empty_table, trial_ticks
from hil.reference import Reference
from hil.rigs.rig import Rig
from policies.ilc import Method, Progress, Update
from policies.policy import Policy

TICKS_MIN, TICKS_MAX = 50, 4_000_000
GAIN = 0.8
REHEARSALS, REHEARSED_TRIALS, BACK_OFF = 7, 8, 0.65

Report = Callable[[int, Trial], None]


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
    gain: float | None = None  # by default GAIN, or less if a rehearsal with a policy needs it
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
        loop, (model, *ends) = ClosedLoop(rig, reference, policy, self.level), plants_to_check(rig)
        along_trace = loop.responses(model)
        plants = [np.mean(along_trace, axis=0)]
        self.update = Update(plants[0], ticks, rig.period_s, law.method, law.gain or GAIN)
        self.update.cutoff_hz = law.cutoff_hz or self.update.cutoff_hz
        if policy is None:
            plants += along_trace + [np.mean(loop.responses(changes), axis=0) for changes in ends]
        self.convergence = self.update.check(plants, lower_cutoff=law.cutoff_hz is None)
        if not self.convergence.holds:
            raise _diverges(
                f"at {self.convergence.frequency_hz:.3g} Hz, each trial could multiply the error by "
                f"{self.convergence.factor:.3f}",
                policy,
            )
        if policy is not None:
            self._rehearse(policy, [model, *ends], law)
            self.convergence = self.update.check(plants)

    def _rehearse(self, policy: Policy, plants: list[dict[str, float]], law: Law) -> None:
        """A loop with a policy is linear only on average. So learn on each of these plants, and see.

        A residual that saturates leaves a far softer loop, for which the inverse is too strong at all
        frequencies. So the gain gives way as well as the cut-off.
        """
        trials = SimulatedTrials(believed(self._rig), self._reference, policy, None)
        for _ in range(1 if law.gain and law.cutoff_hz else REHEARSALS):
            halts = (self._run(Outcome(), partial(trials, changes=c), REHEARSED_TRIALS) for c in plants)
            if (halted := next(filter(None, halts), None)) is None:
                return
            self.update.gain = law.gain or BACK_OFF * self.update.gain
            self.update.cutoff_hz = law.cutoff_hz or BACK_OFF * self.update.cutoff_hz
        raise _diverges(f"in a rehearsal on the model and its [randomise] ranges, {halted}", policy)

    def improved(self, table: Array, error: Array) -> Array:
        rig, table = self._rig, table.copy()
        bound = rig.level_settings[self.level].feedforward_max
        columns = table[:, 1 + rig.level_starts[self.level] : 1 + rig.level_starts[self.level + 1]]
        scaled = error / [output.scale for output in rig.kind.outputs]
        columns[:] = bound * self.update(columns / bound, scaled, 1.0)
        return table

    def learn(
        self, run_trial: RunTrial, trials: int, start: Array | None = None, report: Report | None = None
    ) -> Outcome:
        """The first trial runs `start`, by default no feedforward. Ctrl-C halts, and keeps the best so far."""
        outcome = Outcome()
        try:
            outcome.halted = self._run(outcome, run_trial, trials, start, report)
        except KeyboardInterrupt:
            outcome.halted = "interrupted"
        return outcome

    def _run(
        self,
        outcome: Outcome,
        run_trial: RunTrial,
        trials: int,
        start: Array | None = None,
        report: Report | None = None,
    ) -> str | None:
        """Fills `outcome`, and returns why it halted, if it did."""
        table, interventions = empty_table(self._rig, self._reference), None
        if start is not None:
            table[:, 1:] = np.transpose([np.interp(table[:, 0], start[:, 0], u) for u in start.T[1:]])
        for number in range(1, trials + 1):
            trial = run_trial(table)
            if trial.problem:
                return f"trial {number} was not completed: {trial.problem}"
            outcome.mae.append(trial.mae)
            if report:
                report(number, trial)
            interventions = trial.interventions if interventions is None else interventions
            if trial.interventions > interventions:
                return f"the supervisor intervened more often in trial {number} than in the first"
            outcome.progress.add(table, float(np.abs(trial.error).mean()))
            if outcome.progress.grew:
                return f"the error grew in trial {number}"
            if number < trials:
                table = self.improved(table, trial.error)
        return None


def _diverges(how: str, policy: Policy | None) -> Refused:
    alone = " With --policy none, the base control may be easier to learn on." if policy else ""
    return Refused(
        f"Learning would not converge: {how}. No trial was run. Lower --gain or --cutoff-hz, or narrow the "
        f"[randomise] ranges with `hil identify`.{alone}"
    )
