"""The running service as the policy commands see it: its rig, its plant and its place for a policy."""

import fcntl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hil.errors import Refused
from hil.home import Home
from hil.lifecycle.selection import AUTHORITY, EMULATED, PHYSICAL
from hil.rigs.rig import Rig, load_rig
from hil.service.admission import send_policy
from hil.service.operator import NoService, Operator
from hil.service.presence import is_running, read_presence
from policies.policy import Policy
from policies.store import Stage
from safety.messages import Message


def rig_in_use(home: Home, name: str | None, settings: Sequence[str] | None, default: str) -> Rig:
    """The one that is named, else the running service's, else the default."""
    if name is None and not settings and is_running(home) and (presence := read_presence(home)):
        return Rig.restore(presence["rig"])
    return load_rig(name or default, settings or ())


def plant_of(status: Message) -> str:
    """Drives count as emulated only while armed, because by the next arming they may be real."""
    armed = status["state"] in ("running", "stopping")
    return PHYSICAL if status["evidence"] == EMULATED and not armed else str(status["evidence"])


class Seat:
    """The running service's place for a policy. While one holds it, nobody else swaps."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self.status = operator.status()
        self.plant = plant_of(self.status)
        # Kept with the run's sockets, so that it ends with the run.
        self._closed = Path(operator.sockets) / "closed-to-trainer"

    @property
    def rig(self) -> Rig:
        return Rig.restore(self._operator.presence["rig"])

    @property
    def open_to_trainer(self) -> bool:
        return not self._closed.exists()

    def admit_trainer(self, admitted: bool) -> None:
        self._closed.unlink(missing_ok=True) if admitted else self._closed.touch()

    def give(self, policy: Policy | None, stage: Stage = Stage.FULL, unlock: bool = False) -> Message:
        return send_policy(self._operator.home, policy, *AUTHORITY[stage], unlock=unlock)


@contextmanager
def seat(home: Home) -> Iterator[Seat | None]:
    """None if no service runs."""
    with home.create().folder.joinpath("policy.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            operator = Operator(home)
        except NoService:
            if is_running(home):
                raise Refused("The service is starting. Try again in a moment.") from None
            yield None
            return
        with operator:
            yield Seat(operator)
