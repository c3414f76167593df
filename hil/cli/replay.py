"""`hil replay`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hil.cli import options as o


def command(
    run: o.RunArgument = "last",
    policy: Annotated[
        str | None, typer.Option("--policy", metavar="ID|FILE|none", help="By default the policies that ran.")
    ] = None,
    rig: Annotated[
        str | None, typer.Option("--rig", metavar="NAME|FILE", help="By default the recorded configuration.")
    ] = None,
    settings: o.SetOption = None,
    tolerance: Annotated[
        float,
        typer.Option(callback=o.positive, help="Smaller differences do not count, in each signal's unit."),
    ] = 1e-6,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write an HTML page with plots.")] = None,
    as_json: o.JsonOption = False,
) -> None:
    """Feed a run's measurements through today's code or another policy, and show where commands differ.

    Nothing is sent to a drive. Exits 1 if commands differ although no option asked for a change.
    """
    from hil.recording import open_run
    from hil.replay.compare import replay

    result = replay(open_run(run), policy, rig, settings or (), tolerance)
    lines = [
        f"  {d.column.name}: {d.ticks:,} ticks, first at {d.first_at_s:.3f} s (tick {d.first_tick}), "
        f"largest {d.largest:.4g} at {d.largest_at_s:.3f} s"
        for d in result.differences
    ]
    data = {
        "identical": bool(result.compared_ticks) and not result.differing_ticks,
        "compared_ticks": result.compared_ticks,
        "differing_ticks": result.differing_ticks,
        "skipped_ticks": result.skipped_ticks,
        "differences": [asdict(d) | {"column": d.column.name} for d in result.differences],
        "notices": result.notices,
        "report": out and result.page().write(out),
    }
    o.emit(
        as_json,
        data,
        "\n".join([result.outcome, *lines, *result.notices, *([f"Report: {out}"] if out else [])]),
    )
    if not result.compared_ticks or (result.differing_ticks and not (policy or rig or settings)):
        raise typer.Exit(1)
