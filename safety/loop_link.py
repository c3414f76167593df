"""Both ends of the socket between supervisor and loop. The loop cannot hold the supervisor up through it.

It is a plain Unix socket, as ZeroMQ's I/O threads would add four thread switches to every tick. A packet is
msgpack's `[kind, body]`. A note can be larger than a packet, so it travels in a memory file.
"""

import os
import socket
import struct
from collections.abc import Callable
from select import select
from time import monotonic
from typing import Any

import msgpack

from safety.messages import Message

# To the loop: the sensed record's bytes, and a message for whatever runs the actor. Back: an answer to each.
TICK, NOTE, ANSWER, REPLY = range(4)
PACKET_BYTES_MAX = 1 << 16
# Stops are served after each such silence. An answer within the first is taken even if it is late.
SLICE_S = 0.001
_ONE_DESCRIPTOR = socket.CMSG_SPACE(4)


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _path(folder: str) -> str:
    return f"{folder}/loop"


class LoopLink:
    """The supervisor's end. `sensed` and `answer` are those records' bytes; both begin with the tick's number."""

    def __init__(self, folder: str, sensed: memoryview, answer: memoryview) -> None:
        self._socket = _new_socket()
        self._socket.bind(_path(folder))
        self._socket.listen(1)
        self._pack = msgpack.Packer().pack
        self._request, self._tick, self._answer = (TICK, sensed), sensed[:8], answer
        self._waiting: dict[int, Callable[[Message], None]] = {}
        self._notes = 0

    def accept(self, keep_waiting: Callable[[], bool]) -> bool:
        """The loop connects once it is warmed up."""
        while not select((self._socket,), (), (), SLICE_S)[0]:
            if not keep_waiting():
                return False
        with self._socket as listener:
            self._socket = listener.accept()[0]
        self._socket.setblocking(False)
        return True

    def exchange(self, deadline: float, keep_waiting: Callable[[], bool]) -> bool:
        """Send the tick, and wait for its answer. `keep_waiting` is called after each slice of silence."""
        try:
            self._socket.send(self._pack(self._request))
        except OSError:
            deadline = 0.0  # the loop has gone, or is far behind
        return self._receive(deadline, keep_waiting)

    def _receive(self, deadline: float, keep_waiting: Callable[[], bool]) -> bool:
        while True:
            if select((self._socket,), (), (), SLICE_S)[0]:
                try:
                    packet = self._socket.recv(PACKET_BYTES_MAX)
                except OSError:
                    return False
                if not packet or self._take(packet):
                    return bool(packet)
                # A loop that is catching up sends old answers first, so look on for a little while.
                if monotonic() < deadline + SLICE_S:
                    continue
            if monotonic() >= deadline or not keep_waiting():
                return False

    def _take(self, packet: bytes) -> bool:
        """True if it answers this tick."""
        try:
            kind, body = msgpack.unpackb(packet)
            if kind == ANSWER and body[:8] == self._tick:
                self._answer[:] = body
                return True
            if kind == REPLY:
                self._waiting.pop(body["note"])(body)
        except (ValueError, TypeError, KeyError):
            pass  # as good as no answer
        return False

    def collect_replies(self, patience_s: float, keep_waiting: Callable[[], bool]) -> None:
        """For when no tick is due that would bring them in."""
        if self._waiting:
            self._receive(monotonic() + patience_s, lambda: bool(self._waiting) and keep_waiting())

    def tell(self, note: Message, on_reply: Callable[[Message], None]) -> bool:
        """Pass a note, which the loop takes before its next tick."""
        self._notes += 1
        try:
            with open(os.memfd_create("note"), "wb", buffering=0) as memory:
                memory.write(self._pack({**note, "note": self._notes}))
                socket.send_fds(self._socket, [self._pack((NOTE, None))], [memory.fileno()])
        except OSError:
            return False
        self._waiting[self._notes] = on_reply
        return True

    def close(self) -> None:
        self._socket.close()


class SupervisorLink:
    """The loop's end. Once the supervisor has gone, its methods raise `ConnectionError`."""

    def __init__(self, folder: str, silence_s: float) -> None:
        self._socket, self._path = _new_socket(), _path(folder)
        patience = struct.pack("ll", *divmod(round(1e6 * silence_s), 1_000_000))
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, patience)
        self._pack = msgpack.Packer().pack

    def connect(self) -> bool:
        """False while the supervisor is not listening yet."""
        return self._socket.connect_ex(self._path) == 0

    def receive(self) -> tuple[int | None, Any]:
        """The kind, or None after `silence_s` without a packet, and the body."""
        try:
            packet, attached, _, _ = self._socket.recvmsg(PACKET_BYTES_MAX, _ONE_DESCRIPTOR)
        except BlockingIOError:
            return None, None
        if not packet:
            raise ConnectionResetError
        kind, body = msgpack.unpackb(packet)
        if kind == NOTE:
            (memory,) = struct.unpack("i", attached[0][2])
            body = msgpack.unpackb(os.pread(memory, os.fstat(memory).st_size, 0))
            os.close(memory)
        return kind, body

    def send(self, kind: int, body: object) -> None:
        self._socket.send(self._pack((kind, body)))

    def close(self) -> None:
        self._socket.close()
