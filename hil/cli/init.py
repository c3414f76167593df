"""`hil init`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from firmware_bridge.registry import DEFAULT_PROTOCOL, PROTOCOLS
from hil.cli import options as o
from hil.errors import BadInput


def command(
    path: Annotated[
        Path | None,
        typer.Argument(help="The rig file to write, by default bench.toml; with --python, a folder."),
    ] = None,
    protocol: Annotated[
        str, typer.Option("--protocol", "--drive", help=f"One of {', '.join(PROTOCOLS)}.")
    ] = DEFAULT_PROTOCOL,
    rig: Annotated[str, typer.Option("--rig", help="The bundled rig to begin from.")] = "single-drive",
    python: Annotated[
        bool, typer.Option("--python", help="Write a template for a plant of your own.")
    ] = False,
    as_json: o.JsonOption = False,
) -> None:
    """Write a commented rig file for your drives. It arms only the emulator until you have edited it."""
    if python:
        _write_template(path or Path(), protocol, as_json)
    else:
        _write_rig_file(path or Path("bench.toml"), rig, protocol, as_json)


def _write_template(folder: Path, protocol: str, as_json: bool) -> None:
    from hil.rigs.template import write_template

    if protocol != DEFAULT_PROTOCOL:
        raise BadInput(
            "--python writes no [link] table: copy one from a file that `hil init --protocol` writes"
        )
    laws, file = write_template(folder)
    steps = f"Wrote {laws} and {file}; docs/own-rig.md explains them. Try them with:"
    run = f"hil run --rig {shlex.quote(str(file))} --fast"
    o.emit(as_json, {"file": str(file), "laws": str(laws)}, f"{steps}\n  {run}")


def _write_rig_file(file: Path, rig: str, protocol: str, as_json: bool) -> None:
    from hil.commissioning.rig_file import rig_file

    text = rig_file(rig, protocol, file.stem)
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise BadInput(f"{file} exists already, and was left as it is: name another file") from None
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from None
    options = f"--rig {shlex.quote(str(file))} --target {'/dev/ttyACM0' if protocol == 'vesc' else 'can0'}"
    steps = f"Wrote {file}. Edit it as its first lines say, then:\n  hil check {options}\n  hil jog {options}"
    o.emit(as_json, {"file": str(file), "protocol": protocol}, steps)
