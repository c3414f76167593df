"""The typed records of one tick, and the guard's own.

A tick is all float64, so its bytes are at once the message to the loop, the answer and the log's row.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np

from firmware_bridge.drives import Array, Command, Feedback
from safety.core.codes import CAUSE_COUNT, SLOTS_PER_DRIVE

# Field access on a numpy record has no static type.
Record: TypeAlias = Any
Dtype: TypeAlias = np.dtype[np.void]

EVENT_CAPACITY = 64
EVENT_FIELDS = ("cause", "reaction", "index", "value", "limit")


@dataclass(frozen=True)
class Shape:
    """How many of each thing a rig has."""

    drives: int
    outputs: int
    previews: int
    derived: int
    level_outputs: int
    observations: int
    gains: int
    memory: Dtype

    @property
    def slots(self) -> int:
        """Watched signals: those of each drive, then each output's error, then the rig's derived ones."""
        return self.drives * SLOTS_PER_DRIVE + self.outputs + self.derived


def fields(names: str, shape: int | tuple[int, ...] = (), kind: Any = np.float64) -> list[Any]:
    return [(name, kind, (shape,) if isinstance(shape, int) else shape) for name in names.split()]


def new_record(dtype: Dtype) -> Record:
    return np.zeros(1, np.dtype((np.record, dtype)))[0]


def field_view(record: Record, key: str) -> Any:
    """A writable array view of a dotted field of a `new_record`: far quicker from Python than the record."""
    view = record.base
    for name in filter(None, key.split(".")):
        view = view[name]
    return view


def as_floats(record: Record, *path: str) -> Array:
    """A writable flat view of an all-float64 part of a `new_record`."""
    return cast(Array, field_view(record, ".".join(path)).view(np.float64).reshape(-1))


def command_dtype(shape: Shape) -> Dtype:
    return np.dtype(fields(" ".join(row.name.lower() for row in Command), shape.drives))


def feedback_dtype(shape: Shape) -> Dtype:
    return np.dtype(fields(" ".join(row.name.lower() for row in Feedback), shape.drives))


def sensed_dtype(shape: Shape) -> Dtype:
    return np.dtype(
        # `arming` and `decision` count up, so that a loop which skips a tick still sees that they changed.
        fields("tick time_s dt trace_s running arming decision authority feedforward_authority loss_w")
        + fields("reference reference_rate reference_acceleration output output_rate", shape.outputs)
        + fields("preview", (shape.previews, shape.outputs))
        + fields("drives", kind=feedback_dtype(shape))
        + fields("smooth_speed expected_acceleration", shape.drives)
        + fields("derived derived_ahead", shape.derived)
        + fields("beta", shape.level_outputs)
        + fields("gains", shape.gains)
    )


def answer_dtype(shape: Shape) -> Dtype:
    return np.dtype(
        fields("tick policy decided actor_failed supervisor_lost")
        + fields("observation", shape.observations)
        + fields("memory", kind=shape.memory)
        + fields("proposed action base feedforward applied", shape.level_outputs)
        + fields("command base_command", kind=command_dtype(shape))
    )


def result_dtype(shape: Shape) -> Dtype:
    return np.dtype(
        fields("state cause answered overridden interventions latency_us lateness_us missed")
        + fields("command", kind=command_dtype(shape))
        + fields("truth", shape.outputs)
    )


def tick_dtype(shape: Shape) -> Dtype:
    parts = [
        ("sensed", sensed_dtype(shape)),
        ("answer", answer_dtype(shape)),
        ("result", result_dtype(shape)),
    ]
    return np.dtype(parts)


def guard_dtype(shape: Shape) -> Dtype:
    limits = (
        fields("hold_s arming_s stop_deadline_s stop_onset_s look_ahead_s")
        + fields("fade_s return_s calm_s fallbacks_max fallback_memory_s speed_share")
        + fields("authority_cap feedforward_cap")
        + fields("low high near_low near_high persist_s", shape.slots)
        + fields("slot_cause near_cause", shape.slots, np.int64)
        + fields("reaction", CAUSE_COUNT, np.int64)
        + fields("torque_max slew_max flux_max speed_max standstill", shape.drives)
        + fields("continuous_current thermal_s", shape.drives)
        + fields("relative span feedforward_max", shape.level_outputs)
        + fields("familiar_low familiar_high", shape.observations)
    )
    state = (
        fields("state latch violation violation_slot locked_out doubted", kind=np.int64)
        + fields("event_count interventions excursions", kind=np.int64)
        + fields("in_state_s silent_s calm_for_s feedforward_calm_for_s fallbacks primed")
        + fields("beyond_s", shape.slots)
        + fields("heat last_speed frozen_from frozen_change clipped", shape.drives)
        + fields("brake_from_speed brake_from_torque regeneration", shape.drives)
        + fields("smooth_expected slow_expected slow_measured", shape.drives)
        + fields("events", (EVENT_CAPACITY, len(EVENT_FIELDS)))
    )
    # `expected` and `braking` are filled by the rig's laws before each decision.
    commands = [(name, command_dtype(shape)) for name in ("expected", "braking")]
    return np.dtype(limits + state + commands)
