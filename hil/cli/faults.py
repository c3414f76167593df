"""`hil faults`"""

import csv
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from hil.cli import options as o
from hil.errors import BadInput


def command(
    rig: o.RigOption = o.DEFAULT_RIG,
    settings: o.SetOption = None,
    injections: Annotated[int | None, typer.Option(min=0, help="By default one of each kind.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Faults whose name has this text.")
    ] = None,
    hostile: Annotated[int, typer.Option(min=0, help="Hostile policies to try on the simulator.")] = 60,
    healthy_hours: Annotated[float, typer.Option(min=0, max=1e5, help="Simulated hours at 2 % noise.")] = 2.0,
    cycle: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="More traces for those hours.")
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, max=64, help="Benches at once.")] = 2,
    out: Annotated[
        Path | None, typer.Option(help="The table, as CSV. By default in the home's faults/.")
    ] = None,
    seed: o.SeedOption = 0,
    as_json: o.JsonOption = False,
) -> None:
    """Inject faults into the real processes on emulated drives, and check each reaction and its time.

    Then try hostile policies, and healthy running under noise, on the simulator. No real drive is ever armed.
    """
    from dataclasses import asdict

    from rich.console import Console
    from rich.progress import track

    from hil.faults import table
    from hil.faults.campaign import run_campaign, schedule
    from hil.faults.catalogue import catalogue
    from hil.faults.healthy import healthy_running
    from hil.faults.hostile import hostile_policies
    from hil.home import Home
    from hil.lifecycle.selection import find_policy
    from hil.rigs.rig import load_rig

    interrupted: list[str] = []

    def progress(items: Any, text: str, total: int | None) -> list[Any]:
        """Ctrl-C keeps what is done, and fails the command."""
        done: list[Any] = []
        try:
            for item in track(items, text, total, console=Console(stderr=True), transient=True):
                done.append(item)
        except KeyboardInterrupt:
            items.close()
            interrupted.append(text)
        return done

    home, loaded = Home(), load_rig(rig, settings or ())
    known = catalogue(loaded)
    names = [name for name in known if not only or any(text.lower() in name.lower() for text in only)]
    if not names:
        raise BadInput("No fault has that in its name. This rig has:\n  " + "\n  ".join(known))
    for trace in cycle or ():
        loaded.reference(trace)
    order = schedule(names, len(names) if injections is None else injections, seed)
    result: dict[str, Any] = {"evidence": "emulated drives and a simulated plant"}
    lines, failures = [], 0

    if order:
        path = out or home.create().folder / "faults" / f"{time.strftime('%Y%m%d-%H%M%S')}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="", encoding="utf-8") as file:
            done = progress(run_campaign(loaded, order, seed, jobs), "Injecting faults", len(order))
            csv.writer(file).writerows([table.HEADER, *table.rows(done)])
        wrong, late = sum(not run.as_expected for run in done), sum(not run.in_time for run in done)
        failures += wrong + late
        result |= {
            "injections": [asdict(run) for run in done],
            "wrong": wrong,
            "late": late,
            "table": str(path),
        }
        lines += [table.as_text(table.rows(done)), ""]
        lines.append(
            f"{len(done)} injections of {len(table.rows(done))} kinds: {wrong} wrong, {late} late. Saved in {path}"
        )
    if hostile and not interrupted:
        verdicts = progress(hostile_policies(loaded, hostile, seed), "Hostile policies", hostile)
        if not verdicts:
            raise typer.Abort
        worst, passed = max(verdicts, key=lambda v: v.closest), sum(v.passed_limit for v in verdicts)
        failures += passed
        result["hostile"] = {"policies": len(verdicts), "passed_a_limit": passed, "worst": asdict(worst)}
        nearest = f"{worst.signal} at {worst.closest:.1%} of its limit ({worst.kind})"
        lines.append(f"{len(verdicts)} hostile policies: {passed} passed a limit. The closest was {nearest}.")
    if healthy_hours and not interrupted:
        policy, _ = find_policy(home, loaded, None)
        spells = progress(
            healthy_running(loaded, policy, healthy_hours, cycle or (), seed), "Healthy running", None
        )
        hours, stops = (
            sum(s.hours for s in spells),
            [f"{s.cycle}: {s.false_stop}" for s in spells if s.false_stop],
        )
        failures += len(stops)
        result["healthy"] = {"hours": hours, "false_stops": stops}
        lines += [f"{hours:.1f} simulated hours at 2 % noise: {len(stops)} false stops.", *stops]
    lines += ["Interrupted, so this is no pass."] * len(interrupted)
    failures += len(interrupted)
    o.emit(as_json, result | {"passed": not failures}, "\n".join(lines))
    if failures:
        raise typer.Exit(1)
