"""The latch file, which outlives the processes. `hil estop` imports this, so it stays light."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

FORMAT = 1


def _create(path: Path, reason: str) -> None:
    with suppress(FileExistsError), path.open("x", encoding="utf-8") as file:
        json.dump({"format": FORMAT, "reason": reason, "time": time.strftime("%Y-%m-%dT%H:%M:%S%z")}, file)


def write_latch(path: Path, reason: str) -> None:
    """The first reason on disk stays. The file's existence is the latch, so even a full disk can hold one."""
    if not path.is_symlink():
        _create(path, reason)
        return
    # An armed supervisor's link into memory, which may be the latch already and so must never be missing.
    draft = path.with_suffix(f".{os.urandom(4).hex()}")
    try:
        _create(draft, reason)
    finally:
        with suppress(FileNotFoundError):
            draft.replace(path)


def sync_latch(path: Path) -> None:
    """Make it survive a power cut. This can take long."""
    for name in (path, path.parent):
        descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.fsync(descriptor)
        finally:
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
