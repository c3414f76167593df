"""The supervisor's socket to the recorder, which cannot hold it up in real time."""

import time
from collections import deque
from collections.abc import Callable

import msgpack
import zmq

Socket = zmq.Socket[bytes]

BACKLOG_BYTES_MAX = 32 << 20
_send = zmq.backend.Socket.send  # without the wrapper's microsecond
_DONTWAIT = int(zmq.DONTWAIT)


class RecorderLink:
    """Keeps a bounded backlog while the recorder is away or slow, and then drops the oldest."""

    def __init__(self, address: str) -> None:
        self._socket: Socket = zmq.Context.instance().socket(zmq.PUSH)
        self._socket.setsockopt(zmq.SNDHWM, 8)
        self._socket.setsockopt(zmq.LINGER, 2000)
        self._socket.bind(address)
        self._pack = msgpack.Packer().pack
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self.dropped = 0

    def send(self, kind: str, body: object) -> None:
        self._backlog.append(self._pack((kind, body)))
        self._backlog_bytes += len(self._backlog[-1])
        while self._backlog_bytes > BACKLOG_BYTES_MAX:
            self._backlog_bytes -= len(self._backlog.popleft())
            self.dropped += 1
        self._push()

    def _push(self) -> None:
        try:
            for _ in range(min(len(self._backlog), 4)):
                _send(self._socket, self._backlog[0], _DONTWAIT)
                self._backlog_bytes -= len(self._backlog.popleft())
        except zmq.Again:
            pass

    def drain(self, patience_s: float, keep_waiting: Callable[[], bool]) -> None:
        """Wait until the backlog has gone out, or nothing has for `patience_s`."""
        deadline = time.monotonic() + patience_s
        while self._backlog and time.monotonic() < deadline and keep_waiting():
            if self._socket.poll(1, zmq.POLLOUT):
                self._push()
                deadline = time.monotonic() + patience_s

    def close(self) -> None:
        self._socket.close()
