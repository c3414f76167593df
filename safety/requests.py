"""The supervisor's end of the operator's sockets: bounded, validated, and safe to retry."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import msgpack
import zmq

from safety.messages import VERSION, Message

Socket = zmq.Socket[bytes]

REMEMBERED = 256
# Requests served in one go, so that a flood cannot hold up a tick.
BURST = 4
# Honoured whatever their age, and cheap enough to serve again.
TIMELESS = frozenset({"status", "stop", "estop"})


class Refusal(Exception):
    """The request is not carried out; the message says why."""


@dataclass(frozen=True)
class Request:
    fields: Message
    reply: Callable[[Message], None]


# Returns the reply, or None if it will call `request.reply` later.
Handler = Callable[[Request], Message | None]


class RequestSocket:
    def __init__(self, address: str, size_max: int, run: str, handlers: dict[str, Handler]) -> None:
        self._socket: Socket = zmq.Context.instance().socket(zmq.ROUTER)
        for option, value in (
            (zmq.MAXMSGSIZE, size_max),
            (zmq.RCVHWM, 16),
            (zmq.SNDHWM, 16),
            (zmq.LINGER, 200),
        ):
            self._socket.setsockopt(option, value)
        self._socket.bind(address)
        self._run, self._handlers = run, handlers
        self._replies: dict[str, Message | None] = {}
        self.descriptor = int(self._socket.getsockopt(zmq.FD))
        # The descriptor signals only edges, and a send can swallow one.
        self.may_have_more = True

    def serve(self) -> None:
        for _ in range(BURST):
            if not int(self._socket.getsockopt(zmq.EVENTS)) & zmq.POLLIN:
                self.may_have_more = False
                return
            peer, *frames = self._socket.recv_multipart()
            self._handle(peer, frames[0])
        self.may_have_more = True

    def close(self) -> None:
        self._socket.close()

    def _handle(self, peer: bytes, data: bytes) -> None:
        try:
            fields = msgpack.unpackb(data, max_array_len=4096, max_map_len=256)
            key, op = fields["id"], fields["op"]
        except (ValueError, TypeError, KeyError):
            key = op = None
        if not (isinstance(key, str) and isinstance(op, str) and len(key) <= 64):
            self._send(peer, {"id": None, "ok": False, "reason": "not a request"})
            return

        def reply(body: Message) -> None:
            message = {"id": key, "ok": True, **body}
            if key in self._replies:
                self._replies[key] = message
            self._send(peer, message)

        if key in self._replies:
            if (earlier := self._replies[key]) is not None:
                self._send(peer, earlier)
            return
        if op not in TIMELESS:
            self._replies[key] = None
            if len(self._replies) > REMEMBERED:
                del self._replies[next(iter(self._replies))]
        try:
            self._admit(op, fields)
            if (body := self._handlers[op](Request(fields, reply))) is not None:
                reply(body)
        except Refusal as refusal:
            reply({"ok": False, "reason": str(refusal)})
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            reply({"ok": False, "reason": f"malformed {op} request: {error!r:.200}"})

    def _admit(self, op: str, fields: Message) -> None:
        if op not in self._handlers:
            raise Refusal(f"no such request here: {op:.40}")
        if op in TIMELESS:
            return
        if fields.get("v") != VERSION:
            raise Refusal("the service is another version of hil")
        if fields.get("run") != self._run:
            raise Refusal("that was meant for an earlier run")
        if not time.monotonic() <= fields["expires"]:
            raise Refusal("the request came too late to be trusted; give it again")

    def _send(self, peer: bytes, message: Message) -> None:
        self._socket.send_multipart([peer, msgpack.packb(message)], zmq.DONTWAIT)
        self.may_have_more = True
