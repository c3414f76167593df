"""`hil rollback`"""

from typing import Annotated

import typer

from hil.cli import options as o
from hil.home import Home


def command(
    to: Annotated[
        str | None, typer.Option(metavar="ID|none", help="By default the policy before this one.")
    ] = None,
    rig: o.StoreRigOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Return to the previous policy, live or not; from the oldest, to base-only control.

    The policy that is left stays out, and a trainer's policies are ignored until `hil policy resume`.
    """
    from hil.lifecycle.live import rig_in_use, seat
    from hil.lifecycle.rollback import roll_back

    home = Home()
    with seat(home) as live:
        result = roll_back(home, rig_in_use(home, rig, None, o.DEFAULT_RIG), live, to)
    control = f"policy {result.policy}" if result.policy else "base-only control"
    news = f"Rolled back from {result.left} to" if result.left not in (None, result.policy) else "Now under"
    data = {**result.ticks, "policy": result.policy, "left": result.left, "live": bool(result.ticks)}
    o.emit(as_json, data, " ".join([f"{news} {control}.", *result.notices]))
