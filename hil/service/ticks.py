"""The rig's part in the supervisor's ticks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from firmware_bridge.drives import Array, Drives
from hil.rigs.rig import Rig
from hil.service.drives import SimulatedDrives
from hil.service.timing import MEASURES, QUANTILES, count_tick, find_quantiles, new_timing
from hil.supervision import judge_answer, judge_feedback
from hil.totals import add_tick, totals_dtype
from hil.world import new_world
from safety.core.records import Record, as_floats, field_view, new_record

# A batch bounds both what a killed supervisor loses and how long sending one takes.
BATCH_S, BATCH_TICKS_MAX, LOCK_STEP_BATCH_TICKS = 0.05, 32, 256


def _finish(
    w: Record, truth: Array, batch: Array, row: int, latency_s: float, lateness_s: float, missed: int
) -> int:
    result = w.tick.result
    result.latency_us, result.lateness_us, result.missed = 1e6 * latency_s, 1e6 * lateness_s, missed
    count_tick(w.timing, result.latency_us, result.lateness_us, missed)
    for output in range(len(truth)):
        result.truth[output] = truth[output]
    if w.tick.sensed.running:
        add_tick(w.totals, w.tick, w.guard.torque_max)
    batch[row] = w.tick
    return -1 if w.guard.event_count else int(w.guard.state)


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
        self._find_quantiles, self._quantiles = (
            rig.bind(find_quantiles, w),
            field_view(w, "timing.quantiles")[0],
        )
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
        self._find_quantiles()
        rows = zip(MEASURES, self._quantiles.tolist(), strict=True)
        return {measure: dict(zip(QUANTILES, row, strict=True)) for measure, row in rows}
