"""The report on one run, or on several side by side."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hil import __version__
from hil.recording.messages import Json
from hil.report import run_plots
from hil.report.digest import LISTED_EVENTS_MAX, Digest
from hil.report.page import Cell, Page, formatted
from hil.report.verdict import Verdict
from hil.tables import flatten

# A measured field, the key of its limit, and its name in the table.
_LIMITED = (
    ("torque", "torque_nm", "Torque"),
    ("current", "current_a", "Current"),
    ("speed", "speed_rad_s", "Speed"),
    ("dc_voltage", "dc_voltage_v", "DC voltage"),
    ("temperature", "temperature_c", "Temperature"),
)


def run_page(verdicts: Sequence[Verdict], title: str | None = None) -> Page:
    digests = [verdict.digest for verdict in verdicts]
    if len(verdicts) == 1:
        page = Page(title or f"Run {digests[0].run.name}", _subtitle(digests[0]))
        _banners(page, verdicts[0], "")
        page.evidence(digests[0].evidence).cards(_headline(digests[0]))
        _sections(page, verdicts[0], "")
    else:
        page = Page(title or f"{len(verdicts)} runs compared", ", ".join(d.run.name for d in digests))
        names = [f"Run {number}" for number in range(1, len(verdicts) + 1)]
        for verdict, name in zip(verdicts, names, strict=True):
            _banners(page, verdict, f"{name}: ")
        for kind in dict.fromkeys(digest.evidence for digest in digests):
            page.evidence(
                kind, ", ".join(n for n, d in zip(names, digests, strict=True) if d.evidence == kind)
            )
        _comparison(page, digests, names)
        for verdict, name in zip(verdicts, names, strict=True):
            _sections(page, verdict, f"{name}: ")
    return page.note(f"Written by hil {__version__}. Each plotted pixel spans the extremes of its ticks.")


def _subtitle(digest: Digest) -> str:
    facts = _facts(digest)
    return " · ".join(
        f"{key} {formatted(facts[key])}" for key in ("Rig", "Trace", "Target", "Policy", "Started")
    )


def _facts(digest: Digest) -> Json:
    header = digest.run.header
    trace = header.get("trace")
    return {
        "Run": digest.run.name,
        "Rig": digest.config.get("name"),
        "Trace": trace.get("name") if isinstance(trace, dict) else trace,
        "Target": header.get("target"),
        "Evidence": digest.evidence,
        "Policy": _policies(digest),
        "Started": re.sub(r"T([\d:]+)[.\d]*", r" \1 ", str(header.get("started", ""))).replace(
            "+00:00", "UTC"
        ),
        "Seed": str(header.get("seed")),
        "Recorded by hil": header.get("version"),
    }


def _policies(digest: Digest) -> str:
    names = digest.policies
    return " → ".join(names if len(names) <= 3 else [names[0], f"{len(names) - 2} more", names[-1]])


def _banners(page: Page, verdict: Verdict, prefix: str) -> None:
    digest = verdict.digest
    if verdict.passed:
        page.banner(f"{prefix}Passed.", f"All {len(verdict.checks)} checks are met.", "good")
    elif verdict.checks:
        page.banner(f"{prefix}Failed.", "; ".join(verdict.failures), "bad")
    if digest.stops:
        page.banner(f"{prefix}Stopped and latched.", digest.stop_reason, "bad")
    if digest.summary is None:
        page.banner(f"{prefix}The log has no end.", "The run is still going, or was killed.", "warn")
    if digest.unrecorded_ticks:
        page.banner(
            f"{prefix}{digest.unrecorded_ticks:,} ticks were not recorded.",
            "No figure includes them.",
            "warn",
        )
    if damage := digest.run.damage:
        page.banner(f"{prefix}The log is damaged.", " ".join(damage[:5]), "bad")


def _count(value: int) -> Cell:
    return Cell(value, "warn" if value else "plain")


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value


def _headline(digest: Digest) -> Json:
    errors = {
        f"Mean error, {column.label} ({column.unit})": _known(float(mae))
        for column, mae in zip(digest.outputs, digest.mae, strict=True)
    }
    return {
        **errors,
        "Running (s)": digest.running_s,
        "Residual active (%)": _known(100 * digest.residual_active_fraction),
        "Interventions": _count(digest.intervention_count),
        "Missed ticks": _count(digest.missed_ticks),
    }


def _figures(digest: Digest) -> Json:
    figures: Json = {}
    for index, column in enumerate(digest.outputs):
        for name, values in (("Mean", digest.mae), ("RMS", digest.rmse), ("Peak", digest.peak_error)):
            figures[f"{name} error, {column.label} ({column.unit})"] = _known(float(values[index]))
    return figures | {
        "Losses, estimated from feedback (kWh)": _known(digest.loss_j / 3.6e6),
        **_headline(digest),
        "Stops": _count(digest.stops),
        "Ticks recorded": digest.ticks,
        "Ticks not recorded": _count(digest.unrecorded_ticks),
        "Latency p99 (µs)": _known(digest.latency.percentile_us(99)),
        "Lateness p99 (µs)": _known(digest.lateness.percentile_us(99)),
    }


def _side_by_side(tables: Sequence[Mapping[str, Any]]) -> Iterator[list[Any]]:
    for key in dict.fromkeys(key for table in tables for key in table):
        yield [key, *(table.get(key) for table in tables)]


def _settings(digest: Digest) -> dict[str, str]:
    return {key: json.dumps(value, ensure_ascii=False) for key, value in flatten(digest.config)}


def _change(first: object, other: object) -> float | None:
    if isinstance(first, float) and isinstance(other, float) and first > 0:
        return round(100 * (other / first - 1), 1)
    return None


def _comparison(page: Page, digests: Sequence[Digest], names: Sequence[str]) -> None:
    facts = [_facts(digest) for digest in digests]
    if len({(str(f["Trace"]), round(d.running_s)) for f, d in zip(facts, digests, strict=True)}) > 1:
        page.banner("The runs differ in trace or length.", "Their errors do not compare directly.", "warn")
    titles = [f"{name} ({_policies(d)})" for name, d in zip(names, digests, strict=True)]
    page.heading("Side by side")
    for plot in run_plots.compared_errors(digests, titles):
        page.plot(plot)
    figures = _side_by_side([_figures(digest) for digest in digests])
    page.table(
        ["", *titles, *(f"{name} against 1 (%)" for name in names[1:])],
        ([*row, *(_change(row[1], value) for value in row[2:])] for row in figures),
    )
    page.table(["", *names], _side_by_side(facts))
    differing = [row for row in _side_by_side([_settings(d) for d in digests]) if len(set(row[1:])) > 1]
    page.heading("Settings that differ")
    if differing:
        page.table(["Key", *names], differing)
    else:
        page.text("None.")


def _sections(page: Page, verdict: Verdict, prefix: str) -> None:
    digest = verdict.digest
    if verdict.checks:
        page.heading(f"{prefix}Criteria").table(
            ["Criterion", "Of", "Measured", "Limit", "Result"],
            (
                [
                    c.criterion,
                    c.subject,
                    _known(c.value),
                    c.limit,
                    Cell("pass", "good") if c.passed else Cell("FAIL", "bad"),
                ]
                for c in verdict.checks
            ),
        )
    page.heading(f"{prefix}Tracking")
    for plot in run_plots.tracking(digest):
        page.plot(plot)
    page.note(
        "Grey: not running. Errors count while running, against the simulator's truth where there is one."
    )
    _interventions(page.heading(f"{prefix}Interventions"), digest)
    page.heading(f"{prefix}Base and residual").plot(run_plots.authority(digest))
    for index, column in enumerate(digest.level_outputs):
        page.plot(*run_plots.level(digest, index, column))
    _drives(page.heading(f"{prefix}Drives"), digest)
    _timing(page.heading(f"{prefix}Timing"), digest)
    _record(page.heading(f"{prefix}Record"), digest)


def _interventions(page: Page, digest: Digest) -> None:
    if not digest.causes:
        page.text("None.")
        return
    total, keys = digest.causes.total(), ("signal", "value", "limit", "reaction")
    rows = [
        [_when(event), event.get("tick"), _cause(event), *map(event.get, keys)]
        for event in digest.interventions
    ]
    if total > 12:
        page.table(["Cause", "Reaction", "Times"], ([*key, n] for key, n in digest.causes.most_common()))
    folded = "Each one" if len(rows) == total else f"The first of each cause ({len(rows)} of {total:,})"
    page.table(
        ["Time (s)", "Tick", "Cause", *(key.capitalize() for key in keys)], rows, folded if total > 12 else ""
    )


def _drives(page: Page, digest: Digest) -> None:
    rows = []
    for index, drive in enumerate(column.label for column in digest.run.columns_of("torque")):
        limits = digest.config.get("limits", {}).get("drives", {}).get(drive, {})
        page.plot(*run_plots.drive(digest, index, drive, limits))
        for field, key, name in _LIMITED:
            low, high = digest.envelopes.extremes(field, index)
            if key not in limits or math.isnan(low):
                continue
            floor, ceiling = limits[key] if isinstance(limits[key], list) else (-limits[key], limits[key])
            margin = min(low - floor, ceiling - high)
            allowed = f"±{ceiling:g}" if floor == -ceiling else f"{floor:g} to {ceiling:g}"
            title = f"{name} ({digest.run.columns_of(field)[index].unit})"
            rows.append([drive, title, low, high, allowed, Cell(margin, "bad" if margin < 0 else "plain")])
    page.table(["Drive", "Measured", "Lowest", "Highest", "Limit", "Margin"], rows)


def _timing(page: Page, digest: Digest) -> None:
    if not digest.real_time:
        page.text(
            "This run went in lock-step on simulated time, so it says nothing about real-time behaviour."
        )
        return
    metrics = digest.metrics()
    rows = {
        "Latency: feedback read to command written": "latency_us",
        "Lateness: deadline to start": "lateness_us",
    }
    page.plot(*run_plots.timing(digest))
    page.table(
        ["µs", "p50", "p99", "p99.9", "Max"], ([name, *metrics[key].values()] for name, key in rows.items())
    )


def _record(page: Page, digest: Digest) -> None:
    events = [
        [_when(event), event.get("kind"), _described(event, skip=("kind", "tick", "time_s"))]
        for event in digest.other_events
    ]
    if digest.other_event_count > LISTED_EVENTS_MAX:
        page.note(
            f"The first {LISTED_EVENTS_MAX} of {digest.other_event_count:,} events; `hil export` gives all."
        )
    if events:
        page.table(
            ["Time (s)", "Event", "Details"], events, f"{len(events)} events" if len(events) > 12 else ""
        )
    page.table([], _figures(digest).items(), "All figures")
    about = {
        key: value for key, value in digest.run.header.items() if key not in ("columns", "config", "levels")
    }
    page.table([], ([key, str(value)] for key, value in flatten(about)), "Versions, policy and trace")
    page.table([], _settings(digest).items(), "Configuration")


def _cause(event: Json) -> str:
    """The words, without the figures that the table has columns for."""
    text = str(event.get("text") or event.get("cause"))
    return text.partition(f": {event.get('signal')} = ")[0]


def _when(event: Json) -> str:
    return f"{float(event.get('time_s') or 0):.3f}"


def _described(event: Json, skip: Sequence[str]) -> str:
    return "; ".join(f"{key}: {value}" for key, value in flatten(event) if key not in skip and value != "")
