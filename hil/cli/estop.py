"""`hil estop --help`. The command itself is dispatched before the command line's imports."""

from typing import Annotated

import typer

from hil import estop
from hil.cli import options as o


def command(
    wait: Annotated[
        float, typer.Option(metavar="S", help="How long a supervisor has to answer before it is ended.")
    ] = estop.WAIT_S,
    as_json: o.JsonOption = False,
) -> None:
    """Remove the torque, and latch this home's service and every armed wire on this computer.

    The rig then coasts. Exits 0 only when feedback confirms each stop, or nothing is armed. This is not a
    rated safety function: a real rig needs a wired emergency stop.
    """
    raise typer.Exit(estop.main(["--wait", str(wait), *(["--json"] if as_json else [])]))
