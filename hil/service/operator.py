"""Operating the service that runs in a home."""

from pathlib import Path
from typing import Any

from hil.audit import audited
from hil.errors import BadInput, Refused
from hil.home import Home
from hil.service.presence import is_running, read_presence
from safety.client import Client, NoAnswer
from safety.messages import Message

STATUS_PATIENCE_S = 3.0


class NoService(Refused):
    """Nothing runs in this home."""


def _serving(home: Home) -> Message | None:
    presence = read_presence(home) if is_running(home) else None
    return presence if presence and not presence["ended"] else None


class Operator:
    """Every method raises `Refused`, with the reason, unless the supervisor has carried out the request."""

    def __init__(self, home: Home) -> None:
        if (presence := _serving(home)) is None:
            raise NoService(f"No service is running in {home.folder}. Start one with `hil run`.")
        self.home, self.presence = home, presence
        self.sockets: str = presence["sockets"]
        self._client = Client(self.sockets)

    def __enter__(self) -> "Operator":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._client.close()

    def stops(self) -> Client:
        return Client(self.sockets, "stop")

    def status(self, timeout_s: float = STATUS_PATIENCE_S) -> Message:
        status = self._checked("status", self._client.ask, timeout_s)
        presence = read_presence(self.home) or self.presence
        return status | {key: presence[key] for key in ("pids", "target", "log")}

    def stop(self) -> Message:
        """Begin to ramp down."""
        with self.stops() as client:
            return self._checked("stop", client.ask, STATUS_PATIENCE_S)

    def order(self, op: str, timeout_s: float = 60.0, **fields: object) -> Message:
        """`arm` (flying), `reset`, `change` (values), `revert`, `policy`, `pace` (tick) or `hold`."""
        return self._checked(op, self._client.order, timeout_s, **fields)

    def _checked(self, op: str, call: Any, timeout_s: float, **fields: object) -> Message:
        try:
            reply: Message = call(op, timeout_s, **fields)
        except NoAnswer as silence:
            if not (_serving(self.home) and Path(self.sockets).exists()):
                raise NoService("The service has ended.") from None
            raise Refused(
                f"{op}: {silence}. It may be starting; if the rig must stop, run `hil estop`."
            ) from None
        if not reply.pop("ok"):
            raise Refused(f"{op} refused: {reply['reason']}")
        del reply["id"]
        return reply


def live_value(key: str, value: float | str) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise BadInput(f"{key}={value}: write KEY=NUMBER, such as beta.velocity=0.1") from None


def live_text(value: float | None) -> str:
    return "the trace" if value is None else f"{value:g}"


def change_live(home: Home, values: Message | None, **about: object) -> tuple[Message, str]:
    """Apply live changes together, or with None undo the last. Returns the reply, and it in words."""
    with (
        audited(home, "revert" if values is None else "set", asked=values, **about) as entry,
        Operator(home) as operator,
    ):
        reply = operator.order("revert") if values is None else operator.order("change", values=values)
        entry["changed"] = reply["changed"]
    lines = [f"{key}: {live_text(old)} → {live_text(new)}." for key, (old, new) in reply["changed"].items()]
    if reply["retuned"]:
        lines.append("The policy was made for other gains, so control is base-only until they are reverted.")
    return reply, "\n".join(lines) or "Nothing changed."
