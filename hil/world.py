"""A world: one record with everything that a tick reads and writes, so that compiled code takes one pointer.

Each process has its own, and fills in only its part. The batch simulator runs all parts on one.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from firmware_bridge.drives import Array, Feedback
from hil.cascade import control_dtype
from hil.config import flatten
from hil.reference import Reference, follower_dtype
from hil.rigs.rig import Rig
from policies.policy import Bounds
from safety.core.records import Dtype, Record, new_record, tick_dtype
from safety.limits import new_guard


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


def field_view(record: Record, key: str) -> Any:
    """A writable array view of a dotted field, which is far quicker to use from Python than the record."""
    view = record.base
    for name in key.split("."):
        view = view[name]
    return view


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
    w.guard.relative = w.control.relative = rig.per_output(rig.bounds.relative)
    w.guard.span = w.control.span = [signal.scale for signal in rig.level_outputs]
    w.guard.feedforward_max = rig.per_output([level.feedforward_max for level in rig.level_settings])
    w.control.blend_s = rig.config.residual.blend_s
    w.follower.hold_ticks = rig.hold_ticks
    w.follower.preview_s = rig.kind.preview_s
    w.follower.lead_in = [envelope.lead_in_per_s for envelope in rig.envelope]
    return w


def policy_share(rig: Rig, bounds: Bounds) -> Array:
    """A policy never acts beyond the β that it was trained for, nor beyond the configured one."""
    pairs = zip(bounds.beta, rig.bounds.beta, strict=True)
    share: Array = rig.per_output(
        [min(1.0, trained / allowed) if allowed else 0.0 for trained, allowed in pairs]
    )
    return share


def repeats_smoothly(rig: Rig, reference: Reference) -> bool:
    """A trace can be run again without a pause only if it ends where it began."""
    step = np.abs(reference.values[-1] - reference.values[0])
    return bool(np.all(step <= [envelope.lead_in_per_s * rig.period_s for envelope in rig.envelope]))


def no_feedforward(rig: Rig) -> Array:
    return np.zeros((1, 1 + rig.shape.level_outputs))
