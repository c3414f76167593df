"""The recorder process: takes ticks and events from the supervisor, writes them, and republishes them.

It receives msgpack lists: `["ticks", bytes]` (float64 rows), `["event", dict]` and `["end", dict]`. On
`live_address` it publishes each of these unchanged as one frame, and twice a second
`["status", dict]` with the run's `folder`, its `columns` and the counts of `RunLog.status`.
"""

import contextlib
import os
import time
from pathlib import Path

import msgpack
import zmq

from hil.recording.live import PlotJugglerStream, Socket, publisher
from hil.recording.log import RunLog
from hil.recording.messages import Json
from hil.recording.settings import RecordingSettings

FLUSH_S = 0.5
QUIET_S = 1.0
_STDIN = 0


def record(address: str, live_address: str, folder: Path, header: Json, settings: RecordingSettings) -> None:
    """Returns after "end", or once standard input has closed and nothing has come for a second."""
    with contextlib.ExitStack() as stack:
        context: zmq.Context[Socket] = stack.enter_context(zmq.Context())
        live = stack.enter_context(publisher(context, live_address))
        scope = None
        if settings.plotjuggler:
            scope = PlotJugglerStream(context, [column["name"] for column in header["columns"]], settings)
            stack.callback(scope.close)
        log = RunLog(folder, header, settings)
        source = stack.enter_context(context.socket(zmq.PULL))
        source.connect(address)
        summary = None
        try:
            summary = _serve(source, live, scope, log, {"folder": str(folder), "columns": header["columns"]})
        finally:
            log.close(summary)


def _serve(
    source: Socket, live: Socket, scope: PlotJugglerStream | None, log: RunLog, about: Json
) -> Json | None:
    poller = zmq.Poller()
    poller.register(source, zmq.POLLIN)
    poller.register(_STDIN, zmq.POLLIN)
    orphaned = False
    heard_at = flushed_at = time.monotonic()
    while True:
        ready = dict(poller.poll(100))
        now = time.monotonic()
        if _STDIN in ready and _stdin_ended():
            poller.unregister(_STDIN)
            orphaned, heard_at = True, now
        if source in ready:
            heard_at = now
            message = source.recv()
            live.send(message)
            kind, body = msgpack.unpackb(message, strict_map_key=False)
            if kind == "end":
                return dict(body)
            if kind == "event":
                log.add_event(body)
            elif kind == "ticks" and len(rows := log.add_ticks(body)) and scope:
                scope.send(rows)
        elif orphaned and now - heard_at >= QUIET_S:
            return None
        if now - flushed_at >= FLUSH_S:
            flushed_at = now
            log.flush()
            live.send(msgpack.packb(["status", {**about, **log.status}]))


def _stdin_ended() -> bool:
    try:
        return not os.read(_STDIN, 4096)
    except OSError:
        return True
