"""Judges a run by pass/fail criteria. What the log cannot show does not pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hil.config import load_config
from hil.errors import BadInput
from hil.recording.run import Run
from hil.recording.settings import Criteria
from hil.report.digest import Digest
from hil.tables import Origin, merge, nest, parse_setting, validate


class Check(NamedTuple):
    criterion: str
    subject: str
    value: float
    limit: float
    passed: bool


@dataclass(frozen=True)
class Verdict:
    digest: Digest
    checks: list[Check]

    @property
    def passed(self) -> bool | None:
        """None without criteria."""
        return all(check.passed for check in self.checks) if self.checks else None

    @property
    def failures(self) -> list[str]:
        return [
            f"{check.criterion}{f' ({check.subject})' if check.subject else ''}: "
            + (
                f"{check.value:.6g}, limit {check.limit:.6g}"
                if check.value == check.value
                else "not measured"
            )
            for check in self.checks
            if not check.passed
        ]


def criteria_for(run: Run, rig: str | None = None, settings: Sequence[str] = ()) -> Criteria:
    """Those recorded with the run, or else those of `rig`, with `criteria.KEY=VALUE` settings on top."""
    if rig is None:
        criteria = (run.header.get("config") or {}).get("criteria") or {}
    else:
        criteria = load_config(rig)[0].criteria.model_dump()
    changes = dict(map(parse_setting, settings))
    for key in changes:
        if not key.startswith("criteria."):
            raise BadInput(
                f"--set {key}: only keys of [criteria] apply to a report, such as criteria.mae_max."
            )
    known = {f"criteria.{key}": str(run.path) for key in Criteria.model_fields}
    origin = Origin(run.path, known | dict.fromkeys(changes, "--set"))
    return validate(Criteria, merge({"criteria": criteria}, nest(changes))["criteria"], origin, "criteria.")


def judge(run: Run, criteria: Criteria) -> Verdict:
    digest = Digest(run, run.select(list(criteria.peak_max)))
    checks = list(_checks(digest, criteria))
    if checks:
        # A run that trips at once has a fine error, and a peak may have fallen into what is missing.
        if criteria.stops_max is None:
            checks.append(_check("stops_max", "", digest.stops, 0))
        if criteria.unrecorded_ticks_max is None:
            checks.append(_check("unrecorded_ticks_max", "", digest.unrecorded_ticks, 0))
        whole = digest.summary is not None and not run.damage
        checks.append(Check("log_complete", "", whole, True, whole))
    return Verdict(digest, checks)


def _checks(digest: Digest, criteria: Criteria) -> Iterator[Check]:
    labels = [column.label for column in digest.outputs]

    def per_output(values: list[float]) -> list[tuple[str, float]]:
        return list(zip(labels, values, strict=True)) or [("", float("nan"))]

    measured: dict[str, list[tuple[str, float]]] = {
        "mae_max": per_output(digest.mae.tolist()),
        "rmse_max": per_output(digest.rmse.tolist()),
        "peak_error_max": per_output(digest.peak_error.tolist()),
        "running_min_s": [("", round(digest.running_s, 6))],
        "residual_active_min_fraction": [("", digest.residual_active_fraction)],
        "interventions_max": [("", digest.intervention_count)],
        "stops_max": [("", digest.stops)],
        "missed_ticks_max": [("", digest.missed_ticks if digest.real_time else float("nan"))],
        "unrecorded_ticks_max": [("", digest.unrecorded_ticks)],
        "latency_p99_max_us": [("", digest.latency.percentile_us(99))],
        "lateness_p99_max_us": [("", digest.lateness.percentile_us(99))],
    }
    for criterion, limit in criteria.model_dump(exclude={"peak_max"}, exclude_none=True).items():
        for subject, value in measured[criterion]:
            yield _check(criterion, subject, value, limit)
    for name, limit in criteria.peak_max.items():
        for column in digest.run.select([name]):
            yield _check("peak_max", column.name, digest.peaks[column], limit)


def _check(criterion: str, subject: str, value: float, limit: float) -> Check:
    return Check(criterion, subject, value, limit, value >= limit if "_min" in criterion else value <= limit)
