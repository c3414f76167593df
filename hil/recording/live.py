"""What the recorder publishes while a run goes on. A slow listener loses messages and delays nothing."""

import contextlib
import sys

import msgpack
import numpy as np
import zmq

from hil.recording.messages import Floats
from hil.recording.settings import RecordingSettings

Socket = zmq.Socket[bytes]
_BURST_MAX = 100


def publisher(context: zmq.Context[Socket], address: str) -> Socket:
    """A socket that cannot be bound publishes to nobody: the log matters more than the view."""
    socket = context.socket(zmq.PUB)
    socket.setsockopt(zmq.SNDHWM, 500)
    socket.setsockopt(zmq.LINGER, 200)
    try:
        socket.bind(address)
    except zmq.ZMQError as error:
        with contextlib.suppress(OSError):
            print(
                f"No live data on {address}: {zmq.strerror(error.errno or 0)}.", file=sys.stderr, flush=True
            )
    return socket


class PlotJugglerStream:
    """Three frames a sample, as PlotJuggler's ZeroMQ input reads them: topic, msgpack map, time as text."""

    def __init__(self, context: zmq.Context[Socket], names: list[str], settings: RecordingSettings) -> None:
        self._socket = publisher(context, f"tcp://127.0.0.1:{settings.plotjuggler_port}")
        self._keys = [*names, "timestamp"]
        self._rate_hz = settings.plotjuggler_rate_hz
        self._last_slot = -1.0

    def send(self, rows: Floats) -> None:
        slots = np.floor(rows[:, 1] * self._rate_hz + 1e-6)
        due = rows[np.diff(slots, prepend=self._last_slot) > 0]
        self._last_slot = slots[-1]
        for row in due[-_BURST_MAX:].tolist():
            sample = dict(zip(self._keys, [*row, row[1]], strict=True))
            self._socket.send_multipart([b"hil", msgpack.packb(sample), b"%.6f" % row[1]])

    def close(self) -> None:
        self._socket.close()
