"""Run logs: the recorder process, the MCAP format and the reader."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hil.recording.run import Run


def open_run(path: str | Path) -> "Run":
    """A run folder, one of its `.mcap` files, the name of a run in this home, or `last`."""
    # Importing `hil.recording.settings` must stay cheap.
    from hil.recording.run import Run, locate

    return Run(locate(path))
