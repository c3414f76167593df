"""Write results as a rig file that extends the user's, so that theirs is never edited."""

import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hil.config import rig_files
from hil.errors import BadInput
from hil.rigs.rig import Rig, load_rig
from hil.tables import flatten, nest, parse_setting

NAME_LENGTH_MAX = 64


def output_path(rig: Rig, out: Path | None, suffix: str, force: bool) -> Path:
    """Checked before any work is done. By default beside the user's rig file, whose [link] may name files."""
    source = rig.origin.path
    path = (
        out.expanduser()
        if out
        else (Path() if rig.origin.bundled else source.parent) / f"{source.stem}-{suffix}.toml"
    )
    if path.resolve() in rig_files(source):
        raise BadInput(f"{path} is a file that the result extends. Give another --out.")
    if path.is_dir() or not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise BadInput(
            f"{path} cannot be written. Give --out a file in a folder that exists and is writable."
        )
    if path.exists() and not force:
        raise BadInput(f"{path} exists. Give another --out, or replace it with --force.")
    return path


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_key(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(dotted: str) -> str:
    return ".".join(
        part if re.fullmatch(r"[\w-]+", part, re.ASCII) else _toml(part) for part in dotted.split(".")
    )


def _comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)


def write_rig_file(
    path: Path,
    rig: Rig,
    settings: Sequence[str],
    heading: Sequence[str],
    values: Mapping[str, Any],
    notes: Mapping[str, str],
) -> None:
    """`values` and `notes` are by dotted key. The `--set` values that the result rests on go in too."""
    source = rig.origin.path
    parent = source.stem if rig.origin.bundled else os.path.relpath(source, path.resolve().parent)
    if not rig.origin.bundled and not Path(parent).suffix:
        parent = f"./{parent}"  # so that it is not taken for a bundled rig's name
    name = re.sub(r"[^\w .+-]", "-", path.stem).lstrip(" .+-")[:NAME_LENGTH_MAX] or "rig"
    given = dict(map(parse_setting, settings))
    if rig.origin.bundled:
        # A bundled rig arms no real drive, and nobody has checked its limits for this file either.
        values = {**values, "link.emulator_only": True}
        notes = {**notes, "link.emulator_only": "real drives are refused until you delete this line"}
    tree = nest({"format": 1, "name": name, "extends": parent, **given, **values})
    notes = dict.fromkeys(given, "from --set") | dict(notes)

    def line(key: str, value: Any, table: str = "") -> str:
        return f"{_key(key)} = {_toml(value)}" + (
            f"  {_comment(notes[table + key])}" if table + key in notes else ""
        )

    lines = [*map(_comment, heading), *(line(k, v) for k, v in tree.items() if not isinstance(v, dict))]
    for table, entries in tree.items():
        if isinstance(entries, dict):
            lines += ["", f"[{_key(table)}]", *(line(k, v, f"{table}.") for k, v in flatten(entries))]
    descriptor, draft = tempfile.mkstemp(".toml", ".hil-", path.resolve().parent)
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write("\n".join(lines) + "\n")
        load_rig(draft)
        os.chmod(draft, 0o644)
        os.replace(draft, path.resolve())
    except BadInput as error:
        raise BadInput(
            f"{path} is not written, as it would not load:\n{str(error).replace(draft, str(path))}"
        ) from None
    finally:
        Path(draft).unlink(missing_ok=True)
