"""An analysis as plain data, and as the sentences and tables that terminal and page share."""

from dataclasses import asdict
from typing import Any

from hil.design.analysis import Analysis
from hil.design.cases import Case
from hil.design.text import table
from hil.design.worst_case import Errors

Findings = dict[str, Any]
Table = tuple[tuple[str, ...], list[tuple[object, ...]]]
ERROR_PARTS = ("base", "feedback_levels", "other_levels", "bound", "simulated")


def case_name(analysis: Analysis, case: Case) -> str:
    outputs = zip(analysis.rig.kind.outputs, case.point.outputs, strict=True)
    return ", ".join(f"{value:.3g} {output.unit}" for output, value in outputs)


def _errors(analysis: Analysis, errors: Errors) -> Findings:
    keys = [output.key for output in analysis.rig.kind.outputs]
    return {
        key: {part: float(getattr(errors, part)[n]) for part in ERROR_PARTS} for n, key in enumerate(keys)
    }


def findings(analysis: Analysis) -> Findings:
    rig, names = analysis.rig, [level.name for level in analysis.rig.kind.levels]
    recommended = analysis.recommend()
    found: Findings = {
        "stable": not analysis.unstable,
        "unstable": [
            f"the {case.plant} plant at {case_name(analysis, case)} with {case.delay_ticks} tick(s) of delay"
            for case in analysis.unstable
        ],
        "cases": len(analysis.results),
        "trace": analysis.trace.name,
        "error_max": dict(zip((s.key for s in rig.kind.outputs), analysis.error_max.tolist(), strict=True)),
        "gain_margin_min": analysis.gain_margin,
        "beta_max": recommended.beta,
        "limited_by": recommended.limited_by,
    }
    if analysis.unstable:
        return found
    bounds = [analysis.frequency_bounds(result) for result in analysis.results]
    within = analysis.keeps_error(analysis.beta) and analysis.keeps_gain_margin(analysis.beta)
    return found | {
        "margins": {
            names[level]: asdict(analysis.least_margins(level))
            | {"peak_sensitivity": analysis.peak_sensitivity(level)}
            for level in analysis.levels
        },
        "peaks": {
            name: max(float(getattr(b, name).max()) for b in bounds) for name in ("alpha", "s", "gamma")
        },
        "configured": {
            "beta": dict(zip(names, rig.bounds.beta, strict=True)),
            "within": within,
            "errors": _errors(analysis, analysis.errors(analysis.beta)),
        },
        "recommended": {"errors": _errors(analysis, analysis.errors(recommended.beta))},
    }


def margin_table(found: Findings) -> Table:
    header = (
        "level",
        "gain margin",
        "phase margin, °",
        "delay margin, s",
        "crossover, rad/s",
        "peak sensitivity",
    )
    return header, [
        (name, *(float(f"{v:.3g}") for v in each.values())) for name, each in found["margins"].items()
    ]


def error_table(found: Findings) -> Table:
    betas = dict.fromkeys(f"{beta:g}" for beta in found["configured"]["beta"].values())
    labels = {
        "configured": f"{'/'.join(betas)} (configured)",
        "recommended": f"{found['beta_max']:g} (largest)",
    }
    header = ("β", "output", "base", "+ feedback levels", "+ other levels", "= bound", "worst simulated")
    return header, [
        (label, output, *(float(f"{parts[part]:.3g}") for part in ERROR_PARTS))
        for key, label in labels.items()
        for output, parts in found[key]["errors"].items()
    ]


def verdicts(found: Findings) -> list[str]:
    if not found["stable"]:
        return [
            f"Unstable in {len(found['unstable'])} of {found['cases']} cases, such as {found['unstable'][0]}."
        ]
    errors = ", ".join(f"{size:g} in {key}" for key, size in found["error_max"].items())
    asked = f"a peak error of {errors} and a gain margin of {found['gain_margin_min']:g}"
    if found["beta_max"]:
        limit = "" if found["limited_by"] == "nothing" else f" The {found['limited_by']} sets the limit."
        lines = [f"The largest β for {asked} is {found['beta_max']:g}.{limit}"]
    else:
        lines = [
            f"The base leaves no room for a residual within {asked}. The {found['limited_by']} sets the limit."
        ]
    if not found["configured"]["within"]:
        lines.append("The configured β is beyond that: a bad policy would rely on the supervisor to step in.")
    rows = (parts for key in ("configured", "recommended") for parts in found[key]["errors"].values())
    if any(parts["simulated"] > parts["bound"] * (1 + 1e-9) for parts in rows):
        lines.append(
            "The rig saturates or switches so much that the simulated error exceeds the bound, and counts instead."
        )
    return lines


def describe(found: Findings) -> str:
    if not found["stable"]:
        return "\n".join(verdicts(found))
    parts = [
        f"The least margins of {found['cases']} cases, across the envelope and [randomise]:",
        table(*margin_table(found)),
        f"\nPeak error on {found['trace']} under the worst residual, on the worst plant:",
        table(*error_table(found)),
        "",
    ]
    return "\n".join(parts + verdicts(found))
