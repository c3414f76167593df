"""Whether a service runs in a home, and where to reach it. `hil estop` imports this, so it stays light."""

import fcntl
import json
import os
import time
from typing import Any, NamedTuple

from hil.home import Home

FORMAT = 1


class ProcessStat(NamedTuple):
    parent: int
    started_s: float  # since boot
    core: int  # where it last ran

    @classmethod
    def of(cls, pid: int | str = "self") -> "ProcessStat":
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        return cls(int(fields[1]), int(fields[19]) / os.sysconf("SC_CLK_TCK"), int(fields[36]))


def take_lock(home: Home, patience_s: float = 0.5) -> int | None:
    """The home's lock, held until every copy of this descriptor is closed; None if a service has it."""
    descriptor = os.open(home.create().lock, os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + patience_s
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        except BlockingIOError:
            if time.monotonic() >= deadline:
                os.close(descriptor)
                return None
            time.sleep(0.01)


def is_running(home: Home) -> bool:
    try:
        with open(home.lock, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def read_presence(home: Home) -> dict[str, Any] | None:
    """`sockets`, `pids`, `rig`, `target`, `hardware` and `log`. It outlives a service that was killed,
    and has `ended` once the supervisor has."""
    try:
        return dict(json.loads(home.service.read_bytes()))
    except (FileNotFoundError, ValueError):
        return None


def write_presence(home: Home, presence: dict[str, Any]) -> None:
    draft = home.service.with_suffix(".draft")
    draft.write_text(json.dumps({"format": FORMAT, **presence}))
    draft.replace(home.service)


def note_idle_stop(home: Home) -> None:
    home.create().idle_stop.write_text(repr(time.clock_gettime(time.CLOCK_BOOTTIME)))


def stopped_since_launch(home: Home) -> bool:
    """Whether `hil estop` has run since this process began, and no `hil reset` since."""
    try:
        stopped_at = float(home.idle_stop.read_text())
    except (OSError, ValueError):
        return False
    return ProcessStat.of().started_s <= stopped_at <= time.clock_gettime(time.CLOCK_BOOTTIME)
