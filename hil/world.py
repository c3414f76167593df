"""A world: one record with everything that a tick reads and writes, so that compiled code takes one pointer.

Each process has its own, and fills in only its part. The batch simulator runs all parts on one.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from firmware_bridge.drives import Array, Feedback
from hil.cascade import control_dtype
from hil.reference import Reference, follower_dtype
from hil.rigs.rig import Rig
from hil.tables import flatten
from policies.policy import Policy
from safety.core.records import Dtype, Record, field_view, new_record, tick_dtype
from safety.limits import new_guard

FAMILIAR_MARGIN = 0.15


def dtype_of(values: Mapping[str, Any]) -> Dtype:
    """The record type that holds a tree of numbers and arrays."""
    parts: list[Any] = []
    for name, value in values.items():
        if isinstance(value, Mapping):
            parts.append((name, dtype_of(value)))
        elif value is not None:
            kind = value.dtype if isinstance(value, np.ndarray) else np.float64
            parts.append((name, kind, np.shape(value)))
    # numba wants aligned fields, and no empty record.
    return np.dtype(parts or [("unused", np.float64)], align=True)


def record_of(values: Mapping[str, Any]) -> Record:
    record = new_record(dtype_of(values))
    for key, value in flatten(values):
        if value is not None:
            field_view(record, key)[...] = value
    return record


def controller_parameters(rig: Rig) -> Record:
    values = {
        "model": rig.model.model_dump(),
        "gains": rig.gains.model_dump(),
        "fixed": rig.kind.constants(rig.model),
    }
    return record_of(values)


def new_world(rig: Rig, measures: Iterable[Feedback] = Feedback, **more: Record) -> Record:
    """A disarmed world at the rig's configured bounds, with no policy. `more` adds parts."""
    shape = rig.shape
    parts = {
        "tick": new_record(tick_dtype(shape)),
        "guard": new_guard(shape, rig.limits, measures),
        "follower": new_record(follower_dtype(shape)),
        "control": new_record(control_dtype(shape)),
        **more,
        "p": controller_parameters(rig),
    }
    w = new_record(np.dtype([(name, part.dtype) for name, part in parts.items()], align=True))
    for name, part in parts.items():
        w[name] = part

    w.tick.sensed.beta = rig.per_output(rig.bounds.beta)
    w.tick.sensed.gains = list(rig.gain_values.values())
    w.guard.relative = w.control.relative = rig.per_output(rig.bounds.relative)
    w.guard.span = w.control.span = [signal.scale for signal in rig.level_outputs]
    w.guard.feedforward_max = rig.per_output([level.feedforward_max for level in rig.level_settings])
    w.control.blend_s = rig.config.residual.blend_s
    w.follower.hold_ticks = rig.hold_ticks
    w.follower.preview_s = rig.kind.preview_s
    w.follower.lead_in = [envelope.lead_in_per_s for envelope in rig.envelope]
    return w


def beta_for(rig: Rig, policy: Policy | None, allowed: Sequence[float] | None = None) -> Array:
    """Per level output. A policy acts neither beyond the β that it was trained for, nor beyond what is allowed."""
    allowed = allowed or rig.bounds.beta
    beta: Array = rig.per_output(np.minimum(allowed, policy.bounds.beta if policy else allowed))
    return beta


def familiar_range(rig: Rig, policy: Policy | None) -> tuple[Array, Array]:
    """The policy's training range with a margin. One that is exploring has none."""
    scale = np.array([signal.scale for signal in rig.kind.observation], float)
    if policy is None or policy.training_range is None:
        return -np.inf * scale, np.inf * scale
    low, high = np.array(policy.training_range.low), np.array(policy.training_range.high)
    margin = FAMILIAR_MARGIN * np.maximum(high - low, scale)
    return low - margin, high + margin


def admit_policy(rig: Rig, w: Record, policy: Policy) -> None:
    """Tell the supervisor's side of a world about the policy that will act."""
    w.tick.sensed.beta = beta_for(rig, policy)
    w.guard.familiar_low, w.guard.familiar_high = familiar_range(rig, policy)


def repeats_smoothly(rig: Rig, reference: Reference) -> bool:
    """A trace can be run again without a pause only if it ends where it began."""
    step = np.abs(reference.values[-1] - reference.values[0])
    return bool(np.all(step <= [envelope.lead_in_per_s * rig.period_s for envelope in rig.envelope]))


def no_feedforward(rig: Rig) -> Array:
    return np.zeros((1, 1 + rig.shape.level_outputs))
