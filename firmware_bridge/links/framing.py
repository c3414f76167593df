"""Ways to carry frames in a byte stream."""

import re
from abc import ABC, abstractmethod
from binascii import crc_hqx

from firmware_bridge.errors import SetupError
from firmware_bridge.links.link import EXTENDED, ID_MASK, REMOTE, Frame


class Framing(ABC):
    """One per stream: it keeps the unfinished frame between calls."""

    checked = True  # a torn frame fails a checksum at the far end
    garbled = 0

    @abstractmethod
    def encode(self, frame_id: int, data: bytes) -> bytes: ...

    @abstractmethod
    def decode(self, chunk: bytes) -> list[Frame]:
        """The frames that `chunk` completes. Junk adds to `garbled`, and takes bounded memory."""


class SlipFraming(Framing):
    """hil's own: a CAN frame's id and 8 bytes, then a CRC of both, between SLIP delimiters (RFC 1055)."""

    END, ESCAPE, ESCAPED_END, ESCAPED_ESCAPE = b"\xc0", b"\xdb", b"\xdb\xdc", b"\xdb\xdd"
    LENGTH = 12

    def __init__(self) -> None:
        self._unfinished = b""

    def encode(self, frame_id: int, data: bytes) -> bytes:
        body = frame_id.to_bytes(2, "little") + data
        body += crc_hqx(body, 0xFFFF).to_bytes(2, "big")
        escaped = body.replace(self.ESCAPE, self.ESCAPED_ESCAPE).replace(self.END, self.ESCAPED_END)
        return self.END + escaped + self.END

    def decode(self, chunk: bytes) -> list[Frame]:
        *packets, rest = (self._unfinished + chunk).split(self.END)
        self._unfinished = rest[: 2 * self.LENGTH + 1]
        frames = []
        for packet in filter(None, packets):
            body = packet.replace(self.ESCAPED_END, self.END).replace(self.ESCAPED_ESCAPE, self.ESCAPE)
            if len(body) == self.LENGTH and not crc_hqx(body, 0xFFFF):
                frames.append((body[0] | body[1] << 8, body[2:10]))
            else:
                self.garbled += 1
        return frames


class SlcanFraming(Framing):
    """The Lawicel text protocol of serial CAN adapters."""

    checked = False
    BITRATES = (10_000, 20_000, 50_000, 100_000, 125_000, 250_000, 500_000, 800_000, 1_000_000)
    FRAME = re.compile(rb"(?:[tr]([0-7][0-9A-Fa-f]{2})|[TR]([01][0-9A-Fa-f]{7}))([0-8])((?:[0-9A-Fa-f]{2})*)")
    CHATTER = re.compile(rb"[zZCOL]?|[SY]\d")  # acknowledgements, and the host's set-up commands
    LONGEST_LINE = 30

    def __init__(self) -> None:
        self._unfinished = b""

    @classmethod
    def opening(cls, bitrate: int) -> bytes:
        if bitrate not in cls.BITRATES:
            raise SetupError(
                f"An slcan adapter cannot run at {bitrate} bit/s. Set link.bitrate to one of {cls.BITRATES}."
            )
        return b"C\rS%d\rO\r" % cls.BITRATES.index(bitrate)

    def encode(self, frame_id: int, data: bytes) -> bytes:
        head = b"T%08X%d" if frame_id & EXTENDED else b"t%03X%d"
        head %= (frame_id & ID_MASK, len(data))
        if frame_id & REMOTE:
            return head.replace(b"t", b"r").replace(b"T", b"R") + b"\r"
        return head + data.hex().upper().encode() + b"\r"

    def decode(self, chunk: bytes) -> list[Frame]:
        *lines, rest = (self._unfinished + chunk).replace(b"\a", b"\r").split(b"\r")
        self._unfinished = rest[: self.LONGEST_LINE + 1]
        frames = []
        for line in lines:
            if frame := self._parse(line):
                frames.append(frame)
            elif not self.CHATTER.fullmatch(line):
                self.garbled += 1
        return frames

    def _parse(self, line: bytes) -> Frame | None:
        if not (match := self.FRAME.fullmatch(line)):
            return None
        short_id, long_id, length, digits = match.groups()
        frame_id = int(short_id, 16) if short_id else int(long_id, 16) | EXTENDED
        remote = line[0] in b"rR"
        data = bytes.fromhex(digits.decode())
        size = 0 if remote else int(length)
        if len(data) not in (size, size + 2):  # some adapters append a time stamp
            return None
        return (frame_id | REMOTE, bytes(int(length))) if remote else (frame_id, data[:size])
