"""The supervisor's sockets to the loop and to the recorder. Neither can hold it up in real time."""

import time
from collections import deque
from collections.abc import Callable

import msgpack
import zmq

from safety.messages import ANSWER, LOOP_BYTES_MAX, NOTE, QUIT, READY, REPLY, TICK, Message

Socket = zmq.Socket[bytes]

BACKLOG_BYTES_MAX = 32 << 20
_send = zmq.backend.Socket.send  # without the wrapper's microsecond
_DONTWAIT = int(zmq.DONTWAIT)


class LoopLink:
    """`sensed` and `answer` are the bytes of those records; both begin with the tick's number."""

    def __init__(self, address: str, sensed: memoryview, answer: memoryview) -> None:
        self._socket: Socket = zmq.Context.instance().socket(zmq.PAIR)
        options = (zmq.MAXMSGSIZE, LOOP_BYTES_MAX), (zmq.SNDHWM, 64), (zmq.RCVTIMEO, 1), (zmq.LINGER, 200)
        for option, value in options:
            self._socket.setsockopt(option, value)
        self._socket.bind(address)
        self._pack = msgpack.Packer().pack
        self._request, self._tick, self._answer = (TICK, sensed), sensed[:8], answer
        self._waiting: dict[int, Callable[[Message], None]] = {}
        self._notes = 0
        self.ready: Message | None = None

    def exchange(self, deadline: float, keep_waiting: Callable[[], bool]) -> bool:
        """Send the tick, and wait for its answer. `keep_waiting` is called each millisecond of silence."""
        try:
            _send(self._socket, self._pack(self._request), _DONTWAIT)
        except zmq.Again:
            deadline = 0.0
        return self.receive(deadline, keep_waiting)

    def receive(self, deadline: float, keep_waiting: Callable[[], bool]) -> bool:
        while True:
            try:
                kind, body = msgpack.unpackb(self._socket.recv())
                if kind == ANSWER and body[:8] == self._tick:
                    self._answer[:] = body
                    return True
                if kind == REPLY:
                    self._waiting.pop(body["note"])(body)
                elif kind == READY:
                    self.ready = dict(body)
                    return False
                # A loop that is catching up sends old answers first, so look on for a little while.
                if time.monotonic() < deadline + 0.001:
                    continue
            except zmq.Again:
                pass
            except (ValueError, TypeError, KeyError):
                pass  # as good as no answer
            if time.monotonic() >= deadline or not keep_waiting():
                return False

    def collect_replies(self, patience_s: float, keep_waiting: Callable[[], bool]) -> None:
        """For when no tick is due that would bring them in."""
        if self._waiting:
            self.receive(time.monotonic() + patience_s, lambda: bool(self._waiting) and keep_waiting())

    def tell(self, note: Message, on_reply: Callable[[Message], None]) -> bool:
        """Pass a note, which the loop takes before its next tick."""
        self._notes += 1
        try:
            self._socket.send(self._pack((NOTE, {**note, "note": self._notes})), _DONTWAIT)
        except zmq.Again:
            return False
        self._waiting[self._notes] = on_reply
        return True

    def close(self) -> None:
        if self._socket.poll(0, zmq.POLLOUT):
            self._socket.send(self._pack((QUIT, None)), _DONTWAIT)
        self._socket.close()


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
