"""`hil arm`"""

from typing import Annotated

import typer

from hil.audit import audited
from hil.cli import options as o
from hil.home import Home
from hil.service.operator import Operator


def command(
    flying: Annotated[
        bool, typer.Option("--flying", help="Start from motion, ramping from the measured speed.")
    ] = False,
    as_json: o.JsonOption = False,
) -> None:
    """Check the drives, enable them and start the trace from its beginning. The rig will move."""
    home = Home()
    with audited(home, "arm", flying=flying), Operator(home) as operator:
        operator.order("arm", flying=flying)
    o.emit(as_json, {"state": "running"}, "Armed and running.")
