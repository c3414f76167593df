"""Evidence from a run's ticks, and how it compares with base-only control on the same trace."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from firmware_bridge.drives import Array
from hil.rigs.rig import Rig
from policies.store import WHOLE_TRACE, Evidence
from safety.core.codes import Cause, State

STRETCHES_MAX = 512
STRETCH_TICKS_MIN = 20
_WHOLE_STRETCH = 0.9
# Harm is error beyond the base run's by this share, until it adds up to this many seconds of the base's mean.
HARM_SLACK, HARM_S = 0.05, 10.0
# Over a whole trace, noise averages out.
HARM_OVER_TRACE = 0.02
# The stops that a residual can bring about.
_TRIPS = (
    Cause.CURRENT,
    Cause.TORQUE,
    Cause.SPEED,
    Cause.POSITION,
    Cause.I2T,
    Cause.FOLLOWING_ERROR,
    Cause.RIG_LIMIT,
)
_NOT_FINITE, _TOO_SLOW = 1.0, 2.0


class Comparison(NamedTuple):
    """Over the stretches that both runs passed. `error` and `loss` are the changes as shares of the base's."""

    coverage: float
    error: float
    loss: float
    interventions: float
    base_interventions: float


def change(value: float, base: float) -> float:
    return (value - base) / max(base, 1e-12)


def compare(evidence: Evidence, base: Evidence) -> Comparison:
    both = [pair for pair in zip(evidence.stretches, base.stretches, strict=True) if None not in pair]
    ours, theirs = np.array(both, float).reshape(-1, 2, 3).sum(axis=0).tolist()
    coverage = len(both) / len(base.stretches)
    return Comparison(coverage, change(ours[0], theirs[0]), change(ours[1], theirs[1]), ours[2], theirs[2])


class Tally:
    """Sums the ticks of one policy at one stage, in constant memory, and watches for harm as they come."""

    def __init__(
        self, rig: Rig, trace_s: float, about: Evidence, familiar: tuple[Array, Array], base: Evidence | None
    ) -> None:
        self.about, self.base, self._familiar = about, base, familiar
        self._count = int(np.clip(trace_s / rig.period_s / STRETCH_TICKS_MIN, 1, STRETCHES_MAX))
        self._stretch_s = trace_s / self._count
        self._sums = np.zeros((self._count, 4))  # passes, error, loss, interventions
        self._at, self._open = -1, np.zeros(4)  # the stretch under way: seconds, error, loss, interventions
        self._counts: Counter[str] = Counter()
        self._interventions: float | None = None
        self._was_running = False
        self._trip: str | None = None
        self._excess = 0.0
        self.harm: str | None = None
        errors = [stretch[0] for stretch in base.stretches if stretch] if base else []
        self._excess_max = np.mean(errors) * max(HARM_S / self._stretch_s, 2) if errors else np.inf

    def add(self, ticks: Any) -> None:
        """Consecutive tick records."""
        x, result = ticks["sensed"], ticks["result"]
        running = result["state"] == State.RUNNING
        before = result["interventions"][0] if self._interventions is None else self._interventions
        interventions = np.diff(result["interventions"], prepend=before)
        self._interventions = float(result["interventions"][-1])
        truth = np.where(np.isfinite(result["truth"]), result["truth"], x["output"])
        error = np.abs(x["reference"] - truth).mean(axis=1)
        values = np.column_stack(
            [x["dt"], error * x["dt"], np.nan_to_num(x["loss_w"]) * x["dt"], interventions]
        )
        where = x["trace_s"] / self._stretch_s + 1e-9
        stretch = np.where(running & (where < self._count), where, -1).astype(int)
        starts = np.flatnonzero(np.diff(stretch, prepend=-2))
        for at, sums in zip(stretch[starts].tolist(), np.add.reduceat(values, starts), strict=True):
            if at != self._at or self._open[0] > self._stretch_s * (1 - 1e-6):
                self._close_stretch()
            self._at, self._open = at, self._open + sums
        self._count_decisions(ticks[running & (ticks["answer"]["decided"] != 0)])

        was_running = np.append(self._was_running, running[:-1])
        self._was_running = bool(running[-1])
        for index in np.flatnonzero(was_running & ~running & np.isin(result["cause"], _TRIPS)):
            self._note_trip(Cause(int(result["cause"][index])), int(where[index]))

    def _count_decisions(self, decisions: Any) -> None:
        answer, (low, high) = decisions["answer"], self._familiar
        familiar = ((low <= answer["observation"]) & (answer["observation"] <= high)).all(axis=1)
        self._counts.update(
            decisions=len(decisions),
            not_finite=int((answer["actor_failed"] == _NOT_FINITE).sum()),
            too_slow=int((answer["actor_failed"] == _TOO_SLOW).sum()),
            unfamiliar=int((~familiar).sum()),
            missed=int((decisions["result"]["missed"] > 0).sum()),
        )

    def _note_trip(self, cause: Cause, stretch: int) -> None:
        self._trip = cause.name.lower().replace("_", " ")
        if self.base and not self.base.trip and self.base.stretches[min(stretch, self._count - 1)]:
            self.harm = f"it tripped on {self._trip} where the base run {self.base.run} did not"

    def _close_stretch(self) -> None:
        (seconds, *values), self._open = self._open.tolist(), np.zeros(4)
        if self._at < 0 or seconds < _WHOLE_STRETCH * self._stretch_s or not np.isfinite(values).all():
            return
        error, loss = (value * self._stretch_s / seconds for value in values[:2])
        self._sums[self._at] += 1, error, loss, values[2]
        if self.base and (theirs := self.base.stretches[self._at]):
            # Page's cumulative sum: good days earlier earn no credit against a bad minute now.
            self._excess = max(0.0, self._excess + error - (1 + HARM_SLACK) * theirs[0])
            if self._excess > self._excess_max and not self.harm:
                self.harm = f"its error stayed above that of the base run {self.base.run}"

    def finish(self) -> None:
        self._close_stretch()
        self.judge_whole_trace()

    def judge_whole_trace(self) -> None:
        if self.base and not self.harm:
            found = compare(self.evidence(), self.base)
            if found.coverage >= WHOLE_TRACE and found.error > HARM_OVER_TRACE:
                self.harm = f"its error was {found.error:.0%} above that of the base run {self.base.run}"

    def evidence(self) -> Evidence:
        stretches = [tuple(sums[1:] / sums[0]) if sums[0] else None for sums in self._sums]
        found = {"stretches": stretches, "counts": dict(self._counts), "trip": self._trip}
        return Evidence.model_validate(self.about.model_dump() | found)
