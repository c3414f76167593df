"""`hil jog`"""

import sys
from typing import Annotated

import typer

from hil.cli import options as o
from hil.errors import BadInput


def command(
    target: o.WireOption,
    rig: o.RigOption = o.DEFAULT_RIG,
    settings: o.SetOption = None,
    torque: Annotated[
        float | None, typer.Option(metavar="NM", callback=o.positive, help="By default a tenth of the limit.")
    ] = None,
    speed: Annotated[
        float | None, typer.Option(metavar="RAD_S", callback=o.positive, help="By default 10 or less.")
    ] = None,
    as_json: o.JsonOption = False,
) -> None:
    """Push one drive gently while a key is held, and verify its signs and scales.

    This is the first motion on a new bench. Letting go removes the torque, so the shaft coasts and a hanging
    load drops. Keep the wired emergency stop within reach.
    """
    if target == "sim":
        raise BadInput("a jog needs a wire: to try it without drives, start `hil emulate` and give its path")
    if not sys.stdin.isatty():
        raise BadInput("a jog needs a terminal, because a person must hold the key")
    from hil.commissioning.findings import as_data, as_text
    from hil.commissioning.jog_run import jog
    from hil.rigs.rig import load_rig

    findings, log = jog(load_rig(rig, settings or ()), target, torque, speed, o.notice)
    data = as_data(findings)
    o.emit(as_json, {**data, "log": log}, f"{as_text(findings)}\nLog: {log}")
    raise typer.Exit(0 if data["passed"] else 1)
