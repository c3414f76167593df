"""What the page's buttons do: the same as the commands, and audited alike. Arming and reset are not offered."""

from collections.abc import Callable

from hil.audit import audited
from hil.dashboard.charts import Json
from hil.errors import Refused
from hil.estop import emergency_stop
from hil.home import Home
from hil.lifecycle.live import seat
from hil.lifecycle.rollback import roll_back
from hil.service.operator import Operator, change_live

VIA = "dashboard"


def _estop(home: Home, body: Json) -> str:
    stopped, problems = emergency_stop(home, via=VIA)
    if problems:
        raise Refused(" ".join(problems))
    return (
        "Stop confirmed: the torque is off. The rig may still be coasting."
        if stopped
        else "Nothing is armed."
    )


def _stop(home: Home, body: Json) -> str:
    with audited(home, "stop", via=VIA), Operator(home) as operator:
        operator.stop()
    return "The supervisor has taken the order to ramp down."


def _rollback(home: Home, body: Json) -> str:
    with seat(home) as live:
        if live is None:
            raise Refused("No service is running. Use `hil rollback`.")
        # A second press, or a second page, must not go back two versions.
        if body.get("policy") != live.status["policy"]:
            raise Refused("The policy has changed since the page showed it. Look again.")
        result = roll_back(home, live.rig, live)
    control = f"policy {result.policy}" if result.policy else "base-only control"
    return " ".join([f"Rolled back to {control}.", *result.notices])


def _change(home: Home, body: Json) -> str:
    return change_live(home, body, via=VIA)[1]


def _revert(home: Home, body: Json) -> str:
    return change_live(home, None, via=VIA)[1]


ACTIONS: dict[str, Callable[[Home, Json], str]] = {
    "estop": _estop,
    "stop": _stop,
    "rollback": _rollback,
    "change": _change,
    "revert": _revert,
}
