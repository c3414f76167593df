"""One pass over a run, in constant memory, that gathers everything its report shows."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hil.errors import BadInput
from hil.recording.messages import Floats, Json
from hil.recording.run import Column, Run
from hil.report.accumulators import BINS, Durations, Envelopes

LISTED_EVENTS_MAX = 500
SENT_TORQUE = "command_torque"
DRIVE_FIELDS = (SENT_TORQUE, "torque", "current", "speed", "dc_voltage", "temperature")
_DRAWN = (
    "reference",
    "output",
    "base",
    "feedforward",
    "authority",
    "running",
    "latency_us",
    "lateness_us",
    *DRIVE_FIELDS,
)
_COMPUTED_FROM = (
    "truth",
    "applied",
    "beta",
    "answered",
    "overridden",
    "policy",
    "cause",
    "missed",
    "loss_w",
    "dt",
)


class Digest:
    """Errors are reference minus truth while running. On hardware the logged truth is the measurement."""

    def __init__(self, run: Run, watched: Iterable[Column] = ()) -> None:
        missing = [field for field in (*_DRAWN, *_COMPUTED_FROM) if not run.columns_of(field)]
        if missing and "path" in run.header:
            raise BadInput(
                f"{run.name} lacks the fields {', '.join(missing)}, which a report needs. "
                "Give the run itself, or export it without --columns."
            )
        self.run = run
        self.config: Json = run.header.get("config") or {}
        self.outputs, self.level_outputs = run.columns_of("reference"), run.columns_of("base")
        # Lock-step says nothing about timing.
        self.real_time = not run.header.get("fast")
        self.ticks = self.unrecorded_ticks = self.running_ticks = self.missed_ticks = self.stops = 0
        self.running_s = self.loss_j = self._active_ticks = 0.0
        self.first_running_s: float | None = None
        self._error_sum, self._square_sum = np.zeros((2, len(self.outputs)))
        self.latency, self.lateness = Durations(), Durations()
        self.peaks = dict.fromkeys(watched, float("nan"))
        self._last_tick: float | None = None
        self._latched = False
        # Read first, so that a run which has ended is known to be whole.
        self.summary, self.evidence = run.summary, run.evidence
        self.start_s, self.end_s = run.time_span_s
        self.envelopes = Envelopes(self.start_s, self.end_s)
        with np.errstate(invalid="ignore", over="ignore"):
            self._read_ticks()
        self._read_events()

    def _read_ticks(self) -> None:
        columns, spans = self.run.columns[:2], {}
        for field in (*_DRAWN, *_COMPUTED_FROM):
            if found := self.run.columns_of(field):
                spans[field] = slice(len(columns), len(columns) + len(found))
                columns += found
        first_watched = len(columns)
        for block in self.run.blocks([column.name for column in (*columns, *self.peaks)], threads=2):
            values = block.T
            self._count(values[0])
            self.envelopes.begin_block(values[1])
            self._add(values[1], {field: values[span] for field, span in spans.items()})
            for column, series in zip(self.peaks, values[first_watched:], strict=True):
                self.peaks[column] = float(np.fmax.reduce(np.abs(series), initial=self.peaks[column]))

    def _count(self, tick: Floats) -> None:
        self.ticks += len(tick)
        steps = np.diff(tick, prepend=tick[0] if self._last_tick is None else self._last_tick)
        self.unrecorded_ticks += int(np.sum(steps[steps > 1] - 1))
        self._last_tick = tick[-1]

    def _add(self, time_s: Floats, of: dict[str, Floats]) -> None:
        def scalar(field: str, default: float = 0.0) -> Floats:
            return of[field][0] if field in of else np.full(len(time_s), default)

        running = scalar("running", 1.0) != 0
        if self.first_running_s is None and running.any():
            self.first_running_s = float(time_s[running][0])
        self.running_ticks += int(running.sum())
        self.running_s += float(scalar("dt")[running].sum())
        self.loss_j += float((scalar("loss_w") * scalar("dt"))[running].sum())
        self.missed_ticks += int(scalar("missed").sum())
        latched = scalar("cause") != 0
        self.stops += int(np.sum(latched & ~np.append(self._latched, latched[:-1])))
        self._latched = latched[-1]
        if self.real_time:
            self.latency.add(scalar("latency_us", np.nan))
            self.lateness.add(scalar("lateness_us", np.nan))
        in_force = running & (scalar("overridden") == 0)
        self._active_ticks += int(np.sum(in_force & (scalar("policy") != 0) & (scalar("authority") > 0)))

        series = {field: of[field] for field in _DRAWN if field in of}
        if self.outputs:
            error = of["reference"] - of["truth"]
            self._error_sum += np.abs(error).sum(axis=1, where=running)
            self._square_sum += np.square(error).sum(axis=1, where=running)
            series |= {"reference": _only(of["reference"], running), "error": _only(error, running)}
        if self.level_outputs:
            # On other ticks the row repeats the loop's last answer.
            fresh = running & (scalar("answered", 1.0) != 0)
            series |= {
                "base": _only(of["base"], fresh),
                "feedforward": _only(of["feedforward"], fresh),
                "applied": _only(of["applied"], in_force),
                "residual": _only(
                    np.where(in_force, of["applied"] - of["base"] - of["feedforward"], 0.0), fresh
                ),
                "bound": _only(of["beta"] * scalar("authority") * self._bound_scale(of["base"]), fresh),
            }
        for name, values in series.items():
            self.envelopes.add(name, values)

    def _bound_scale(self, base: Floats) -> Floats:
        scale = np.abs(base)
        for index, level in enumerate(self.run.header.get("levels", ())):
            if not level["relative"]:
                scale[index] = level["span"]
        return scale

    def _read_events(self) -> None:
        self.interventions: list[Json] = []
        self.other_events: list[Json] = []
        self.other_event_count = 0
        self.stop_reason = ""
        self.causes: Counter[tuple[str, str]] = Counter()
        self.policies = [_policy_name(self.run.header.get("policy"))]
        marks: dict[int, float] = {}
        for event in self.run.iter_events():
            kind = event.get("kind")
            if kind == "intervention":
                reaction = str(event.get("reaction", "")).lower()
                self.causes[str(event.get("cause")), reaction] += 1
                # A flood of clippings must not push a stop off the list.
                if self.causes[str(event.get("cause")), reaction] <= LISTED_EVENTS_MAX // 5:
                    self.interventions.append(event)
                if reaction in ("brake", "torque_off"):
                    self.stop_reason = self.stop_reason or str(event.get("text") or event.get("cause"))
                if reaction != "note":
                    time_s = float(event.get("time_s") or 0)
                    marks[int(BINS * time_s / max(self.end_s, 1e-9))] = time_s
            elif kind != "end":
                self.other_event_count += 1
                if len(self.other_events) < LISTED_EVENTS_MAX:
                    self.other_events.append(event)
                if kind == "policy" and (name := _policy_name(event.get("policy"))) != self.policies[-1]:
                    self.policies.append(name)
        self.intervention_times_s = list(marks.values())
        counted = ((self.summary or {}).get("recording") or {}).get("unrecorded_ticks", 0)
        self.unrecorded_ticks = max(self.unrecorded_ticks, counted)

    @property
    def intervention_count(self) -> int:
        """Fallbacks and stops. Events that were only noted, such as a clipped command, are not counted."""
        return sum(count for (_, reaction), count in self.causes.items() if reaction != "note")

    @property
    def mae(self) -> Floats:
        """For each output; NaN if the rig never ran."""
        return self._error_sum / (self.running_ticks or np.nan)

    @property
    def rmse(self) -> Floats:
        return np.asarray(np.sqrt(self._square_sum / (self.running_ticks or np.nan)))

    @property
    def peak_error(self) -> Floats:
        return np.array([self.envelopes.peak("error", index) for index in range(len(self.outputs))])

    @property
    def residual_active_fraction(self) -> float:
        return self._active_ticks / (self.running_ticks or float("nan"))

    def metrics(self) -> Json:
        """`mae` is the mean over the outputs, as `hil run` and `hil evaluate` give it."""
        errors = {"mae": self.mae, "rmse": self.rmse, "peak_error": self.peak_error}
        return {
            "run": str(self.run.path),
            "evidence": self.evidence,
            "ended": self.summary is not None,
            "ticks": self.ticks,
            "running_s": self.running_s,
            "mae": float(self.mae.mean()) if self.outputs else None,
            "outputs": {
                column.label: {
                    "unit": column.unit,
                    **{key: float(values[index]) for key, values in errors.items()},
                }
                for index, column in enumerate(self.outputs)
            },
            "loss_kwh": self.loss_j / 3.6e6,
            "residual_active_fraction": self.residual_active_fraction,
            "interventions": self.intervention_count,
            "stops": self.stops,
            "missed": self.missed_ticks,
            "unrecorded_ticks": self.unrecorded_ticks,
            "latency_us": _percentiles(self.latency),
            "lateness_us": _percentiles(self.lateness),
        }


def _only(values: Floats, ticks: NDArray[np.bool_]) -> Floats:
    return values if ticks.all() else np.where(ticks, values, np.nan)


def _policy_name(policy: Any) -> str:
    return str((policy.get("id") if isinstance(policy, dict) else policy) or "base-only")


def _percentiles(durations: Durations) -> dict[str, float]:
    percents = {"p50": 50, "p99": 99, "p999": 99.9}
    return {**{key: durations.percentile_us(p) for key, p in percents.items()}, "max": durations.max_us}
