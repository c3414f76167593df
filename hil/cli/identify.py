"""`hil identify`"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hil.cli import options as o
from hil.errors import BadInput, Refused

if TYPE_CHECKING:
    from hil.recording.run import Run

DURATION_MAX_S = 3600


def _recorded_rig(run: "Run") -> str:
    """The file as it is now, not the log's copy, whose limits may have been tightened since."""
    path = Path(str(run.header.get("path")))
    if path.parts[-3:-1] == ("configs", "rigs") and not path.is_file():
        return path.stem
    if not path.is_file():
        raise BadInput(f"{run.name} was recorded with the rig file {path}, which is not here. Add --rig.")
    return str(path)


def command(
    log: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run's folder or name, or `last`.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="sim|can0|/dev/ttyX", help="Instead of RUN: move the rig there.")
    ] = None,
    rig: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="By default the run's rig, or dual-drive.")
    ] = None,
    settings: o.SetOption = None,
    fit: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Also fit this value of [model].")
    ] = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Take this value as known.")] = None,
    spread: Annotated[
        float, typer.Option(metavar="SHARE", help="The least half-width of the ranges written.")
    ] = 0.05,
    share: Annotated[
        float,
        typer.Option("--share", metavar="SHARE", help="The excitation's share of the envelope's speed."),
    ] = 0.5,
    duration: Annotated[
        float | None, typer.Option(metavar="S", callback=o.positive, help="Of the excitation.")
    ] = None,
    arm: o.ArmOption = False,
    seed: o.SeedOption = 0,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default RIG-identified.toml.")] = None,
    force: o.ForceOption = False,
    as_json: o.JsonOption = False,
) -> None:
    """Fit the model to a recorded run, or to a bounded excitation, and write a rig file with the result.

    It fits the delay, the values that [randomise] lists and the machines' circuits, and says which of them the
    data cannot determine.
    """
    if (log is None) == (target is None):
        raise BadInput("Give either a run to read, such as `last`, or a --target on which to move the rig.")
    for name, value, low, high in (
        ("share", share, 0.05, 1),
        ("spread", spread, 0, 0.5),
        ("duration", duration or 5, 5, DURATION_MAX_S),
    ):
        if not low <= value <= high:
            raise BadInput(f"--{name}: choose from {low:g} to {high:g}.")
    from hil.design.identified import describe, rig_entries
    from hil.design.identify import identify, keys_to_fit
    from hil.design.rig_file import output_path, write_rig_file
    from hil.recording import open_run
    from hil.rigs.rig import load_rig

    run = None if log is None else open_run(log)
    loaded = load_rig(rig or (o.DEFAULT_RIG if run is None else _recorded_rig(run)), settings or [])
    # Mistakes are found before anything moves.
    path = output_path(loaded, out, "identified", force)
    keys_to_fit(loaded, fit or [], keep or [])
    if run is None:
        from hil.design.excitation import excite
        from hil.service.plan import SIMULATOR, RunOptions

        options = RunOptions(target=target or SIMULATOR, fast=target == SIMULATOR, arm=arm, seed=seed)
        run = open_run(excite(loaded, options, share, duration))

    result = identify(loaded, run, fit or [], keep or [])
    for damage in run.damage:
        o.notice(damage)
    data = asdict(result) | {"log": str(run.path), "evidence": run.evidence, "out": None}
    text = f"Run {run.name}, {run.evidence} evidence.\n{describe(result)}"
    try:
        if result.problem:
            raise Refused(f"{result.problem} No rig file is written.")
        values, notes = rig_entries(loaded, result, spread, physical=run.evidence == "physical")
        heading = [f"Written by `hil identify` from run {run.name} ({run.evidence} evidence)."]
        write_rig_file(path, loaded, settings or [], heading, values, notes)
        data["out"], text = str(path), f"{text}\n\nWrote {path}. Next: hil tune --rig {path}"
    finally:
        o.emit(as_json, data, text)
