"""The emergency stop that needs only an armed wire's record: no rig, no protocol and no living supervisor."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from firmware_bridge import wires
from firmware_bridge.clock import Clock
from firmware_bridge.errors import BridgeError, LinkError
from firmware_bridge.links.link import Link
from firmware_bridge.links.target import Wire, open_link, opener
from firmware_bridge.owner import Owner
from firmware_bridge.recipe import from_recipe, stop_drives

PATIENCE_S = 3.0  # longer than a board takes to boot after its port is opened
RELEASE_PATIENCE_S = 5.0


def end_supervisor(armed: wires.ArmedWire) -> None:
    """Only if the recorded process is still that one, and belongs to the record's owner."""
    try:
        is_recorded = wires.start_time(armed.pid) == armed.start_time and armed.pid != os.getpid()
        if is_recorded and os.stat(f"/proc/{armed.pid}").st_uid == armed.owner.user:
            os.kill(armed.pid, signal.SIGKILL)
    except (FileNotFoundError, ProcessLookupError):
        return
    except PermissionError:
        raise LinkError(f"its supervisor (pid {armed.pid}) is another user's. Try `sudo hil estop`") from None


def take_wire(armed: wires.ArmedWire, patience_s: float = PATIENCE_S) -> None:
    """End the recorded supervisor, disable its drives, and clear the record once their feedback confirms.

    Whatever the record holds, a failure is a `LinkError`, so that the caller goes on to the other wires.
    """
    try:
        end_supervisor(armed)
        wire, plans = from_recipe(armed.recipe)
        if armed.recipe.get("pty_created", 0) != wires.pty_created(wire.name):
            raise LinkError("that pseudo-terminal was closed")  # its number may be someone's shell by now
        with _locked(wire.name):
            with _opened_for(armed.owner, wire) as link:
                stop_drives(link, plans, Clock(), patience_s)
            with suppress(FileNotFoundError, PermissionError):  # another user's record stays
                os.unlink(armed.path)
    except Exception as error:
        damaged = f"its record is damaged, or from another version of hil ({error!r:.100})"
        why = str(error).rstrip(".") if isinstance(error, BridgeError | OSError) else damaged
        raise LinkError(
            f"STOP NOT CONFIRMED on {armed.wire}: {why}. USE THE WIRED EMERGENCY STOP. "
            f"If those drives are known to be off or gone, delete {armed.path}."
        ) from error


@contextmanager
def _locked(name: str) -> Iterator[None]:
    """A process that was killed takes a moment to let go."""
    deadline = time.monotonic() + RELEASE_PATIENCE_S
    while True:
        try:
            lock = wires.lock_wire(name)
            break
        except LinkError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.001)
    try:
        yield
    finally:
        os.close(lock)


@contextmanager
def _opened_for(owner: Owner, wire: Wire) -> Iterator[Link]:
    """The wire, unless the owner could not write to it. SocketCAN is open to every user."""
    with ExitStack() as held:
        if owner.trusted or wire.interface == "socketcan":
            link = open_link(wire)
        elif wire.interface == "tty":
            port = os.open(wire.channel, os.O_PATH)  # a name could lead elsewhere after the check
            held.callback(os.close, port)
            pinned = f"/proc/self/fd/{port}"
            if not _may_write(owner, pinned):
                raise LinkError(f"its record is by user {owner.user}, who may not write to that port")
            link = open_link(wire._replace(channel=pinned))
        elif owner.can_be_assumed:
            open_adapter = opener(wire)  # its imports come first, since the owner may be unable to read them
            with owner.rights():
                link = open_adapter()
        else:
            raise LinkError(f"its record is by user {owner.user}. Try `sudo hil estop`")
        yield held.enter_context(closing(link))


def _may_write(owner: Owner, path: str) -> bool:
    if not owner.can_be_assumed:
        return owner.may_write(os.stat(path))
    with owner.rights():  # the kernel knows of access lists too
        return os.access(path, os.W_OK, effective_ids=True)
