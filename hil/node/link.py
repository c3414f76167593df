"""The two ends of the link. A side that has keys always uses them, and only loopback may go without."""

import time
from collections.abc import Callable, Iterator

import zmq
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from hil.errors import BadInput, Refused
from hil.node.keys import Keys
from hil.node.messages import BATCH_MAX_BYTES, MESSAGE_MAX_BYTES, Address, BadMessage, Offer, Receipt

_SETUP = "Run `hil keys invite NAME` on the trainer, then `hil keys accept NAME.key` on the rig."
_HANDSHAKE_FAILURES: dict[int, str] = {
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "this rig's key is not on the trainer's list",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "only one side uses keys, or they are for another trainer",
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: "the handshake broke off; if that persists, the keys do not match",
}
_FAILURES = sum(_HANDSHAKE_FAILURES)


class LinkDown(Exception):
    """No receipt came. Whether the offer arrived is unknown."""


def _socket(
    context: zmq.Context[zmq.Socket[bytes]], kind: int, address: Address, limit: int
) -> zmq.Socket[bytes]:
    socket = context.socket(kind)
    socket.linger, socket.maxmsgsize, socket.ipv6 = 0, limit, "[" in address.endpoint
    socket.sndhwm = socket.rcvhwm = 4
    # Frees the connections that a cut cable leaves open.
    socket.heartbeat_ivl, socket.heartbeat_timeout = 10_000, 60_000
    return socket


class RigEnd:
    """One offer at a time. After a time-out the connection is made anew, so no late receipt is mistaken."""

    def __init__(self, address: Address, keys: Keys) -> None:
        self._address, self._key = address, keys.rig()
        if self._key is None and not address.local:
            raise Refused(f"{address.endpoint} is not loopback, so the link needs keys. {_SETUP}")
        self._context = zmq.Context()
        self._connect()

    def exchange(self, offer: Offer, timeout_s: float, give_up: Callable[[], bool] = bool) -> Receipt:
        self._socket.send(offer.pack())
        deadline, problem = time.monotonic() + timeout_s, "it does not answer"
        while time.monotonic() < deadline and not give_up():
            ready = dict(self._poller.poll(50))
            if self._socket in ready:
                try:
                    return Receipt.unpack(self._socket.recv_multipart()[-1])
                except BadMessage as error:
                    problem = f"its answer is refused: {error}"
                    break
            if self._events in ready:
                event = recv_monitor_message(self._events)["event"]
                failure = _HANDSHAKE_FAILURES.get(event)
                problem = f"{failure}. {_SETUP.rstrip('.')}" if failure else "the connection was closed"
                break
        self._socket.disable_monitor()
        self._events.close(0)
        self._socket.close()
        self._connect()
        raise LinkDown(problem)

    def close(self) -> None:
        self._context.destroy(0)

    def _connect(self) -> None:
        socket = self._socket = _socket(self._context, zmq.DEALER, self._address, MESSAGE_MAX_BYTES)
        if self._key:
            socket.curve_publickey, socket.curve_secretkey = (
                self._key.public.encode(),
                self._key.secret.encode(),
            )
            socket.curve_serverkey = self._key.trainer.encode()
        # A name of its own: the last monitor's may not be free yet.
        name = f"inproc://events-{time.monotonic_ns()}"
        self._events = socket.get_monitor_socket(_FAILURES | zmq.EVENT_DISCONNECTED, name)
        self._poller = zmq.Poller()
        self._poller.register(socket, zmq.POLLIN)
        self._poller.register(self._events, zmq.POLLIN)
        try:
            socket.connect(self._address.endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise BadInput(f"Cannot connect to {self._address.endpoint}: {error.strerror}.") from None


class NodeEnd:
    """Admission is decided in `serve`, so there is no authenticator thread that could end early."""

    def __init__(self, address: Address, keys: Keys, report: Callable[[str], None]) -> None:
        self._keys, self._report = keys, report
        own = keys.trainer()
        if own is None and not address.local:
            raise Refused(f"{address.endpoint} is not loopback, so the link needs keys. {_SETUP}")
        self.encrypted = own is not None
        self._context = zmq.Context()
        self._admission = self._context.socket(zmq.REP)
        self._admission.bind("inproc://zeromq.zap.01")
        self._socket = _socket(self._context, zmq.ROUTER, address, 2 * BATCH_MAX_BYTES)
        if own:
            self._socket.curve_server, self._socket.curve_secretkey = True, own.secret.encode()
            self._socket.zap_domain = b"hil"
        self._events = self._socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL)
        self._poller = zmq.Poller()
        for socket in (self._admission, self._socket, self._events):
            self._poller.register(socket, zmq.POLLIN)
        try:
            self._socket.bind(address.endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise Refused(
                f"Cannot listen on {address.endpoint}: {zmq.strerror(error.errno or 0)}. Give a free port on "
                "one of this computer's IP addresses."
            ) from None

    def serve(self, answer: Callable[[str, Offer], Receipt], timeout_s: float) -> None:
        """Waits up to `timeout_s` for traffic, then deals with what has come."""
        ready = dict(self._poller.poll(int(timeout_s * 1000)))
        if self._admission in ready:
            self._admit()
        if self._events in ready:
            self._events.recv_multipart()
            wanted = (
                "has no key, or one for another trainer"
                if self.encrypted
                else "uses a key; this trainer has none"
            )
            self._report(f"Refused a client that {wanted}.")
        for sender, body in self._waiting():
            try:
                name = self._name_of(body)
                receipt = answer(name, Offer.unpack(body.bytes))
            except BadMessage as error:
                self._report(f"Refused a message: {error}.")
                receipt = Receipt(refusal=str(error)[:2000])
            self._socket.send_multipart([sender.bytes, receipt.pack()])

    def close(self) -> None:
        self._context.destroy(0)

    def _waiting(self) -> Iterator[tuple[zmq.Frame, zmq.Frame]]:
        for _ in range(16):  # a busy rig must not starve the learner
            if not self._socket.poll(0):
                return
            frames = self._socket.recv_multipart(copy=False)
            yield frames[0], frames[-1]

    def _listed(self, key: str) -> str | None:
        """Read each time, so that an invitation or a revocation needs no restart."""
        own = self._keys.trainer()
        return own.name_of(key) if own else None

    def _name_of(self, frame: zmq.Frame) -> str:
        if not self.encrypted:
            return "(local)"
        if name := self._listed(str(frame.get("User-Id"))):
            return name
        raise BadMessage("the rig's key has been revoked")

    def _admit(self) -> None:
        version, request, _, peer, _, mechanism, *credentials = self._admission.recv_multipart()
        key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
        listed = self._listed(key.decode())
        if not listed:
            self._report(f"Refused {peer.decode()}: its key {key.decode()} is not on the list.")
        self._admission.send_multipart([version, request, b"200" if listed else b"400", b"", key, b""])
