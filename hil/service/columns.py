"""A name and unit for each value of a tick, in the order of the log's rows."""

from collections.abc import Iterator, Sequence
from typing import Any

from hil.rigs.kind import Signal
from hil.rigs.rig import Rig
from safety.core.records import Dtype, tick_dtype
from safety.events import Names

_DRIVE_UNITS = {
    "speed": "rad/s",
    "position": "rad",
    "torque": "N·m",
    "current": "A",
    "current_d": "A",
    "current_q": "A",
    "flux": "Vs",
    "dc_voltage": "V",
    "temperature": "°C",
    "age": "s",
    "smooth_speed": "rad/s",
    "expected_acceleration": "rad/s²",
}
_SCALAR_UNITS = {
    "time_s": "s",
    "dt": "s",
    "trace_s": "s",
    "loss_w": "W",
    "latency_us": "µs",
    "lateness_us": "µs",
}
_PREFIXES = {"answer.command": "asked_", "answer.base_command": "base_command_", "result.command": "command_"}


def _leaves(dtype: Dtype, parent: str = "") -> Iterator[tuple[str, str, bool]]:
    for name in dtype.names or ():
        if dtype[name].names:
            yield from _leaves(dtype[name], f"{parent}.{name}".lstrip("."))
        else:
            yield parent, name, bool(dtype[name].shape)


def _per_second(signals: Sequence[Signal], times: int = 1) -> list[Signal]:
    def unit(signal: Signal) -> str:
        stem, divided, _ = signal.unit.partition("/s")
        return f"{stem or 1}/s{('', '²', '³')[times - 1 + bool(divided)]}"

    return [Signal(signal.name, unit(signal)) for signal in signals]


def columns(rig: Rig) -> list[dict[str, Any]]:
    """`field` groups the columns of one quantity, and `label` says whose each is."""
    kind, levels = rig.kind, rig.level_outputs
    shares = [Signal(signal.name) for signal in levels]
    previews = [
        Signal(f"{round(1000 * s)}ms_{out.name}", out.unit) for s in kind.preview_s for out in kind.outputs
    ]
    labelled: dict[str, Sequence[Signal]] = {
        **dict.fromkeys(("reference", "output", "truth"), kind.outputs),
        **dict.fromkeys(("reference_rate", "output_rate"), _per_second(kind.outputs)),
        **dict.fromkeys(("derived", "derived_ahead"), kind.derived),
        **dict.fromkeys(("base", "feedforward", "applied"), levels),
        **dict.fromkeys(("beta", "proposed", "action"), shares),
        "reference_acceleration": _per_second(kind.outputs, 2),
        "preview": previews,
        "observation": kind.observation,
        "gains": [Signal(name.replace(".", "_")) for name in rig.gain_values],
    }
    memory = {signal.name: signal for signal in kind.memory}
    found = []
    for parent, name, is_array in _leaves(tick_dtype(rig.shape)):
        field = _PREFIXES.get(parent, "") + name
        if parent == "answer.memory":
            field, signals = "memory", [memory.get(name, Signal(name))]
        elif is_array:
            drives = [Signal(drive, _DRIVE_UNITS.get(name, "")) for drive in kind.drives]
            signals = list(labelled.get(name, drives))
        else:
            field = "answer_tick" if (parent, name) == ("answer", "tick") else name
            found.append({"name": field, "unit": _SCALAR_UNITS.get(name, ""), "field": field, "label": ""})
            continue
        found += [
            {"name": f"{field}_{s.key}", "unit": s.unit, "field": field, "label": s.name} for s in signals
        ]
    return found


def names(rig: Rig) -> Names:
    kind = rig.kind
    groups = kind.outputs, kind.derived, rig.level_outputs, kind.observation
    return Names(kind.drives, *(tuple(signal.key for signal in group) for group in groups))
