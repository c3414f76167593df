"""Follows whichever service runs in a home. The service sees one listener, however many pages are open."""

import threading
import time
from collections import deque
from contextlib import suppress

import msgpack
import zmq

from hil.dashboard.charts import Json, charts_for
from hil.errors import HilError
from hil.home import Home
from hil.service.display import residual_text, state_text, timing_text
from hil.service.operator import Operator
from hil.service.plan import Plan
from policies.errors import PolicyError
from policies.store import Store
from safety.messages import address

STATUS_S = 0.2
STALE_S = 1.0
POINTS_KEPT = 2400
EVENTS_KEPT = 100


class Feed:
    """`follow` runs in a thread of its own, and `view` may be called from any."""

    def __init__(self, home: Home) -> None:
        self._home, self._lock = home, threading.Lock()
        self._about: Json | None = None
        self._status: Json | None = None
        self._points: deque[list[float | None]] = deque(maxlen=POINTS_KEPT)
        self._events: deque[Json] = deque(maxlen=EVENTS_KEPT)
        self._history: list[Json] = []
        self._count = 0
        self._ticked_at = self._plotted_at = float("-inf")
        self._problem: str | None = None

    def view(self, run: str, since: int) -> Json:
        """What a page needs, which has had `since` points of `run`."""
        with self._lock:
            now, known = time.monotonic(), self._about is not None and run == self._about["run"]
            new = min(len(self._points), max(0, self._count - since) if known else POINTS_KEPT)
            stale = "the service is not answering" if now - self._ticked_at > STALE_S else None
            return {
                "about": None if known else self._about,
                "status": self._status,
                "stale": "no service is running" if self._about is None else stale,
                "warning": "The plots get no data from the recorder."
                if now - self._plotted_at > 2 * STALE_S
                else self._problem,
                "points": list(self._points)[len(self._points) - new :],
                "count": self._count,
                "events": list(self._events),
                "history": self._history,
            }

    def follow(self) -> None:
        while True:
            with suppress(HilError, OSError), Operator(self._home) as operator:
                self._follow_run(operator)
            time.sleep(STATUS_S)

    def _follow_run(self, operator: Operator) -> None:
        plan = Plan.read(operator.sockets)
        header, charts = plan.header, charts_for(plan.header)
        store = Store(self._home.policies / header["rig"])
        with self._lock:
            if self._about is None or self._about["run"] != plan.run:
                self._points.clear()
                self._events.clear()
            about = {key: header[key] for key in ("rig", "target", "trace")}
            self._about = about | {
                "run": plan.run,
                "charts": charts.layout,
                "ranges": operator.presence["live"],
            }

        live: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.SUB)
        with live:
            live.setsockopt(zmq.LINGER, 0)
            live.setsockopt(zmq.SUBSCRIBE, b"")
            live.connect(address(operator.sockets, "live"))
            while True:
                self._take_status(operator.status(STALE_S), store)
                until = time.monotonic() + STATUS_S
                while (left := until - time.monotonic()) > 0 and live.poll(int(1000 * left) + 1):
                    kind, body = msgpack.unpackb(live.recv(), strict_map_key=False)
                    points = charts.points(body) if kind == "ticks" else []
                    with self._lock:
                        self._points += points
                        self._count += len(points)
                        if points:
                            self._plotted_at = time.monotonic()
                        elif kind == "event" and body["kind"] == "intervention":
                            self._note(body)
                        elif kind == "status":
                            lost = body["unrecorded_ticks"]
                            self._problem = body["problem"] or (
                                f"{lost} ticks are missing from the log." if lost else None
                            )

    def _note(self, intervention: Json) -> None:
        event = {key: intervention[key] for key in ("time_s", "reaction", "text")}
        if event not in self._events:
            self._events.append(event)

    def _take_status(self, status: Json, store: Store) -> None:
        words = {
            "state_text": state_text(status),
            "residual_text": residual_text(status),
            "timing_text": timing_text(status),
        }
        history = self._history
        with suppress(PolicyError, OSError):
            history = [event.model_dump() for event in store.history()[-EVENTS_KEPT:]]
        with self._lock:
            if self._status is None or status["tick"] != self._status["tick"]:
                self._ticked_at = time.monotonic()
            if status["last_intervention"]:  # it may be from before this feed began
                self._note(status["last_intervention"])
            shown = ("state", "policy", "tick", "time_s", "mae", "values", "evidence", "residual_active")
            self._status, self._history = {key: status[key] for key in shown} | words, history
