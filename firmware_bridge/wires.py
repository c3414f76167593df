"""Machine-wide locks on wires, and records of the armed ones. `hil estop` imports this, so it stays light."""

import fcntl
import json
import os
import stat
from contextlib import suppress
from typing import Any, NamedTuple

from firmware_bridge.errors import LinkError
from firmware_bridge.owner import Owner

DEFAULT_FOLDER = "/run/lock/hil"
VERSION = 1
MAX_RECORD_BYTES = 1 << 20


class ArmedWire(NamedTuple):
    wire: str
    control_address: str  # empty if the record cannot be read
    pid: int
    start_time: int
    owner: Owner
    latch: str  # the file that latches the home which armed it
    recipe: dict[str, Any]
    path: str


def folder() -> str:
    return os.environ.get("HIL_WIRES") or DEFAULT_FOLDER


def lock_wire(name: str) -> int:
    """Take the wire for this process, until the descriptor that is returned is closed."""
    try:
        path = _path(name, "lock")
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        # In a sticky folder, the kernel refuses O_CREAT on a file that another user made.
        descriptor = os.open(path, flags if os.path.exists(path) else flags | os.O_CREAT, 0o644)
    except OSError as error:
        raise _folder_failure(error) from error
    with suppress(PermissionError):
        os.fchmod(descriptor, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise LinkError(f"{name} is in use by another hil process. End that one first.") from None
    return descriptor


def record_armed(recipe: dict[str, Any], control_address: str, latch: str) -> None:
    """Called by the process that holds the wire, before it enables anything."""
    record = {
        "version": VERSION,
        "control_address": control_address,
        "latch": latch,
        "pid": os.getpid(),
        "start_time": start_time(os.getpid()),
        "recipe": {**recipe, "pty_created": pty_created(recipe["name"])},
    }
    try:
        path = _record_path(recipe)
        draft = f"{path}.{os.urandom(4).hex()}"
        with open(draft, "x") as file:
            os.fchmod(file.fileno(), 0o644)
            if recipe["wire"]["interface"] == "tty":
                # This proves a group that only this process was given, as by systemd's SupplementaryGroups.
                with suppress(OSError):
                    os.fchown(file.fileno(), -1, os.stat(recipe["name"]).st_gid)
            json.dump(record, file)
        os.replace(draft, path)
    except OSError as error:
        raise _folder_failure(error) from error


def clear_armed(recipe: dict[str, Any]) -> None:
    """Called once feedback confirms that every drive is disabled."""
    with suppress(FileNotFoundError):
        os.unlink(_record_path(recipe))


def armed_wires() -> list[ArmedWire]:
    """Every record, the unreadable too: `take_wire` fails loudly on those."""
    try:
        names = sorted(name for name in os.listdir(folder()) if name.endswith(".armed"))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise _folder_failure(error) from error
    return [armed for name in names if (armed := _read_record(os.path.join(folder(), name)))]


def _path(name: str, suffix: str) -> str:
    if not os.path.isdir(folder()):
        os.makedirs(folder(), exist_ok=True)
        with suppress(PermissionError):
            os.chmod(folder(), 0o1777)  # as /tmp: every user's wires are in one place
    file_name = "".join(c if c.isalnum() or c in "-_" else f"%{ord(c):02X}" for c in name)
    return os.path.join(folder(), f"{file_name}.{suffix}")


def _record_path(recipe: dict[str, Any]) -> str:
    return _path(recipe["name"], f"{os.getuid()}.armed")


def _folder_failure(error: OSError) -> LinkError:
    return LinkError(
        f"Cannot use {folder()}, where hil keeps track of wires: {error.strerror}. "
        f"Create it with `sudo install -d -m 1777 {folder()}`."
    )


def _read_record(path: str) -> ArmedWire | None:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            record = json.loads(file.read(MAX_RECORD_BYTES)) if stat.S_ISREG(status.st_mode) else {}
        if record["version"] == VERSION:
            recipe = record["recipe"]
            return ArmedWire(
                wire=str(recipe["name"]),
                control_address=str(record["control_address"]),
                pid=int(record["pid"]),
                start_time=int(record["start_time"]),
                owner=Owner(status.st_uid, status.st_gid),
                latch=str(record.get("latch", "")),
                recipe=recipe,
                path=path,
            )
    except FileNotFoundError:
        return None  # disarmed meanwhile
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError):
        pass
    return ArmedWire(os.path.basename(path), "", 0, 0, Owner(-1, -1), "", {}, path)


def start_time(pid: int) -> int:
    """In clock ticks since boot: with the pid, it names one process."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        return int(file.read().rpartition(b")")[2].split()[19])


def pty_created(name: str) -> int:
    """Tells a pseudo-terminal from a later one with its number; 0 for any other wire."""
    with suppress(FileNotFoundError):
        return os.stat(name).st_ctime_ns if name.startswith("/dev/pts/") else 0
    return -1
