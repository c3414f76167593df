import shlex
from pathlib import Path
from typing import Annotated

import typer

from firmware_bridge.registry import DEFAULT_PROTOCOL, PROTOCOLS
from hil.cli.options import JsonOption, emit
from hil.errors import BadInput


def command(
    file: Annotated[Path, typer.Argument(help="The rig file to write.")] = Path("bench.toml"),
    protocol: Annotated[
        str, typer.Option("--protocol", "--drive", help=f"One of {', '.join(PROTOCOLS)}.")
    ] = DEFAULT_PROTOCOL,
    rig: Annotated[str, typer.Option("--rig", help="The bundled rig to begin from.")] = "single-drive",
    as_json: JsonOption = False,
) -> None:
    """Write a commented rig file for your drives. It arms only the emulator until you have edited it."""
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
    emit(as_json, {"file": str(file), "protocol": protocol}, steps)
