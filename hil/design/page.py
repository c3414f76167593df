"""The report of `hil analyze`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from firmware_bridge.drives import Array
from hil.design.analysis import Analysis, CaseResult
from hil.design.cases import MODEL
from hil.design.findings import Findings, case_name, error_table, margin_table, verdicts
from hil.design.loop import largest_gain
from hil.design.transfer import following_gain
from hil.report import Cell, Page, Plot

FREQUENCY = "frequency, rad/s"
# Magnitudes are drawn down to this share of their peak.
DEPTH = 1e-4


def _drawn(magnitude: Array) -> Array:
    return np.where(magnitude > DEPTH * magnitude.max(), magnitude, np.nan)


def _shown(analysis: Analysis) -> list[CaseResult]:
    """The model at each point, with the longest delay."""
    return list({r.case.point: r for r in analysis.results if r.case.plant == MODEL}.values())


def _family(analysis: Analysis, title: str, magnitude: Callable[[CaseResult], Array]) -> Plot:
    plot = Plot(title, FREQUENCY, "largest singular value", log_x=True, log_y=True, height=290)
    every = np.array([magnitude(result) for result in analysis.results])
    floor = DEPTH * every.max()
    plot.band(
        analysis.omega,
        np.maximum(every.min(axis=0), floor),
        _drawn(every.max(axis=0)),
        "all cases",
        "#9aa5b4",
    )
    for result in _shown(analysis):
        plot.line(analysis.omega, _drawn(magnitude(result)), case_name(analysis, result.case))
    return plot


def _of_level(level: int, name: str, result: CaseResult) -> Array:
    return largest_gain(getattr(result.transfers[level], name))


def _beta_plot(analysis: Analysis, found: Findings) -> Plot:
    top = min(1.0, 1.3 * max(found["beta_max"], analysis.beta.max(), 0.1))
    betas = np.linspace(0.0, top, 40)
    shares = np.array([np.max(analysis.linear_bound(beta) / analysis.error_max) for beta in betas])
    plot = Plot(
        "Peak error against β", "β", "share of the tolerable error", y_range=(0.0, max(1.5, 1.2 * shares[0]))
    )
    plot.line(betas, np.where(shares < max(1.5, 1.2 * shares[0]), shares, np.nan), "base and feedback levels")
    tried = sorted({0.0, found["beta_max"] / 2, found["beta_max"]})
    for part, label in (("bound", "whole bound"), ("simulated", "worst simulated")):
        plot.points(
            tried, [np.max(getattr(analysis.errors(b), part) / analysis.error_max) for b in tried], label
        )
    return plot.hline(1.0, "tolerable").vline(found["beta_max"], "largest β", "#5b6676")


def _bounds_plots(analysis: Analysis) -> tuple[Plot, Plot]:
    bounds, omega = [analysis.frequency_bounds(result) for result in analysis.results], analysis.omega
    residual = Plot(
        "Error under sinusoidal residuals", FREQUENCY, "share of the outputs' scale", log_x=True, log_y=True
    )
    for name, label in (("worst_case", "eq. 13"), ("by_level", "eq. 11"), ("exact", "exact")):
        highest = np.max([getattr(each, name) for each in bounds], axis=0)
        residual.line(omega, _drawn(highest), label, dashed=name == "exact")
    outer = [result.transfers[analysis.levels[0]].t for result in analysis.results]
    reference = Plot("Answer to the reference", FREQUENCY, "largest singular value", log_x=True, log_y=True)
    reference.line(omega, _drawn(np.max([largest_gain(t) for t in outer], axis=0)), "output, T (eq. 10)")
    reference.line(omega, _drawn(np.max([following_gain(t) for t in outer], axis=0)), "error, G (eq. 11)")
    return residual, reference


def analysis_page(analysis: Analysis, found: Findings) -> Page:
    rig, (lead, *more) = analysis.rig, verdicts(found)
    names = [level.name for level in rig.kind.levels]
    page = Page(
        f"Analysis of {rig.config.name}", f"{found['cases']} cases, linearised at {rig.config.rate_hz:g} Hz"
    )
    page.evidence("simulated").banner(
        lead, " ".join(more), "bad" if analysis.unstable else "warn" if more else "good"
    )
    if not analysis.unstable:
        page.heading("Margins").table(*margin_table(found))
        page.note("The least of all cases, with one loop broken at a time and the others closed.")
        page.heading("What a residual can do").table(*error_table(found)).plot(_beta_plot(analysis, found))
        page.note(
            f"Peak errors on {found['trace']}, without the supervisor. The feedback levels' part holds for any "
            "residual within its bound, as far as the rig is linear. The other levels' part is simulated."
        )
        page.heading("S and T of each feedback level")
        page.note(
            "Eq. 8 and 9 of Staessens et al. (2023), with the levels above held still. S leads from a disturbance "
            "at the level's plant to its variable, and T from its reference. Signals are shares of their scales."
        )
        for level in analysis.levels:
            titles = {name: f"{name.upper()}, {names[level]} level" for name in "st"}
            page.plot(
                *(_family(analysis, title, partial(_of_level, level, n)) for n, title in titles.items())
            )
        peaks = found["peaks"]
        page.heading("Bounds by frequency").plot(*_bounds_plots(analysis))
        page.cards(
            {
                "α, largest T": peaks["alpha"],
                "largest S (the paper's β)": peaks["s"],
                "γ, largest G": peaks["gamma"],
            }
        )
        page.note(
            "Eq. 10 to 13 at the configured β, the highest of all cases. The residuals' term is the same for the "
            "output (eq. 10, 12) as for the error (eq. 11, 13)."
        )
    header = [
        "plant",
        "point",
        "delay, ticks",
        "stable",
        *(f"peak sensitivity, {names[n]}" for n in analysis.levels),
    ]
    rows = [
        [
            r.case.plant,
            case_name(analysis, r.case),
            r.case.delay_ticks,
            Cell(r.loop.stable, "good" if r.loop.stable else "bad"),
        ]
        + [r.peak_sensitivity[level] if r.loop.stable else None for level in analysis.levels]
        for r in analysis.results
    ]
    plants = {result.case.plant: result.case.changes for result in analysis.results if result.case.changes}
    page.heading("Cases").table(header, rows, "" if analysis.unstable else "Every case")
    for name, changes in plants.items():
        page.details(f"The {name} plant", "\n".join(f"{key} = {value:g}" for key, value in changes.items()))
    return page
