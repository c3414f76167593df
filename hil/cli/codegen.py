"""`hil codegen`"""

from pathlib import Path
from typing import Annotated

import typer

from hil.cli import options as o
from hil.errors import BadInput


def command(
    out: Annotated[Path, typer.Option("--out", metavar="FOLDER", help="Where to write.")] = Path(
        "hil-protocol"
    ),
    overwrite: Annotated[
        bool, typer.Option("--overwrite", "--force", help="Replace files that are there.")
    ] = False,
    as_json: o.JsonOption = False,
) -> None:
    """Write the DBC of hil's own protocol, and C code that packs, checks and frames its messages."""
    from firmware_bridge.native.codegen import firmware_sources

    sources = {out / name: text for name, text in firmware_sources().items()}
    if not overwrite and (present := [str(path) for path in sources if path.exists()]):
        raise BadInput(f"{', '.join(present)}: already there; add --overwrite, or name another --out")
    try:
        out.mkdir(parents=True, exist_ok=True)
        for path, text in sources.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"{error.filename}: {error.strerror}") from None
    files = [str(path) for path in sources]
    o.emit(as_json, {"files": files}, "\n".join(files))
