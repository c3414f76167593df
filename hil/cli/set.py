"""`hil set`"""

from typing import Annotated

import typer

from hil.cli import options as o
from hil.errors import BadInput
from hil.home import Home
from hil.service.operator import Operator, change_live, live_text, live_value


def _parse(change: str) -> tuple[str, float]:
    key, _, value = change.partition("=")
    return key.strip(), live_value(key, value)


def command(
    changes: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    revert: Annotated[bool, typer.Option("--revert", help="Undo the last change.")] = False,
    as_json: o.JsonOption = False,
) -> None:
    """Change a manual set-point, base gains or β in the running service, all together and without a bump.

    Without arguments, lists what the rig's [live] table allows. Limits never change while the service runs.
    """
    home, values = Home(), dict(map(_parse, changes or []))
    if values and revert:
        raise BadInput("Give either changes or --revert.")
    if values or revert:
        o.emit(as_json, *change_live(home, values or None))
        return
    with Operator(home) as operator:
        now, ranges = operator.status()["values"], operator.presence["live"]
    lines = [f"{key} = {live_text(now[key])}  ({low:g} to {high:g})" for key, (low, high) in ranges.items()]
    o.emit(as_json, {"values": now, "ranges": ranges}, "\n".join(lines))
