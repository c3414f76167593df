"""A wire as the protocols see it: frames in, frames out, and nothing blocks."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

# Flags in a frame's id, as in SocketCAN: an 11-bit data frame never matches a 29-bit or a remote one.
EXTENDED = 0x8000_0000
REMOTE = 0x4000_0000
ID_MASK = 0x1FFF_FFFF

MAX_FRAMES_PER_RECEIVE = 512

Frame: TypeAlias = tuple[int, bytes]  # a remote frame's data is zeros of the length that it asks for


class Traffic(NamedTuple):
    """A stream of frames, for the load estimate."""

    per_s: float
    length: int
    to_drive: bool
    extended: bool = False


class Link(ABC):
    is_can = True
    latency_advice = "use a faster adapter"

    def __init__(self, name: str) -> None:
        self.name = name
        self.stable_name = name  # survives replugging
        self.backlog = False  # the last `receive` left frames waiting, so what it returned is old
        self.counts: Counter[str] = Counter()

    @abstractmethod
    def send(self, frames: Sequence[Frame]) -> bool:
        """Try every frame once; False if a full queue dropped any. Raises `LinkError` if the wire failed."""

    @abstractmethod
    def receive(self) -> list[Frame]:
        """The waiting frames, oldest first and bounded in number. Error frames and junk are only counted."""

    @abstractmethod
    def load(self, traffic: Iterable[Traffic]) -> float:
        """The worst-case share of the wire's capacity that `traffic` takes."""

    def fileno(self) -> int | None:
        """A descriptor that becomes readable when frames arrive, if there is one."""
        return None

    def notes(self) -> list[str]:
        """Settings of the wire that deserve the operator's attention."""
        return []

    def reopen(self) -> None:  # noqa: B027
        """Open the wire again if a failure closed it."""

    def close(self) -> None:  # noqa: B027
        """Release the wire."""


def can_load(traffic: Iterable[Traffic], bitrate: int) -> float:
    """With worst-case bit stuffing, and the gap between frames."""
    return sum(t.per_s * ((80 if t.extended else 55) + 10 * t.length) for t in traffic) / bitrate
