"""The reference that a rig follows, and how a tick samples it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from firmware_bridge.drives import Array
from safety.core.records import Dtype, Record, Shape, fields


@dataclass(frozen=True, eq=False)
class Reference:
    """One trial. A row of `table` is a time, then each output's value, rate and acceleration from that time on."""

    name: str
    table: Array

    @classmethod
    def linear(cls, name: str, time_s: ArrayLike, values: ArrayLike) -> "Reference":
        """Straight lines between rows. `values` has a column per output."""
        time = np.asarray(time_s, float)
        value = np.asarray(values, float).reshape(len(time), -1)
        rate = np.vstack([np.diff(value, axis=0) / np.diff(time)[:, None], np.zeros_like(value[:1])])
        return cls.smooth(name, time, value, rate, np.zeros_like(value))

    @classmethod
    def smooth(cls, name: str, time_s: Array, value: Array, rate: Array, acceleration: Array) -> "Reference":
        return cls(
            name, np.ascontiguousarray(np.column_stack([time_s - time_s[0], value, rate, acceleration]))
        )

    @property
    def time_s(self) -> Array:
        return self.table[:, 0]

    @property
    def values(self) -> Array:
        return np.hsplit(self.table[:, 1:], 3)[0]

    @property
    def rates(self) -> Array:
        return np.hsplit(self.table[:, 1:], 3)[1]

    @property
    def duration_s(self) -> float:
        return float(self.table[-1, 0])

    @cached_property
    def digest(self) -> str:
        """The same for the same trace, whatever its name."""
        return hashlib.sha256(self.table.tobytes()).hexdigest()[:16]


def follower_dtype(shape: Shape) -> Dtype:
    return np.dtype(
        fields("row hold_ticks ticks_to_decision repeats manual rejoin leading_in", kind=np.int64)
        + fields("arming trials")
        + fields("preview_s", shape.previews)
        + fields("offset lead_in setpoint", shape.outputs)
    )


def row_at(table: Array, row: int, time_s: float) -> int:
    """Search onwards from `row`, in growing strides, so that dense tables cost little."""
    stride = 1
    while row + 1 < len(table) and table[row + 1, 0] <= time_s:
        stride = 2 * stride if row + 2 * stride < len(table) and table[row + 2 * stride, 0] <= time_s else 1
        row += stride
    return row


def value_at(table: Array, row: int, output: int, outputs: int, time_s: float) -> float:
    since = min(time_s, table[-1, 0]) - table[row, 0]
    rate = table[row, 1 + outputs + output] + 0.5 * table[row, 1 + 2 * outputs + output] * since
    return float(table[row, 1 + output] + rate * since)


def remaining(offset: float, step: float) -> float:
    return offset - min(max(offset, -step), step)


def follow(f: Record, x: Record, table: Array) -> None:
    """Fill the tick's reference while running.

    Each arming leads in from the measured output to the trace's start, and the trace waits for that: played
    with an offset, it could leave the rig's limits. `rejoin` leads in to and from a manual set-point alike.
    """
    outputs = len(x.reference)
    if f.arming != x.arming:
        f.arming = x.arming
        f.row = f.ticks_to_decision = f.manual = 0
        x.trace_s = f.trials = 0.0
        f.rejoin = 1
        for output in range(outputs):
            x.reference[output] = x.output[output]
    elif not (f.manual or f.leading_in or f.rejoin):
        x.trace_s += x.dt
        if f.repeats and x.trace_s > table[-1, 0] - 1e-6:
            x.trace_s = max(0.0, x.trace_s - table[-1, 0])
            f.trials += 1.0
            f.row = f.ticks_to_decision = 0
    # The margin keeps rounding in the summed time from putting a corner one tick late.
    f.row = row_at(table, f.row, x.trace_s + 1e-6)
    f.leading_in = 0
    for output in range(outputs):
        value = f.setpoint[output] if f.manual else value_at(table, f.row, output, outputs, x.trace_s)
        offset = f.offset[output] = x.reference[output] - value if f.rejoin else f.offset[output]
        x.reference[output] = value + offset
        x.reference_rate[output] = x.reference_acceleration[output] = 0.0
        if offset != 0.0:
            f.offset[output] = remaining(offset, f.lead_in[output] * x.dt)
            if f.offset[output] != 0.0:
                x.reference_rate[output] = (f.offset[output] - offset) / x.dt
                f.leading_in = 1
    if not (f.manual or f.leading_in):
        for output in range(outputs):
            acceleration = x.reference_acceleration[output] = table[f.row, 1 + 2 * outputs + output]
            since = x.trace_s - table[f.row, 0]
            x.reference_rate[output] = table[f.row, 1 + outputs + output] + acceleration * since
    f.rejoin = 0

    if f.ticks_to_decision == 0:
        f.ticks_to_decision = f.hold_ticks
        x.decision += 1.0
        look_ahead(f, x, table)
    f.ticks_to_decision -= 1


def look_ahead(f: Record, x: Record, table: Array) -> None:
    outputs = len(x.reference)
    for index in range(len(f.preview_s)):
        time_s, row = x.trace_s + (0.0 if f.leading_in else f.preview_s[index]), f.row
        if f.repeats and time_s > table[-1, 0]:
            time_s, row = time_s % table[-1, 0], 0
        row = row_at(table, row, time_s)
        for output in range(outputs):
            value = f.setpoint[output] if f.manual else value_at(table, row, output, outputs, time_s)
            x.preview[index, output] = value + remaining(
                f.offset[output], f.lead_in[output] * f.preview_s[index]
            )
