"""The rig's part in the supervisor's ticks, and their statistics."""

from collections.abc import Callable
from math import log
from typing import Any

import numpy as np

from firmware_bridge.drives import Array, Drives
from hil.rigs.rig import Rig
from hil.service.drives import SimulatedDrives
from hil.supervision import judge_answer, judge_feedback
from hil.totals import add_tick, totals_dtype
from hil.world import new_world
from safety.core.records import Record, as_floats, field_view, fields, new_record

# Times are counted in bins 2 % wide, up to about a minute, so that memory stays flat however long the run.
BINS, BINS_PER_E, FINEST_US = 1024, 50.0, 0.1
QUANTILES = {"p50": 0.5, "p99": 0.99, "p999": 0.999}
# A batch bounds both what a killed supervisor loses and how long sending one takes.
BATCH_S, BATCH_TICKS_MAX, LOCK_STEP_BATCH_TICKS = 0.05, 32, 256


def count(w: Record, which: int, microseconds: float) -> None:
    index = int(BINS_PER_E * log(1.0 + microseconds / FINEST_US))
    w.timing.counts[which, min(index, BINS - 1)] += 1.0
    w.timing.longest[which] = max(w.timing.longest[which], microseconds)


def _finish(
    w: Record, truth: Array, batch: Array, row: int, latency_s: float, lateness_s: float, missed: int
) -> int:
    result = w.tick.result
    result.latency_us, result.lateness_us, result.missed = 1e6 * latency_s, 1e6 * lateness_s, missed
    count(w, 0, result.latency_us)
    count(w, 1, result.lateness_us)
    w.timing.ticks += 1.0
    w.timing.missed += missed
    for output in range(len(truth)):
        result.truth[output] = truth[output]
    if w.tick.sensed.running:
        add_tick(w.totals, w.tick, w.guard.torque_max)
    batch[row] = w.tick
    return -1 if w.guard.event_count else int(w.guard.state)


def new_timing() -> Record:
    return new_record(np.dtype(fields("ticks missed") + fields("longest", 2) + fields("counts", (2, BINS))))


def percentiles(counts: Array, longest: float) -> dict[str, float]:
    """The upper edge of the bin that holds each quantile."""
    below = counts.cumsum()
    bins = below.searchsorted([quantile * below[-1] for quantile in QUANTILES.values()])
    edges = np.minimum(FINEST_US * np.expm1((bins + 1) / BINS_PER_E), longest)
    return dict(zip([*QUANTILES, "max"], np.append(edges, longest).round(1).tolist(), strict=True))


class RigTicks:
    """`between` holds what is to be done once after each tick."""

    def __init__(
        self, rig: Rig, drives: Drives, table: Array, lock_step: bool, send: Callable[[str, object], None]
    ) -> None:
        parts = {"totals": new_record(totals_dtype(rig.shape)), "timing": new_timing()}
        self.world = w = new_world(rig, drives.capabilities.measures, **parts)
        self._simulator = drives if isinstance(drives, SimulatedDrives) else None
        self._truth = (
            self._simulator.plant.truth if self._simulator else as_floats(w, "tick", "sensed", "output")
        )
        self._feedback, self._sensed = (
            drives.feedback.data.cast("B"),
            as_floats(w, "tick", "sensed", "drives").data.cast("B"),
        )
        real_time_ticks = min(max(1, round(BATCH_S / rig.period_s)), BATCH_TICKS_MAX)
        self._batch = np.zeros(LOCK_STEP_BATCH_TICKS if lock_step else real_time_ticks, w.base.dtype["tick"])
        self._rows = self._batch.view(np.float64).reshape(len(self._batch), -1)
        self._table, self._send, self._filled, self._late_s = table, send, 0, 1.5 * rig.period_s
        self._judge_feedback = rig.bind(judge_feedback, w, table, 0.0, 0.0, 0.0)
        self._judge_answer = rig.bind(judge_answer, w, True)
        self._finish = rig.bind(_finish, w, self._truth, self._batch, 0, 0.0, 0.0, 0)
        # A first call takes milliseconds, so make it now and undo it.
        untouched = w.base.copy()
        self._judge_feedback(table, 0.0, 0.0, rig.period_s)
        self._judge_answer(True)
        self._finish(self._truth, self._batch, 0, 0.0, 0.0, 0)
        w.base[:] = untouched
        self._trace_end_s, self._trace_s = float(table[-1, 0]), as_floats(w, "tick", "sensed", "trace_s").data
        self._timing = {name: field_view(w, f"timing.{name}")[0] for name in ("counts", "longest")}
        self.between: list[Callable[[], None]] = [self._simulator.advance] if self._simulator else []

    def judge_feedback(self, tick: float, time_s: float, elapsed_s: float) -> None:
        if elapsed_s > self._late_s and self._simulator:
            self._simulator.catch_up(elapsed_s)
        self._sensed[:] = self._feedback
        self._judge_feedback(self._table, tick, time_s, elapsed_s)

    def judge_answer(self, answered: bool) -> None:
        self._judge_answer(answered)

    def finish(self, latency_s: float, lateness_s: float, missed: int) -> int:
        state: int = self._finish(self._truth, self._batch, self._filled, latency_s, lateness_s, missed)
        self._filled += 1
        if self._filled == len(self._batch):
            self.flush()
        for task in self.between:
            task()
        return state

    def trace_left_s(self) -> float:
        return self._trace_end_s - self._trace_s[0]

    def flush(self) -> None:
        if self._filled:
            self._send("ticks", self._rows[: self._filled].data)
            self._filled = 0

    def timing(self) -> dict[str, Any]:
        latency, lateness = map(percentiles, self._timing["counts"], self._timing["longest"].tolist())
        return {"latency_us": latency, "lateness_us": lateness}
