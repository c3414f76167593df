"""`hil stop`"""

import time
from typing import Annotated

import typer

from hil.audit import audited
from hil.cli import options as o
from hil.errors import Refused
from hil.estop import CONFIRMATION_S
from hil.home import Home
from hil.service.display import state_text
from hil.service.operator import NoService, Operator


def command(
    wait: Annotated[bool, typer.Option(help="Return only when the ramp has ended.")] = True,
    as_json: o.JsonOption = False,
) -> None:
    """Ramp down and disarm, without a latch. This is not an emergency stop: see `hil estop`."""
    home = Home()
    with audited(home, "stop"), Operator(home) as operator:
        operator.stop()
        try:
            while (status := operator.status())["state"] == "stopping" and wait:
                time.sleep(0.05)
            deadline = time.monotonic() + CONFIRMATION_S
            while status["unconfirmed"] and time.monotonic() < deadline:
                time.sleep(0.02)
                status = operator.status()
        except NoService:
            raise Refused("The service ended during the ramp; see its output.") from None
        if status["unconfirmed"]:
            raise Refused("The drives have not confirmed that they are off. Run `hil estop`.")
    o.emit(as_json, {key: status[key] for key in ("state", "reason", "standstill")}, state_text(status))
    if status["state"] in ("stopped", "running"):
        raise typer.Exit(1)
