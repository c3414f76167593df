"""The operator's end of the supervisor's sockets. `hil estop` imports this, so it stays light."""

import os
import time

import msgpack
import zmq

from safety.messages import CONTROL_BYTES_MAX, VALID_S, VERSION, Message, address

RETRY_S = 0.25


class NoAnswer(Exception):
    """The supervisor did not answer in time."""


class Client:
    """Talks to the supervisor whose sockets are in `folder`. Requests carry an id, so a retry acts only once."""

    def __init__(self, folder: object, channel: str = "control") -> None:
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        self._socket.setsockopt(zmq.LINGER, 0)
        self._socket.setsockopt(zmq.RECONNECT_IVL, 10)
        try:
            self._socket.connect(address(folder, channel))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def send(self, op: str, **fields: object) -> Message:
        """Send a request without waiting; `wait` takes what this returns."""
        request = {"v": VERSION, "id": os.urandom(8).hex(), "op": op, **fields}
        self._transmit(request)
        return request

    def wait(self, request: Message, timeout_s: float) -> Message:
        deadline = time.monotonic() + timeout_s
        while (left := deadline - time.monotonic()) > 0:
            if not self._socket.poll(int(1000 * min(left, RETRY_S)) + 1):
                self._transmit(request)
            elif (reply := msgpack.unpackb(self._socket.recv())).get("id") == request["id"]:
                return dict(reply)
        raise NoAnswer(f"the supervisor did not answer within {timeout_s:g} s")

    def ask(self, op: str, timeout_s: float = 5.0, **fields: object) -> Message:
        """For requests that are safe at any age: status, stop and estop."""
        return self.wait(self.send(op, **fields), timeout_s)

    def order(self, op: str, timeout_s: float = 30.0, **fields: object) -> Message:
        """For all others. They are good only for this run, and only for a moment of its own clock."""
        status = self.ask("status", min(timeout_s, 5.0))
        return self.ask(op, timeout_s, run=status["run"], expires=status["clock"] + VALID_S, **fields)

    def _transmit(self, request: Message) -> None:
        data = msgpack.packb(request)
        if len(data) > CONTROL_BYTES_MAX:
            raise ValueError(f"a request of {len(data)} bytes is over the limit of {CONTROL_BYTES_MAX}")
        if self._socket.poll(0, zmq.POLLOUT):
            self._socket.send(data, zmq.DONTWAIT)
