"""Serial ports and pseudo-terminals. pyserial sets a port up; the tick uses its descriptor."""

import errno
import os
import termios
import tty
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from firmware_bridge.errors import Congested, LinkError
from firmware_bridge.links.framing import Framing, SlcanFraming
from firmware_bridge.links.link import EXTENDED, Frame, Link, Traffic, can_load

STABLE_NAMES = Path("/dev/serial/by-id")
CHUNK_BYTES = 4096
MAX_CHUNKS_PER_RECEIVE = 2
BITS_PER_BYTE = 10  # with the start and the stop bit
ADVICE = {
    errno.ENOENT: "there is no such port. Plug it in, and look in /dev/serial/by-id/",
    errno.EACCES: "permission denied. Run `sudo usermod -aG dialout $USER`, and log in again",
    errno.EAGAIN: "another program is using it. Close that program",
}


def stable_name(path: str) -> str:
    """A name that survives replugging, where udev offers one."""
    device = os.path.realpath(path)
    return next((str(name) for name in STABLE_NAMES.glob("*") if os.path.realpath(name) == device), path)


class StreamLink(Link):
    """Frames over an open, non-blocking terminal descriptor."""

    def __init__(self, name: str, descriptor: int, framing: Framing, baud: int, bitrate: int) -> None:
        super().__init__(name)
        self.descriptor = descriptor
        self.framing = framing
        self.baud = baud
        self.bitrate = bitrate
        self.is_can = isinstance(framing, SlcanFraming)
        self._owed = b""

    def send(self, frames: Sequence[Frame]) -> bool:
        encode = self.framing.encode
        data = self._owed + b"".join([encode(frame_id, payload) for frame_id, payload in frames])
        try:
            written = os.write(self.descriptor, data)
        except BlockingIOError:
            written = 0
        except OSError as error:
            raise self._lost(error.strerror) from error
        if written < len(data):
            self._give_up(data, written)
            raise Congested(f"The far end of {self.name} has stopped reading. Check the drive and the cable.")
        self._owed = b""
        return True

    def receive(self) -> list[Frame]:
        frames: list[Frame] = []
        self.backlog = False
        for _ in range(MAX_CHUNKS_PER_RECEIVE):
            try:
                chunk = os.read(self.descriptor, CHUNK_BYTES)
            except BlockingIOError:
                break
            except OSError as error:
                raise self._lost(error.strerror) from error
            if not chunk:
                raise self._lost("the far end hung up")
            frames += self.framing.decode(chunk)
            if len(chunk) < CHUNK_BYTES // 4:  # only a large read suggests that more is waiting
                break
        else:
            self.backlog = True
        if self.framing.garbled:
            self.counts["garbled"] = self.framing.garbled
        return frames

    def load(self, traffic: Iterable[Traffic]) -> float:
        streams = list(traffic)
        bytes_per_s = [0.0, 0.0]  # each direction has a line of its own
        for stream in streams:
            encoded = self.framing.encode(EXTENDED if stream.extended else 0, bytes(stream.length))
            bytes_per_s[stream.to_drive] += stream.per_s * len(encoded)
        line = max(bytes_per_s) * BITS_PER_BYTE / self.baud
        return max(line, can_load(streams, self.bitrate)) if self.is_can else line

    def fileno(self) -> int:
        return self.descriptor

    def close(self) -> None:
        if self.descriptor >= 0:
            with suppress(OSError):
                os.close(self.descriptor)
        self.descriptor = -1

    def _give_up(self, data: bytes, written: int) -> None:
        if self.framing.checked:
            # Old torque must not go out when the far end wakes. The torn frame will fail its checksum.
            with suppress(termios.error):
                termios.tcflush(self.descriptor, termios.TCOFLUSH)
        elif written:
            # An adapter might make another frame out of half a line, so that one line is finished later.
            self._owed = data[written : data.index(b"\r", written - 1) + 1]

    def _lost(self, reason: str | None) -> LinkError:
        reason = reason if self.descriptor >= 0 else "it failed earlier"
        self.close()  # while the old handle is open, a replugged adapter comes back under another name
        return LinkError(f"Lost {self.name}: {reason}. Check the cable, then `hil reset`.")


class SerialLink(StreamLink):
    def __init__(self, path: str, framing: Framing, baud: int, bitrate: int) -> None:
        super().__init__(path, -1, framing, baud, bitrate)
        self.stable_name = stable_name(path)
        port_name = os.path.basename(os.path.realpath(path))
        self.latency_advice = (
            "shorten the USB adapter's latency timer "
            f"(`echo 1 | sudo tee /sys/bus/usb-serial/devices/{port_name}/latency_timer`)"
        )
        self.reopen()

    def reopen(self) -> None:
        if self.descriptor >= 0:
            return
        import serial

        opening = SlcanFraming.opening(self.bitrate) if self.is_can else b""
        try:
            with serial.Serial(self.stable_name, self.baud, exclusive=True) as port:
                with suppress(ValueError, OSError):  # not every port has a latency timer
                    port.set_low_latency_mode(True)
                settings = termios.tcgetattr(port.fileno())
                settings[6][termios.VMIN] = 1  # so that an empty read means a hang-up, and nothing else
                termios.tcsetattr(port.fileno(), termios.TCSANOW, settings)
                os.write(port.fileno(), opening)
                self.descriptor = os.dup(port.fileno())
        except (OSError, ValueError, termios.error) as error:
            advice = ADVICE.get(getattr(error, "errno", 0), f"{error}. Check that it is a serial port")
            raise LinkError(f"Cannot open {self.name}: {advice}.") from error
        self._owed = b""


class PtyLink(StreamLink):
    """The device's end of a new pseudo-terminal. A host opens `name`."""

    def __init__(self, framing: Framing, baud: int, bitrate: int) -> None:
        # The host's end stays open here too, so that hosts can come and go without a hang-up.
        master, self._host_end = os.openpty()
        tty.setraw(self._host_end)
        os.set_blocking(master, False)
        super().__init__(os.ttyname(self._host_end), master, framing, baud, bitrate)

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self._host_end)
        super().close()
