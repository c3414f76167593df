"""A node's status line and its TensorBoard curves."""

import sys
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from hil.node.messages import Offer
from hil.service.display import LINE_EVERY_S, StatusLine
from policies.learning.task import Transitions

POINT_EVERY_S = 1.0
RIG_SILENT_S = 10.0
# Someone who keeps knocking must not fill the screen.
REPEAT_AFTER_S = 60.0
_AVERAGED = ("reward", "error", "fallback", "terminated")


class Progress:
    """Curves are drawn over the number of transitions. After a resume, those that were lost are purged."""

    def __init__(self, folder: Path, hold_s: float, unit: str) -> None:
        self._writer, self._line = EventFileWriter(str(folder), flush_secs=5), StatusLine()
        self._hold_s, self._unit = hold_s, unit
        self._sums, self._count = np.zeros(len(_AVERAGED)), 0
        self._means: dict[str, float] = {}
        self._heard: dict[str, float] = {}
        self._said: dict[str, float] = {}
        self._drawn: Mapping[str, float] = {}
        self._point_at = self._line_at = 0.0

    def resume(self, metrics: Mapping[str, float]) -> None:
        step, self._drawn = int(metrics["transitions"]), metrics
        start = SessionLog(status=SessionLog.START)
        self._writer.add_event(Event(wall_time=time.time(), step=step + 1, session_log=start))
        if step:
            self.say(f"Carrying on from {step} transitions and {metrics['updates']} updates.")

    def say(self, text: str) -> None:
        now = time.monotonic()
        self._said = {said: at for said, at in list(self._said.items())[-100:] if now < at + REPEAT_AFTER_S}
        if text not in self._said:
            self._said[text] = now
            self._line.say("".join(filter(str.isprintable, text)))

    def heard(self, rig: str, offer: Offer) -> None:
        if rig not in self._heard:
            self.say(f"Rig {rig} is connected.")
        self._heard[rig] = time.monotonic()
        if offer.verdict:
            self.say(f"Rig {rig} refuses the newest policy: {offer.verdict.replace(f' {offer.seen}', '')}")

    def arrived(self, transitions: Transitions) -> None:
        values = np.column_stack([transitions[name] for name in _AVERAGED])
        values = values[np.isfinite(values).all(axis=1)]
        self._sums, self._count = self._sums + values.sum(axis=0), self._count + len(values)

    def show(self, metrics: Mapping[str, float], updates_due: int, at_once: bool = False) -> None:
        now = time.monotonic()
        if now < self._point_at and not at_once:
            return
        self._point_at = now + POINT_EVERY_S
        self._heard = {rig: at for rig, at in self._heard.items() if now < at + RIG_SILENT_S}
        if self._count:
            self._means = dict(zip(_AVERAGED, (self._sums / self._count).tolist(), strict=True))
            self._sums, self._count = 0 * self._sums, 0
        changed, self._drawn = metrics != self._drawn, metrics
        if changed:
            curves = {
                f"learner/{name}": value for name, value in {**metrics, "updates_due": updates_due}.items()
            }
            curves |= {f"rig/{name}": value for name, value in self._means.items()}
            summary = Summary(
                value=[Summary.Value(tag=tag, simple_value=value) for tag, value in curves.items()]
            )
            self._writer.add_event(
                Event(wall_time=time.time(), step=int(metrics["transitions"]), summary=summary)
            )
        parts = [
            f"{len(self._heard)} connected",
            f"{metrics['transitions']} transitions ({metrics['transitions'] * self._hold_s / 60:.1f} min)",
            f"{metrics['updates']} updates, {updates_due} due",
            *([f"error {self._means['error']:.3g} {self._unit}"] if self._means else []),
        ]
        if sys.stderr.isatty():
            self._line.say(" | ".join(parts), end="")
        elif changed and now >= self._line_at:
            self._line_at = now + LINE_EVERY_S
            self._line.say(" | ".join(parts))

    def close(self) -> None:
        self._line.say("", end="")
        self._writer.close()
