"""`hil bench`"""

from typing import Annotated

import typer

from hil.cli import options as o

RATES_HZ = (50.0, 250.0, 1000.0, 2000.0, 4000.0, 8000.0)
PHASES_AT_HZ = 1000.0


def command(
    rig: o.RigOption = o.DEFAULT_RIG,
    settings: o.SetOption = None,
    rate: Annotated[
        list[float] | None, typer.Option(metavar="HZ", help="Repeat it for several rates.")
    ] = None,
    duration: Annotated[float, typer.Option(metavar="S", callback=o.positive, help="At each rate.")] = 5.0,
    as_json: o.JsonOption = False,
) -> None:
    """Find the rate that this computer holds, and where a tick's time goes.

    It runs all processes on the simulator with the actor on every tick, and an empty loop for comparison.
    A wire adds its own time: see `hil check`. Keep the computer as busy as it will be on the bench.
    """
    from hil.bench.floor import measure_floor
    from hil.bench.measure import at_rate, holds, measure_service
    from hil.rigs.rig import load_rig
    from hil.service.display import granted_text

    loaded = load_rig(rig, settings or ())
    rigs = {rate_hz: at_rate(loaded, rate_hz) for rate_hz in sorted(rate or RATES_HZ)}
    rows, lines = (
        [],
        [f"{'rate Hz':>8} {'latency µs':>14} {'lateness µs':>14} {'missed':>8} {'floor':>8} {'CPU':>6}"],
    )
    lines.append(f"{'':8} {'p50    p99':>14} {'p50    p99':>14}")
    for rate_hz, timed in rigs.items():
        o.notice(f"Measuring {rate_hz:g} Hz…")
        floor, run = measure_floor(rate_hz, duration), measure_service(timed, duration)
        kept = ("latency_us", "lateness_us", "missed_share", "cpu_share")
        rows.append(
            {"rate_hz": rate_hz, "holds": holds(run, floor), "floor": floor} | {key: run[key] for key in kept}
        )
        times = " ".join(
            f"{run[key]['p50']:7.0f}{run[key]['p99']:7.0f}" for key in ("latency_us", "lateness_us")
        )
        shares = (
            f"{run['missed_share']:8.2%} {floor['missed_share']:8.2%} {run['cpu_share'] or float('nan'):6.0%}"
        )
        lines.append(f"{rate_hz:8g} {times} {shares}  {'holds' if rows[-1]['holds'] else 'does NOT hold'}")

    highest = max((hz for hz, row in zip(rigs, rows, strict=True) if row["holds"]), default=None)
    phases_hz = min(rigs, key=lambda rate_hz: abs(rate_hz - PHASES_AT_HZ))
    phases = measure_service(rigs[phases_hz], duration, timed_phases=True)["phases_us"]
    lines += [
        "",
        f"A tick at {phases_hz:g} Hz, median µs:",
        *(f"{us:8.1f}  {name}" for name, us in phases.items()),
    ]
    verdict = (
        f"The highest rate that holds here is {highest:g} Hz."
        if highest
        else "None of these rates holds here."
    )
    lines += ["", granted_text(run["granted"]), verdict]
    result = {"rates": rows, "highest_hz": highest, "phases_us": phases, "granted": run["granted"]}
    o.emit(as_json, result, "\n".join(lines))
