"""Linux SocketCAN through a raw socket: no library to import, and no object per frame."""

import errno
import socket
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

from firmware_bridge.errors import LinkError
from firmware_bridge.links.link import MAX_FRAMES_PER_RECEIVE, Frame, Link, Traffic, can_load

CAN_FRAME = struct.Struct("=IB3x8s")
ERROR_FLAG = 0x2000_0000
BUS_OFF = 0x40
CAN_RAW_ERR_FILTER = 2
IFF_UP = 1
ARPHRD_CAN = 280
SHORT_QUEUE = 32


def bus_off(name: str) -> LinkError:
    return LinkError(
        f"{name} went bus-off. Check the bit rate, the wiring and both 120 Ω terminators, "
        "then restart the interface."
    )


class SocketCanLink(Link):
    def __init__(self, name: str, bitrate: int) -> None:
        super().__init__(name)
        self.bitrate = bitrate
        self.socket = self.open_socket()

    def open_socket(self) -> socket.socket:
        if self._attribute("type") != ARPHRD_CAN:
            raise LinkError(
                f"There is no CAN interface named {self.name}. Plug in the adapter and list the interfaces "
                "with `ip link show type can`. A serial port is given by its path, such as /dev/ttyUSB0."
            )
        if not self._attribute("flags") & IFF_UP:
            raise self._failure(OSError(errno.ENETDOWN, "down"))
        try:
            opened = socket.socket(socket.PF_CAN, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.CAN_RAW)
            opened.setsockopt(socket.SOL_CAN_RAW, CAN_RAW_ERR_FILTER, 0x1FFF_FFFF)
            opened.bind((self.name,))
        except OSError as error:
            raise self._failure(error) from error
        return opened

    def send(self, frames: Sequence[Frame]) -> bool:
        queued = True
        failure = None
        for frame_id, data in frames:
            try:
                self.socket.send(CAN_FRAME.pack(frame_id, len(data), data))
            except OSError as error:
                queued = False
                if error.errno not in (errno.ENOBUFS, errno.EAGAIN):
                    failure = error
        if failure:
            raise self._failure(failure) from failure
        return queued

    def receive(self) -> list[Frame]:
        frames = []
        self.backlog = False
        try:
            for _ in range(MAX_FRAMES_PER_RECEIVE):
                frame_id, length, data = CAN_FRAME.unpack(self.socket.recv(CAN_FRAME.size))
                if not frame_id & ERROR_FLAG:
                    frames.append((frame_id, data[:length]))
                    continue
                self.counts["error frames"] += 1
                if frame_id & BUS_OFF:
                    raise bus_off(self.name)
            self.backlog = True
        except BlockingIOError:
            pass
        except OSError as error:
            raise self._failure(error) from error
        return frames

    def load(self, traffic: Iterable[Traffic]) -> float:
        return can_load(traffic, self.bitrate)

    def notes(self) -> list[str]:
        length = self._attribute("tx_queue_len")
        # Only an interface with hardware behind it queues frames.
        if length <= SHORT_QUEUE or not Path("/sys/class/net", self.name, "device").exists():
            return []
        return [
            f"its transmit queue holds {length} frames, which would all go out late after an outage: "
            f"`sudo ip link set {self.name} txqueuelen 10`"
        ]

    def fileno(self) -> int:
        return self.socket.fileno()

    def reopen(self) -> None:
        # A replugged adapter has the old name but a new index, to which the old socket is not bound.
        if self.socket.getsockname()[0] != self.name:
            stale, self.socket = self.socket, self.open_socket()
            stale.close()

    def close(self) -> None:
        self.socket.close()

    def _attribute(self, name: str) -> int:
        try:
            return int(Path("/sys/class/net", self.name, name).read_text(), 0)
        except OSError:
            return 0

    def _failure(self, error: OSError) -> LinkError:
        if error.errno == errno.ENETDOWN:
            return LinkError(
                f"{self.name} is down. Bring it up with "
                f"`sudo ip link set {self.name} up type can bitrate {self.bitrate}`."
            )
        return LinkError(f"{self.name} failed: {error.strerror}. Check the adapter and its cable.")
