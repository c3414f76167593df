"""`hil status`"""

import typer

from hil.cli import options as o
from hil.home import Home
from hil.service import display
from hil.service.operator import NoService, Operator
from safety.latch import read_latch


def command(as_json: o.JsonOption = False) -> None:
    """Show the running service. Exits 1 if there is none."""
    home = Home()
    try:
        with Operator(home) as operator:
            status = operator.status()
    except NoService as absent:
        latch = read_latch(home.latch)
        text = str(absent) + (f"\nA stop is latched: {latch}. Clear it with `hil reset`." if latch else "")
        absence = dict.fromkeys(("tick", "policy", "torque", "pids")) | {"residual_active": False}
        o.emit(
            as_json, {"state": "stopped" if latch else None, "reason": latch or str(absent), **absence}, text
        )
        raise typer.Exit(1) from None
    lines = {
        "state": display.state_text(status),
        "target": f"{status['target']}, tick {status['tick']}, {status['time_s']:.1f} s",
        "policy": f"{status['policy'] or 'none'}, {display.residual_text(status)}",
        "torque": ", ".join(f"{torque:.1f}" for torque in status["torque"]) + " N·m",
        "speed": ", ".join(f"{speed:.1f}" for speed in status["speed"]) + " rad/s",
        "timing": display.timing_text(status),
        "last": display.intervention_text(status),
        "pids": ", ".join(f"{role} {pid}" for role, pid in status["pids"].items()),
        "log": status["log"],
    }
    o.emit(as_json, status, "\n".join(f"{name:8}{text}" for name, text in lines.items()))
