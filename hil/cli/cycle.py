"""`hil cycle`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hil.cli import options as o
from hil.errors import Refused

if TYPE_CHECKING:
    from hil.reference import Reference
    from hil.report import Plot
    from hil.rigs.rig import Rig
    from hil.traces import SpeedTrace

Shown = tuple[dict[str, Any], list[str], list["Plot"]]


def command(
    cycle: Annotated[str, typer.Argument(metavar="NAME|FILE", help="A built-in cycle or a trace file.")],
    speed_column: o.SpeedColumnOption = None,
    speed_unit: o.SpeedUnitOption = None,
    rig: Annotated[
        str | None, typer.Option("--rig", metavar="NAME|FILE", help="Also check that this rig can follow it.")
    ] = None,
    settings: o.SetOption = None,
    plot: Annotated[Path | None, typer.Option("--plot", metavar="FILE.html", help="Draw the trace.")] = None,
    as_json: o.JsonOption = False,
) -> None:
    """Show how a trace is read. With --rig, exits 1 if that rig would refuse it."""
    from hil.report import Page
    from hil.traces.loading import NeedsRig, load_speed_trace

    # A rig takes longer to load than most traces, so it is loaded only where it is needed.
    loaded = _load_rig(rig, settings) if rig or settings else None
    if loaded and loaded.metres_per_radian is None:
        data, lines, plots = _of_reference(loaded, loaded.reference(cycle, speed_column, speed_unit))
    else:
        try:
            trace = load_speed_trace(
                cycle, speed_column, speed_unit, loaded.metres_per_radian if loaded else None
            )
        except NeedsRig:
            loaded = _load_rig(rig, settings)
            trace = load_speed_trace(cycle, speed_column, speed_unit, loaded.metres_per_radian)
        data, lines, plots = _of_speeds(trace)
    if loaded:
        data["rig"] = loaded.config.name
        data["refused"], data["notices"] = _review(loaded, loaded.reference(cycle, speed_column, speed_unit))
        lines += data["notices"] or [f"The rig {loaded.config.name} can follow it."]
    if plot:
        page = Page(data["name"], lines[0])
        for each in plots:
            page.plot(each)
        page.note(" ".join(lines[1:])).write(plot)
    o.emit(as_json, data, "\n".join(lines))
    if data.get("refused") and (rig or settings):
        raise typer.Exit(1)


def _load_rig(name: str | None, settings: list[str] | None) -> "Rig":
    from hil.rigs.rig import load_rig

    return load_rig(name or o.DEFAULT_RIG, settings or ())


def _review(rig: "Rig", reference: "Reference") -> tuple[bool, list[str]]:
    from hil.service.review import review_reference

    try:
        return False, review_reference(rig, reference)
    except Refused as refusal:
        return True, [f"The rig {rig.config.name} refuses it. {refusal}"]


def _of_speeds(trace: "SpeedTrace") -> Shown:
    from hil.report import Plot
    from hil.traces.speed_trace import KMH_PER_M_S

    slopes = float(trace.acceleration_m_s2.min()), float(trace.acceleration_m_s2.max())
    data = {
        "name": trace.name,
        "duration_s": trace.duration_s,
        "top_speed_kmh": trace.top_speed_kmh,
        "distance_km": trace.distance_km,
        "points": len(trace.time_s),
        "acceleration_m_s2": slopes,
        "notes": trace.notes,
    }
    lines = [
        f"{trace.name}: {trace.duration_s:g} s, top speed {trace.top_speed_kmh:.4g} km/h, "
        f"{trace.distance_km:.3f} km, {len(trace.time_s)} points",
        f"Acceleration from {slopes[0]:.2f} to {slopes[1]:.2f} m/s².",
        *trace.notes,
    ]
    return data, lines, [Plot("Speed", "Time (s)", "km/h").line(trace.time_s, trace.speed_m_s * KMH_PER_M_S)]


def _of_reference(rig: "Rig", reference: "Reference") -> Shown:
    """For a rig that follows something other than a speed."""
    from hil.report import Plot

    lines, plots, ranges = [f"{reference.name}: {reference.duration_s:g} s"], [], {}
    for output, values in zip(rig.kind.outputs, reference.values.T, strict=True):
        ranges[output.key] = float(values.min()), float(values.max())
        lines.append(f"{output.name} from {values.min():.4g} to {values.max():.4g} {output.unit}.")
        plots.append(Plot(output.name, "Time (s)", output.unit).line(reference.time_s, values))
    return {"name": reference.name, "duration_s": reference.duration_s, "ranges": ranges}, lines, plots
