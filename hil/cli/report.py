"""`hil report`"""

from pathlib import Path
from typing import Annotated

import typer

from hil.cli import options as o
from hil.errors import BadInput

RUNS_MAX = 16


def command(
    runs: Annotated[
        list[str] | None,
        typer.Argument(metavar="RUN...", help="Run folders, files or names; by default the last."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="By default report.html in the run's folder.")
    ] = None,
    title: Annotated[str | None, typer.Option("--title", help="The page's heading.")] = None,
    rig: Annotated[
        str | None,
        typer.Option(
            "--rig", metavar="NAME|FILE", help="Judge by this rig's [criteria], not the recorded ones."
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="criteria.KEY=VALUE", help="Add or override a criterion."),
    ] = None,
    as_json: o.JsonOption = False,
) -> None:
    """Write one self-contained HTML page on a run, or on several side by side.

    Exits 1 if a run fails its criteria.
    """
    from hil.recording import open_run
    from hil.report.run_page import run_page
    from hil.report.verdict import criteria_for, judge

    if len(runs or ()) > RUNS_MAX:
        raise BadInput(f"A report compares at most {RUNS_MAX} runs. Make several reports.")
    opened = [open_run(run) for run in runs or ["last"]]
    if out is None:
        first = opened[0].path
        beside = first / "report.html" if first.is_dir() else first.with_suffix(".html")
        out = beside if len(opened) == 1 else beside.with_name("comparison.html")
    elif out.is_dir():
        out /= "report.html"
    criteria = [criteria_for(run, rig, settings or ()) for run in opened]
    verdicts = list(map(judge, opened, criteria))
    run_page(verdicts, title).write(out)

    lines = []
    for verdict in verdicts:
        digest = verdict.digest
        errors = [
            f"{mae:.4g} {c.unit}" for c, mae in zip(digest.outputs, digest.mae, strict=True) if mae == mae
        ]
        outcome = {True: "passed", False: "FAILED", None: "no criteria"}[verdict.passed]
        measured = f"mean error {', '.join(errors)}" if errors else "never ran"
        lines.append(f"{digest.run.name} ({digest.evidence}): {measured}; {outcome}")
        lines += [f"  {problem}" for problem in (*verdict.failures, *digest.run.damage)]
        if digest.unrecorded_ticks:
            lines.append(
                f"  {digest.unrecorded_ticks:,} ticks were not recorded, and no figure includes them."
            )
        if digest.summary is None:
            lines.append("  The log has no end: the run is still going, or was killed.")
    judged = [verdict.passed for verdict in verdicts if verdict.passed is not None]
    results = [
        {**v.digest.metrics(), "passed": v.passed, "checks": [check._asdict() for check in v.checks]}
        for v in verdicts
    ]
    passed = all(judged) if judged else None
    o.emit(as_json, {"report": out, "passed": passed, "runs": results}, "\n".join([*lines, f"Report: {out}"]))
    if passed is False:
        raise typer.Exit(1)
