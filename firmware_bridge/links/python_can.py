"""Any other CAN adapter, through python-can."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module

import can
from can.interfaces import BACKENDS

from firmware_bridge.errors import LinkError
from firmware_bridge.links.link import (
    EXTENDED,
    ID_MASK,
    MAX_FRAMES_PER_RECEIVE,
    REMOTE,
    Frame,
    Link,
    Traffic,
    can_load,
)


def import_backend(interface: str, channel: str) -> None:
    if interface not in BACKENDS:
        raise LinkError(
            f"Cannot open {interface}:{channel}: python-can has no interface {interface!r}. "
            f"It has {', '.join(sorted(BACKENDS))}."
        )
    with suppress(Exception):  # opening it fails too, and says why
        import_module(BACKENDS[interface][0])


class PythonCanLink(Link):
    def __init__(self, name: str, bus: can.BusABC, bitrate: int) -> None:
        super().__init__(name)
        self.bus = bus
        self.bitrate = bitrate

    @classmethod
    def open(cls, interface: str, channel: str, bitrate: int) -> "PythonCanLink":
        name = f"{interface}:{channel}"
        try:
            # Without `ignore_config`, environment variables and ~/.canrc would fill in options.
            number_or_name = int(channel) if channel.isdecimal() else channel
            bus = can.Bus(number_or_name, interface, ignore_config=True, bitrate=bitrate)
        except Exception as error:  # each backend has its own way to say that its library is missing
            raise LinkError(f"Cannot open {name}: {error}. Check the adapter and its driver.") from error
        return cls(name, bus, bitrate)

    def send(self, frames: Sequence[Frame]) -> bool:
        queued = True
        for frame_id, data in frames:
            message = can.Message(
                arbitration_id=frame_id & ID_MASK,
                is_extended_id=bool(frame_id & EXTENDED),
                is_remote_frame=bool(frame_id & REMOTE),
                dlc=len(data),
                data=data,
            )
            try:
                self.bus.send(message, timeout=0)
            except (can.CanError, OSError):  # backends do not tell a full queue from other failures
                queued = False
        return queued

    def receive(self) -> list[Frame]:
        frames: list[Frame] = []
        self.backlog = False
        for _ in range(MAX_FRAMES_PER_RECEIVE):
            try:
                message = self.bus.recv(0)  # no filters are set, so None does mean empty
            except (ValueError, IndexError):
                self.counts["garbled"] += 1
                continue
            except (can.CanError, OSError) as error:
                raise LinkError(f"{self.name} failed: {error}. Check the adapter and its cable.") from error
            if message is None:
                return frames
            frame_id = message.arbitration_id | (EXTENDED if message.is_extended_id else 0)
            if message.is_error_frame:
                self.counts["error frames"] += 1
            elif message.is_remote_frame:
                frames.append((frame_id | REMOTE, bytes(message.dlc)))
            else:
                frames.append((frame_id, bytes(message.data)))
        self.backlog = True
        return frames

    def load(self, traffic: Iterable[Traffic]) -> float:
        return can_load(traffic, self.bitrate)

    def close(self) -> None:
        self.bus.shutdown()
