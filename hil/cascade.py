"""The loop's side of a tick: at each level the base law, then the actor's head, then the bounded sum.

`w` is a world (`hil.world`). On a tick where the actor decides, the caller interleaves it:

    begin_tick(w)                       # true if a decision is due: observation and first base are ready
    take_action(w, level, residual)     # for each level; makes the next level's base ready
    end_tick(w)
"""

from math import isfinite

import numpy as np

from firmware_bridge.drives import Array
from hil.rigs.laws import base_law, level_count, level_start, observe, to_commands, update
from safety.core.records import Dtype, Record, Shape, fields


def control_dtype(shape: Shape) -> Dtype:
    return np.dtype(
        fields("memory blank_memory", kind=shape.memory)
        + fields("arming decision blend blend_s share")
        # `share` is 0 for a policy in shadow, and `faded` is the action that a blend is leaving.
        + fields("relative span held faded feedforward base_only", shape.level_outputs)
    )


def apply_level(w: Record, level: int) -> None:
    """Eq. 2, 3 and 14 of Staessens et al. (2023): u = base + β a (base, or the level's scale) + feedforward."""
    c, x, answer = w.control, w.tick.sensed, w.tick.answer
    for index in range(level_start(level), level_start(level + 1)):
        action = c.blend * c.share * c.held[index] + (1.0 - c.blend) * c.faded[index]
        base = answer.base[index]
        answer.action[index] = action
        answer.feedforward[index] = x.feedforward_authority * c.feedforward[index]
        residual = action * x.authority * x.beta[index] * (base if c.relative[index] else c.span[index])
        answer.applied[index] = base + residual + answer.feedforward[index]


def prepare_level(w: Record, level: int) -> None:
    base_law(level, w.p, w.tick.sensed, w.control.memory, w.tick.answer.applied, w.tick.answer.base)


def begin_tick(w: Record) -> bool:
    """Either run the whole cascade with the held action, or get ready for a decision and return true."""
    c, x, answer = w.control, w.tick.sensed, w.tick.answer
    answer.tick = x.tick
    answer.decided = 0.0
    if not x.running:
        return False
    if c.arming != x.arming:
        c.arming = x.arming
        c.memory = c.blank_memory
        c.blend = 1.0
        for index in range(len(c.held)):
            c.held[index] = 0.0
    if c.blend < 1.0:
        c.blend = min(1.0, c.blend + x.dt / c.blend_s)
    if c.decision == x.decision:
        for level in range(level_count()):
            prepare_level(w, level)
            apply_level(w, level)
        return False
    c.decision = x.decision
    answer.decided = 1.0
    answer.actor_failed = 0.0
    observe(w.p, x, c.memory, answer.observation)
    for value in answer.observation:
        if not isfinite(value):  # a network can turn NaN into a plausible number
            answer.actor_failed = 1.0
    prepare_level(w, 0)
    return True


def take_action(w: Record, level: int, residual: Array) -> None:
    """Hold this level's part of `residual`. After a value that is no action, the last good one fades out."""
    c, answer = w.control, w.tick.answer
    for index in range(level_start(level), level_start(level + 1)):
        answer.proposed[index] = residual[index]
        if not isfinite(residual[index]):
            answer.actor_failed = 1.0
        elif not answer.actor_failed:
            c.held[index] = min(max(residual[index], -1.0), 1.0)
    apply_level(w, level)
    if level + 1 < level_count():
        prepare_level(w, level + 1)


def command_drives(w: Record) -> None:
    x, answer = w.tick.sensed, w.tick.answer
    to_commands(w.p, x, answer.applied, answer.command)
    answer.memory = w.control.memory
    update(w.p, x, w.control.memory, answer.applied)


def end_tick(w: Record) -> None:
    """Complete the answer with the base-only command and the drive command, and advance the memory."""
    c, x = w.control, w.tick.sensed
    if x.running:
        for level in range(level_count()):
            base_law(level, w.p, x, c.memory, c.base_only, c.base_only)
        to_commands(w.p, x, c.base_only, w.tick.answer.base_command)
        command_drives(w)


def change_policy(w: Record, share: float) -> None:
    """Blend from the action in force to whatever is decided next."""
    c = w.control
    for index in range(len(c.held)):
        c.faded[index] = w.tick.answer.action[index]
        c.held[index] = 0.0
    c.share = share
    c.blend = 0.0
    w.tick.answer.actor_failed = 0.0


def look_up_feedforward(w: Record, table: Array) -> None:
    """Interpolate a table of evenly spaced rows, each a trace time and then every level output."""
    rows = len(table)
    position = w.tick.sensed.trace_s * (rows - 1) / table[-1, 0] if rows > 1 else 0.0
    row = min(int(position), rows - 1)
    after, part = min(row + 1, rows - 1), min(position - row, 1.0)
    for index in range(len(w.control.feedforward)):
        w.control.feedforward[index] = table[row, 1 + index] + part * (
            table[after, 1 + index] - table[row, 1 + index]
        )
