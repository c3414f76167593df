"""The latch as the supervisor sets it: at once, and with no wait for a disk while torque may flow.

From an arming on, the latch's path is a link to a file in memory that does not exist, and so is no latch. A trip
creates that file, which survives a kill. A thread then puts a file on disk in the link's place.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from safety.latch import read_latch, sync_latch, write_latch

MEMORY = Path("/dev/shm")
CLOSING_PATIENCE_S = 0.25


class QuickLatch:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._in_memory: Path | None = None  # where the link leads, until a trip uses it
        self._disk: threading.Thread | None = None

    def read(self) -> str | None:
        return read_latch(self._path)

    def prepare(self) -> None:
        """Before each arming. It waits for the disk."""
        self._wait()
        self._in_memory = None
        self._remove_unused_link()
        in_memory = MEMORY / f"hil-latch-{os.urandom(12).hex()}"
        with suppress(PermissionError):  # a file system without links, where `set` writes to the disk itself
            self._path.symlink_to(in_memory)
            self._in_memory = in_memory

    def set(self, reason: str) -> None:
        """It raises nothing: the run stays latched even if no file can be written."""
        in_memory, self._in_memory = self._in_memory, None
        with suppress(OSError):
            write_latch(in_memory or self._path, reason)

        def keep() -> None:
            with suppress(OSError):  # a full disk takes the file, but not its text
                write_latch(self._path, reason)
            if in_memory and not self._path.is_symlink():
                in_memory.unlink(missing_ok=True)
            sync_latch(self._path)

        self._in_background(keep)

    def clear(self) -> None:
        """While the drives are disabled. It waits for the disk."""
        self._wait()
        self._in_memory = None
        self._path.unlink(missing_ok=True)

    def close(self) -> None:
        """Once the torque is off for good."""
        if self._in_memory:
            self._in_memory = None
            self._in_background(self._remove_unused_link)
        self._wait(CLOSING_PATIENCE_S)

    def _remove_unused_link(self) -> None:
        if self._path.is_symlink() and not self._path.exists():
            self._path.unlink(missing_ok=True)

    def _in_background(self, task: Callable[[], None]) -> None:
        earlier = self._disk

        def run() -> None:
            if earlier:
                earlier.join()
            with suppress(OSError):
                task()

        self._disk = threading.Thread(target=run, daemon=True)
        self._disk.start()

    def _wait(self, patience_s: float | None = None) -> None:
        if self._disk:
            self._disk.join(patience_s)
