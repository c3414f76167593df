"""A comparison as text and as an HTML page."""

from math import isinf, isnan
from typing import TYPE_CHECKING

import numpy as np

from hil.evaluation.comparison import NAMES, Comparison
from hil.evaluation.text import aligned, percent
from hil.evaluation.verdict import verdict
from hil.tables import flatten

if TYPE_CHECKING:
    from hil.report import Page

Table = list[list[str]]


def _number(value: float) -> str:
    return "stopped" if isinf(value) else "-" if isnan(value) else f"{value:.4g}"


def _title(comparison: Comparison) -> tuple[str, str]:
    rig, reference = comparison.rig, comparison.reference
    bounds = [
        f"{beta:g} {'relative' if relative else 'absolute'}"
        for beta, relative in zip(rig.bounds.beta, rig.bounds.relative, strict=True)
    ]
    beta = bounds[0] if len(set(bounds)) == 1 else ", ".join(bounds)
    return (
        f"{rig.config.name} on {reference.name} ({reference.duration_s:g} s), "
        f"policy {comparison.policy.id if comparison.policy else 'none'}",
        f"Simulated, {rig.config.plant.fidelity} plant; β {beta}; hold {rig.config.residual.hold_s:g} s",
    )


def _tables(comparison: Comparison) -> list[Table]:
    """Each has a header row, and a column per controller."""
    unit = ", ".join(dict.fromkeys(output.unit for output in comparison.rig.kind.outputs))
    base, names = comparison.results["base"], [NAMES[key] for key in comparison.results]
    own, random = [], []
    for result in comparison.results.values():
        score, spread = result.score, result.spread(base)
        own.append(
            {
                f"Mean absolute error, {unit}": _number(score.mae),
                "Improvement": percent(score.improvement(base.score)),
                f"RMS error, {unit}": _number(score.rmse),
                f"Peak error, {unit}": _number(score.peak_error),
                f"Overshoot, {unit}": _number(score.overshoot),
                "Mean settling time, s": _number(score.settling_s),
                "Rests settled": f"{score.rests - score.unsettled} of {score.rests}",
                "Losses, kWh": _number(score.loss_kwh),
                "Interventions": str(score.interventions),
                "Stopped by": score.stop or "-",
            }
        )
        random.append(
            {
                f"Worst mean error, {unit}": _number(spread["worst_mae"]),
                "Mean improvement": percent(spread["mean_improvement"]),
                "Worst improvement": percent(spread["worst_improvement"]),
                "Worse than base": str(spread["worse_than_base"]),
                "Successful cycles": percent(spread["successful_share"]),
            }
        )
    parts = {"The rig file's plant": own}
    if comparison.plants:
        parts[f"{comparison.plants} random plants"] = random
    return [
        [[heading, *names], *([label, *(column[label] for column in columns)] for label in columns[0])]
        for heading, columns in parts.items()
    ]


def _notes(comparison: Comparison) -> list[str]:
    notes = []
    if comparison.constant is not None:
        pairs = zip(comparison.rig.level_outputs, comparison.constant, strict=True)
        notes.append("Best constant: " + ", ".join(f"{output.name} {value:+g}" for output, value in pairs))
    if comparison.tuned_gains is not None:
        gains = flatten(comparison.tuned_gains)
        notes.append("Tuned gains: " + ", ".join(f"{key} {np.round(value, 4)}" for key, value in gains))
    return notes + comparison.notes


def as_text(comparison: Comparison) -> str:
    tables = _tables(comparison)
    gap = [""] * len(tables[0][0])
    lines = map(str.rstrip, aligned([row for rows in tables for row in (gap, *rows)]))
    return "\n".join([*_title(comparison), *lines, "", *_notes(comparison), *verdict(comparison)])


def as_page(comparison: Comparison) -> "Page":
    from hil.report import Page, Plot

    page, rig = Page(*_title(comparison)).evidence("simulated"), comparison.rig
    for line in verdict(comparison):
        page.text(line)
    for header, *rows in _tables(comparison):
        page.table(header, rows)
    for note in _notes(comparison):
        page.note(note)
    for index, output in enumerate(rig.kind.outputs):
        trace = Plot(f"Reference {output.name}", "time, s", output.unit)
        trace.line(comparison.reference.time_s, comparison.reference.values[:, index], "reference")
        errors = Plot(f"Error in {output.name}", "time, s", output.unit)
        for key, result in comparison.results.items():
            assert result.score.course
            error = (result.score.course.reference - result.score.course.truth)[:, index]
            errors.line(np.arange(len(error)) * rig.period_s, error, NAMES[key])
        page.plot(trace).plot(errors)
    return page
