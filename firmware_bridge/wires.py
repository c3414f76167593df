"""Machine-wide locks on wires and records of the armed ones, and the emergency stop that needs nothing else.

`hil estop` imports this, so it imports only the standard library.
"""

import fcntl
import json
import os
import signal
import stat
import time
from contextlib import closing, suppress
from typing import Any, NamedTuple

from firmware_bridge.errors import BridgeError, LinkError

DEFAULT_FOLDER = "/run/lock/hil"
VERSION = 1
MAX_RECORD_BYTES = 1 << 20
PATIENCE_S = 3.0  # longer than a board takes to boot after its port is opened
RELEASE_PATIENCE_S = 5.0


class ArmedWire(NamedTuple):
    wire: str
    control_address: str  # empty if the record cannot be read
    pid: int
    start_time: int
    owner: int  # of the record's file, which its writer cannot forge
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


def record_armed(recipe: dict[str, Any], control_address: str) -> None:
    """Called by the process that holds the wire, before it enables anything."""
    record = {
        "version": VERSION,
        "control_address": control_address,
        "pid": os.getpid(),
        "start_time": _start_time(os.getpid()),
        "recipe": {**recipe, "pty_created": _pty_created(recipe["name"])},
    }
    try:
        path = _record_path(recipe)
        draft = f"{path}.{os.urandom(4).hex()}"
        with open(draft, "x") as file:
            os.fchmod(file.fileno(), 0o644)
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


def take_wire(armed: ArmedWire, patience_s: float = PATIENCE_S) -> None:
    """End the recorded supervisor, disable its drives, and clear the record once their feedback confirms."""
    from firmware_bridge.clock import Clock
    from firmware_bridge.links.target import open_link
    from firmware_bridge.recipe import from_recipe, stop_drives

    try:
        _end_supervisor(armed)
        try:
            wire, plans = from_recipe(armed.recipe)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise LinkError("its record is damaged, or from another version of hil") from error
        if armed.recipe.get("pty_created", 0) != _pty_created(wire.name):
            raise LinkError("that pseudo-terminal was closed")  # its number may be someone's shell by now
        lock = _wait_for_lock(wire.name)
        try:
            with closing(open_link(wire)) as link:
                stop_drives(link, plans, Clock(), patience_s)
            with suppress(FileNotFoundError, PermissionError):  # another user's record stays, and is harmless
                os.unlink(armed.path)
        finally:
            os.close(lock)
    except BridgeError as error:
        raise LinkError(
            f"STOP NOT CONFIRMED on {armed.wire}: {str(error).rstrip('.')}. USE THE WIRED EMERGENCY STOP. "
            f"If those drives are known to be off or gone, delete {armed.path}."
        ) from error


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
            process = int(record["pid"]), int(record["start_time"]), status.st_uid
            return ArmedWire(str(recipe["name"]), str(record["control_address"]), *process, recipe, path)
    except FileNotFoundError:
        return None  # disarmed meanwhile
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError):
        pass
    return ArmedWire(os.path.basename(path), "", 0, 0, -1, {}, path)


def _start_time(pid: int) -> int:
    """In clock ticks since boot: with the pid, it names one process."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        return int(file.read().rpartition(b")")[2].split()[19])


def _pty_created(name: str) -> int:
    with suppress(FileNotFoundError):
        return os.stat(name).st_ctime_ns if name.startswith("/dev/pts/") else 0
    return -1


def _end_supervisor(armed: ArmedWire) -> None:
    try:
        is_recorded = _start_time(armed.pid) == armed.start_time
        if is_recorded and os.stat(f"/proc/{armed.pid}").st_uid == armed.owner and armed.pid != os.getpid():
            os.kill(armed.pid, signal.SIGKILL)
    except (FileNotFoundError, ProcessLookupError):
        return
    except PermissionError:
        raise LinkError(f"its supervisor (pid {armed.pid}) is another user's. Try `sudo hil estop`") from None


def _wait_for_lock(name: str) -> int:
    deadline = time.monotonic() + RELEASE_PATIENCE_S
    while True:
        try:
            return lock_wire(name)
        except LinkError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.001)
