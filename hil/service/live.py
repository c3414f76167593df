"""The rig file's [live] table: what may change while the service runs, and within which range."""

from collections.abc import Mapping
from math import isfinite

from hil.rigs.rig import Rig
from hil.tables import ranges_of


def configured(rig: Rig) -> dict[str, float | None]:
    """Every key that could be live, with its value at the start. No set-point means following the trace."""
    return {
        **{f"setpoint.{output.key}": None for output in rig.kind.outputs},
        **{f"beta.{level.name}": beta for level, beta in zip(rig.kind.levels, rig.bounds.beta, strict=True)},
        **{f"gains.{name}": value for name, value in rig.gain_values.items()},
    }


def live_ranges(rig: Rig) -> dict[str, tuple[float, float]]:
    """β can always be lowered. Anything else needs a range in the rig file."""
    known = configured(rig)
    given = ranges_of(rig.config.live, rig.origin, "live.")
    allowed = {f"setpoint.{key}": limits.reference for key, limits in rig.limits.outputs.items()}
    allowed |= {key: (0.0, 1.0) for key in known if key.startswith("beta.")}
    for key, (low, high) in given.items():
        if key not in known:
            raise rig.origin.error(f"live.{key}", f"unknown; choose from {', '.join(known)}")
        if key in allowed and not allowed[key][0] <= low <= high <= allowed[key][1]:
            raise rig.origin.error(f"live.{key}", "must lie within {:g} to {:g}".format(*allowed[key]))
    return {key: (0.0, value or 0.0) for key, value in known.items() if key.startswith("beta.")} | given


def out_of_range(values: Mapping[str, object], ranges: Mapping[str, tuple[float, float]]) -> str | None:
    for key, value in values.items():
        if key not in ranges:
            return f"{key:.80} cannot change while running. The rig's [live] table allows {', '.join(ranges)}"
        low, high = ranges[key]
        if not (isinstance(value, int | float) and isfinite(value) and low <= value <= high):
            return f"{key} must be a number from {low:g} to {high:g}, not {value!r:.40}"
    return None
