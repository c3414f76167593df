"""`hil ilc`, and the commands for the tables that it stores."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from hil.cli import options as o
from hil.errors import BadInput, Refused

app = typer.Typer(add_completion=False)


def _result_text(figures: dict[str, Any], unit: str) -> str:
    lines = [f"Halted: {figures['halted']}."] if figures["halted"] else []
    if version := figures["feedforward"]:
        errors, best = figures["mae"], figures["best_trial"]
        lines += [
            f"Trial {best} was the best: mean error {errors[best - 1]:.4g} {unit}, "
            f"{figures['improvement']:.1%} below the first trial's {errors[0]:.4g}.",
            f"Its feedforward {version} is now active. Add `--feedforward active` to `hil run` to use it.",
        ]
    else:
        lines.append("No better feedforward was found, so the active one is unchanged.")
    return "\n".join(lines)


@app.callback(invoke_without_command=True)
def learn(
    context: typer.Context,
    rig_name: o.RigOption = o.DEFAULT_RIG,
    settings: o.SetOption = None,
    cycle: o.CycleOption = None,
    speed_column: o.SpeedColumnOption = None,
    speed_unit: o.SpeedUnitOption = None,
    trials: Annotated[int, typer.Option(metavar="N", min=1, max=10_000, help="The first included.")] = 8,
    method: Annotated[Literal["inverse", "proportional"], typer.Option(help="The update.")] = "inverse",
    gain: Annotated[
        float | None,
        typer.Option(callback=o.positive, help="The share of the error to remove per trial; by default 0.8."),
    ] = None,
    cutoff_hz: Annotated[
        float | None, typer.Option(callback=o.positive, help="Of the Q filter; by default from the model.")
    ] = None,
    level: Annotated[str | None, typer.Option(help="By default the first with a feedforward_max.")] = None,
    policy: o.PolicyOption = None,
    feedforward: Annotated[
        str, typer.Option(metavar="ID|active|none", help="The table to go on from.")
    ] = "none",
    target: Annotated[
        str | None, typer.Option(metavar="sim|can0|/dev/ttyX", help="Run each trial through the service.")
    ] = None,
    real_time: Annotated[bool, typer.Option("--real-time", help="With --target sim: no lock-step.")] = False,
    arm: Annotated[
        bool, typer.Option("--arm", help="Arm every trial without waiting for `hil arm`.")
    ] = False,
    seed: o.SeedOption = 0,
    as_json: o.JsonOption = False,
) -> None:
    """Learn a feedforward for a repeated trace, on the simulator unless --target says otherwise."""
    if context.invoked_subcommand:
        if any(
            getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE"
            for name in context.params
        ):
            raise BadInput(f"Put the options after `hil ilc {context.invoked_subcommand}`.")
        return
    from hil.home import Home
    from hil.ilc import session
    from hil.ilc.learning import Law
    from hil.rigs.rig import load_rig
    from hil.service.plan import SIMULATOR, RunOptions
    from hil.service.review import require_named_trace

    rig = load_rig(rig_name, settings or ())
    target = target or (SIMULATOR if real_time else None)
    fast = target == SIMULATOR and not real_time
    live = RunOptions(target=target, fast=fast, arm=arm, seed=seed) if target else None
    series = session.Series(trials, Law(method, gain, cutoff_hz, level), live, policy, feedforward, seed)
    if series.hardware:
        require_named_trace(rig, cycle)
    figures = session.learn(Home(), rig, rig.reference(cycle, speed_column, speed_unit), series, o.notice)
    o.emit(as_json, figures, _result_text(figures, rig.kind.outputs[0].unit))
    if figures["halted"]:
        raise typer.Exit(1)


@app.command("list")
def list_tables(rig_name: o.RigOption = o.DEFAULT_RIG, as_json: o.JsonOption = False) -> None:
    """Show the rig's stored tables."""
    from hil.home import Home
    from hil.ilc.store import listing
    from hil.rigs.rig import load_rig

    rig = load_rig(rig_name)
    rows = listing(Home(), rig)
    lines = [
        f"{row['id']}  {row['status']:11}  {'hardware' if row['hardware'] else 'simulator':9}  {row['trace']}: "
        f"{row['first_mae']:.4g} to {row['mae']:.4g} {rig.kind.outputs[0].unit} in {row['trials']} trials, "
        f"policy {row['policy'] or 'none'}"
        for row in rows
    ]
    o.emit(as_json, {"feedforwards": rows}, "\n".join(lines) or f"{rig.config.name} has no feedforward yet.")


@app.command()
def rollback(
    rig_name: o.RigOption = o.DEFAULT_RIG,
    settings: o.SetOption = None,
    cycle: o.CycleOption = None,
    speed_column: o.SpeedColumnOption = None,
    speed_unit: o.SpeedUnitOption = None,
    target: Annotated[str, typer.Option(help="Any wire, for the tables learned on hardware.")] = "sim",
    to: Annotated[str | None, typer.Option(metavar="ID|none", help="By default the previous one.")] = None,
    as_json: o.JsonOption = False,
) -> None:
    """Return to a trace's previous table. The one that it leaves stays out, and fades from a running service."""
    from hil.audit import audited
    from hil.home import Home
    from hil.ilc.live import withdraw
    from hil.ilc.store import versions_of
    from hil.rigs.rig import load_rig
    from hil.service.plan import SIMULATOR

    home, rig = Home(), load_rig(rig_name, settings or ())
    reference, hardware = rig.reference(cycle, speed_column, speed_unit), target != SIMULATOR
    versions, where = versions_of(home, rig, reference, hardware), "hardware" if hardware else "the simulator"
    with audited(home, "ilc rollback", rig=rig.config.name, trace=reference.name, to=to) as details:
        if (left := versions.index().active) is None and to is None:
            raise Refused(f"No feedforward is active for {reference.name} on {where}. See `hil ilc list`.")
        version = details["feedforward"] = versions.rollback(to)
        withdrawn = details["withdrawn"] = left is not None and left != version and withdraw(home, left)
    if withdrawn:
        o.notice(f"Feedforward {left} fades out of the running service, which goes on without any.")
    o.emit(
        as_json,
        {"feedforward": version, "withdrawn": withdrawn},
        f"Active for {reference.name} on {where}: {version or 'none'}.",
    )


@app.command()
def export(
    version: Annotated[str, typer.Argument(metavar="ID")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new CSV file.")],
    rig_name: o.RigOption = o.DEFAULT_RIG,
) -> None:
    """Write a table as CSV, to plot it or to use it in another controller."""
    import numpy as np

    from hil.home import Home
    from hil.ilc.store import Feedforward, find
    from hil.rigs.rig import load_rig

    stored = Feedforward.read(*find(Home(), load_rig(rig_name), version))
    with out.open("x", encoding="utf-8") as file:
        np.savetxt(file, stored.table, "%.10g", ",", header=",".join(stored.header.columns), comments="")
    print(f"Wrote {o.counted(len(stored.table), 'row')} to {out}.")
