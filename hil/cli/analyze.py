"""`hil analyze`"""

from math import inf
from pathlib import Path
from typing import Annotated

import typer

from hil.cli import options as o
from hil.errors import BadInput, Refused

TRACE_CROSSINGS = 16


def command(
    rig: o.RigOption = o.DEFAULT_RIG,
    settings: o.SetOption = None,
    cycle: o.CycleOption = None,
    speed_column: o.SpeedColumnOption = None,
    speed_unit: o.SpeedUnitOption = None,
    error: Annotated[
        float | None,
        typer.Option(
            metavar="SIZE",
            callback=o.positive,
            help="The tolerable peak error, in the outputs' unit; by default the supervisor's tracking band.",
        ),
    ] = None,
    gain_margin: Annotated[
        float, typer.Option(metavar="FACTOR", help="What must remain with the residual at its bound.")
    ] = 2.0,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default RIG-analysis.html.")] = None,
    as_json: o.JsonOption = False,
) -> None:
    """Linearise the cascade across its envelope: margins, bounds on the residual's effect, and the largest β.

    Exits with 1 if the base cascade is unstable anywhere.
    """
    if not 1 <= gain_margin < inf:
        raise BadInput("--gain-margin is a factor of 1 or more: 2 is 6 dB.")
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"--out {out}: the report is a web page, so name it FILE.html.")
    import numpy as np

    from hil.design.analysis import Analysis
    from hil.design.findings import describe, findings
    from hil.design.page import analysis_page
    from hil.design.twin import crossing_time_s
    from hil.rigs.rig import load_rig

    loaded = load_rig(rig, settings or [])
    if cycle or loaded.config.cycle:
        trace = loaded.reference(cycle, speed_column, speed_unit)
    else:
        trace = loaded.training_reference(0, TRACE_CROSSINGS * crossing_time_s(loaded))
    error_max = np.array([error or limits.tracking_band for limits in loaded.limits.outputs.values()])
    analysis = Analysis(loaded, trace, error_max, gain_margin)
    found = findings(analysis)
    path = analysis_page(analysis, found).write(out or Path(f"{loaded.origin.path.stem}-analysis.html"))
    o.emit(as_json, found | {"report": str(path)}, f"{describe(found)}\n\nReport: {path}")
    if analysis.unstable:
        raise Refused("The base cascade is unstable. Do not run it; `hil tune` finds gains with a margin.")
