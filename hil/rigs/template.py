"""A starting point for a rig of the user's own: its plant and laws in Python, and its rig file."""

from pathlib import Path

from hil.errors import Refused

NAME = "my_rig"


def write_template(folder: Path) -> tuple[Path, Path]:
    """Write both files, or neither if one is there already. Returns the Python file and the rig file."""
    module, rig_file = folder / f"{NAME}.py", folder / f"{NAME}.toml"
    for path in (module, rig_file):
        if path.exists() or path.is_symlink():
            raise Refused(f"{path} exists already, and is left as it is. Move it, or choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for path in (module, rig_file):
        path.write_bytes(Path(__file__).with_name(f"template_rig{path.suffix}").read_bytes())
    return module, rig_file
