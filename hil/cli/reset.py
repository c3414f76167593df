"""`hil reset`"""

from hil.audit import audited
from hil.cli import options as o
from hil.home import Home
from hil.service.operator import NoService, Operator
from safety.latch import read_latch


def command(as_json: o.JsonOption = False) -> None:
    """Clear the latch and drive faults, and let a locked-out residual return. Nothing moves until `hil arm`."""
    home = Home()
    latch = read_latch(home.latch)
    more = ""
    with audited(home, "reset", latch=latch):
        home.idle_stop.unlink(missing_ok=True)
        try:
            with Operator(home) as operator:
                operator.order("reset")
        except NoService:
            home.latch.unlink(missing_ok=True)
            more = " No service runs, so drive faults remain: `hil check --clear-faults` clears those."
    o.emit(as_json, {"cleared": latch}, (f"Cleared: {latch}." if latch else "No stop was latched.") + more)
