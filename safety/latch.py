"""The latch on disk, which outlives the processes. `hil estop` imports this, so it stays light."""

import json
import os
import time
from pathlib import Path

FORMAT = 1


def write_latch(path: Path, reason: str) -> None:
    """The first reason stays. The file's existence is the latch, so even a full disk can hold one."""
    try:
        file = path.open("x", encoding="utf-8")
    except FileExistsError:
        return
    with file:
        json.dump({"format": FORMAT, "reason": reason, "time": time.strftime("%Y-%m-%dT%H:%M:%S%z")}, file)


def sync_latch(path: Path) -> None:
    """Make it survive a power cut. This can take long, so the supervisor leaves it to others."""
    for name in (path, path.parent):
        descriptor = os.open(name, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def read_latch(path: Path) -> str | None:
    """The reason, or None if nothing is latched."""
    try:
        latch = json.loads(path.read_bytes())
        return f"{latch['reason']} ({latch['time']})"
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError):
        return f"a stop whose record {path} cannot be read"
