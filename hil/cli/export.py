"""`hil export`"""

import math
from pathlib import Path
from typing import Annotated

import typer

from hil.cli import options as o
from hil.errors import BadInput

_ALIASES = {"mdf": "mf4", "mdf4": "mf4", "matlab": "mat"}


def command(
    run: o.RunArgument = "last",
    out: Annotated[Path | None, typer.Option("--out", "-o", help="By default named after the run.")] = None,
    kind: Annotated[
        str | None,
        typer.Option("--format", metavar="csv|parquet|mf4|mat|mcap", help="By default --out's suffix."),
    ] = None,
    columns: Annotated[
        list[str] | None, typer.Option("--columns", help="Columns or fields, separated by commas.")
    ] = None,
    start: Annotated[
        float | None, typer.Option("--start", metavar="S", help="From this time of the run.")
    ] = None,
    end: Annotated[
        float | None, typer.Option("--end", metavar="S", help="Up to this time of the run.")
    ] = None,
    force: o.ForceOption = False,
    as_json: o.JsonOption = False,
) -> None:
    """Convert a run to CSV, Parquet, MDF4, MAT or a single MCAP file, with units."""
    from hil.recording import open_run
    from hil.recording.export import export

    opened = open_run(run)
    names = [name.strip() for text in columns or () for name in text.split(",") if name.strip()]
    span = (-math.inf if start is None else start), (math.inf if end is None else end)
    files, ticks = export(opened, _target(out, kind, opened.name), names, *span, overwrite=force)
    for damage in opened.damage:
        o.notice(f"Left out: {damage}")
    written = " and ".join(map(str, files))
    o.emit(
        as_json,
        {"files": files, "ticks": ticks, "damage": opened.damage},
        f"Wrote {ticks:,} ticks to {written}.",
    )
    if opened.damage:
        raise typer.Exit(1)


def _target(out: Path | None, kind: str | None, run_name: str) -> Path:
    kind = kind and kind.lower().lstrip(".")
    suffix = f".{_ALIASES.get(kind, kind)}" if kind else None
    if out is None or out.is_dir():
        return (out or Path()) / (run_name.removesuffix(".mcap") + (suffix or ".csv"))
    if suffix and out.suffix and out.suffix.lower() != suffix:
        raise BadInput(f"--format {kind} does not agree with the name {out}. End the name with {suffix}.")
    return out if out.suffix else out.with_suffix(suffix or ".csv")
