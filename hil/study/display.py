"""A study's summary as text and as a page."""

from itertools import zip_longest
from math import isnan

import numpy as np

from hil.evaluation.text import aligned, percent
from hil.report import Page, Plot, intervals
from hil.study.plan import Study, Variant
from hil.study.results import Results
from hil.study.summary import Estimate, Summary, VariantSummary, finished
from hil.training.excess import shares_above_base

LEGEND = (
    "Improvement is the reduction of the mean absolute error on the test trace, against the base cascade: the "
    "mean over seeds ± its 95 % confidence interval. Worst epoch is the most by which the error exceeded the "
    "base's while exploring, leaving out epochs at rest. A failed seed counts as no improvement."
)


def _with_interval(estimate: Estimate) -> str:
    if isnan(estimate.high):
        return percent(estimate.mean)
    return f"{100 * estimate.mean:.1f} ± {percent(estimate.high - estimate.mean)}"


def _table(summary: Summary) -> list[list[str]]:
    hours = sorted({hours for variant in summary.variants for hours in variant.checkpoints})

    def cells(variant: VariantSummary) -> dict[str, str]:
        early = {f"after {h:g} h": _with_interval(variant.checkpoints.get(h, Estimate())) for h in hours}
        return {
            "variant": variant.name,
            "seeds": f"{variant.seeds}/{variant.seeds_planned}",
            "improvement": _with_interval(variant.improvement),
            "published": percent(variant.published),
            **early,
            "worst epoch": _with_interval(variant.worst_epoch_excess),
            "extra loss": percent(variant.extra_loss.mean),
            "plant h": "-" if isnan(variant.plant_hours) else f"{variant.plant_hours:.3g}",
            "CPU s": "-" if isnan(variant.cpu_s) else f"{variant.cpu_s:.0f}",
        }

    rows = [cells(variant) for variant in summary.variants]
    shown = [title for title in rows[0] if any(row[title] != "-" for row in rows)]
    return [shown, *([row[title] for title in shown] for row in rows)]


def _remarks(summary: Summary) -> list[str]:
    remarks = [f"Simulated. Trained on {summary.train_trace}, scored on {summary.test_trace}."]
    if summary.best_constant is not None:
        remarks.append(
            f"The best constant residual, with no variant's changes, gives {percent(summary.best_constant)}."
        )
    for variant in summary.variants:
        remarks += [f"{variant.name} failed, {failure}" for failure in variant.failures]
        if variant.interventions:
            remarks.append(
                f"{variant.name}: the supervisor intervened {variant.interventions} times in the tests."
            )
    return remarks + (
        [] if summary.complete else ["Not all seeds have run. The same command resumes the study."]
    )


def as_text(summary: Summary) -> str:
    return "\n".join([*aligned(_table(summary)), "", *_remarks(summary)])


def _intervals(title: str, rows: dict[str, Estimate], mark: float | None) -> Plot:
    known = {name: e if not isnan(e.high) else Estimate(e.mean, e.mean, e.mean) for name, e in rows.items()}
    scaled = [
        (name, 100 * e.mean, 100 * e.low, 100 * e.high) for name, e in known.items() if not isnan(e.mean)
    ]
    return intervals(title, scaled, "%", None if mark is None else 100 * mark)


def _learning_curve(variant: Variant, results: Results) -> Plot | None:
    runs = (shares_above_base(result.epochs) for result in finished(variant, results).values())
    epochs = [Estimate.of(shares) for shares in zip_longest(*runs)]
    if not epochs:
        return None
    hours = (1 + np.arange(len(epochs))) * variant.jobs[0].epoch_s / 3600
    mean, low, high = 100 * np.array([(epoch.mean, epoch.low, epoch.high) for epoch in epochs]).T
    plot = Plot(variant.name, "plant hours", "error above base, %")
    return plot.band(hours, low, high).line(hours, mean).hline(0, "base")


def as_page(study: Study, summary: Summary, results: Results) -> Page:
    header, *rows = _table(summary)
    page = Page(f"Study: {summary.study}").evidence("simulated").table(header, rows).note(LEGEND)
    for remark in _remarks(summary):
        page.text(remark)
    improvement = {variant.name: variant.improvement for variant in summary.variants}
    page.plot(_intervals("Improvement; the line is the best constant", improvement, summary.best_constant))
    worst = {variant.name: variant.worst_epoch_excess for variant in summary.variants}
    page.plot(_intervals("Worst epoch while exploring", worst, 0.0))
    curves = [curve for variant in study.variants if (curve := _learning_curve(variant, results))]
    if curves:
        page.heading("While exploring")
    for first in range(0, len(curves), 2):
        page.plot(*curves[first : first + 2])
    return page
