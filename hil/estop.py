"""The emergency stop. It needs no configuration, and imports only what gets the first request out."""

import json
import os
import signal
import sys
import time
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any

from firmware_bridge import wires
from firmware_bridge.errors import BridgeError
from hil.audit import audit
from hil.home import Home
from hil.service.presence import is_running, note_idle_stop, read_presence
from safety.client import Client
from safety.latch import sync_latch, write_latch

WAIT_S = 1.0
CONFIRMATION_S = 3.0
REASON = "emergency stop"


def _confirmed(client: Client, wait_s: float) -> bool:
    deadline = time.monotonic() + max(CONFIRMATION_S, wait_s)
    while not client.ask("status", wait_s)["disabled"]:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def _end_supervisor(pid: int, sockets: str) -> None:
    with suppress(FileNotFoundError, ProcessLookupError):
        if sockets.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
            os.kill(pid, signal.SIGKILL)


class _Stop:
    def __init__(self, wait_s: float) -> None:
        self._wait_s = wait_s
        self._confirmed: set[str] = set()
        self._seen: list[wires.ArmedWire] = []
        self.stopped: list[str] = []
        self.problems: list[str] = []

    def armed(self) -> list[wires.ArmedWire]:
        """Those not seen before."""
        try:
            new = [wire for wire in wires.armed_wires() if wire not in self._seen]
        except BridgeError as error:
            self.problems.append(str(error))
            return []
        self._seen += new
        return new

    def ask(self, folders: set[str]) -> None:
        """Every supervisor is asked before any is waited for.

        Anybody can record an address, so whatever goes wrong with one only leaves that one unconfirmed.
        """
        with ExitStack() as clients:
            asked = {}
            for folder in filter(os.path.isdir, folders - self._confirmed):
                with suppress(Exception):
                    client = clients.enter_context(Client(folder, "stop"))
                    asked[folder] = client, client.send("estop")
            deadline = time.monotonic() + self._wait_s
            for folder, (client, request) in asked.items():
                with suppress(Exception):
                    client.wait(request, max(0.05, deadline - time.monotonic()))
                    if _confirmed(client, self._wait_s):
                        self._confirmed.add(folder)

    def secure(self, armed: list[wires.ArmedWire]) -> None:
        """Take each wire whose supervisor has not confirmed, and latch the home that armed it."""
        from firmware_bridge.takeover import end_supervisor, take_wire

        unconfirmed = [wire for wire in armed if wire.control_address not in self._confirmed]
        for wire in unconfirmed:  # all first, since taking a dead wire takes seconds
            with suppress(BridgeError, OSError):  # it comes up again below
                end_supervisor(wire)
        for wire in armed:
            try:
                if wire in unconfirmed:
                    take_wire(wire)
                self.stopped.append(wire.wire)
            except BridgeError as error:
                self.problems.append(str(error))
        for wire in armed:  # after the wires, since a disk can be slow
            if wire.owner.can_be_assumed and os.path.isdir(os.path.dirname(wire.latch)):
                self._latch(Path(wire.latch), wire.owner.rights())

    def secure_home(self, home: Home, asked: dict[str, Any] | None) -> None:
        """`asked` is the service that was asked already, if it had made itself known by then."""
        if not asked and not is_running(home):
            with suppress(OSError):
                note_idle_stop(home)
            if not is_running(home):
                return
        self._latch(home.latch, nullcontext())  # a service that is still starting finds this before it arms
        presence, deadline = asked, time.monotonic() + max(CONFIRMATION_S, self._wait_s)
        while not presence and is_running(home):
            if presence := read_presence(home):
                self.ask(_sockets(presence))
            elif time.monotonic() > deadline:
                raise OSError(0, "a service holds it, but cannot be found")
            time.sleep(0.01)
        if presence and _sockets(presence) - self._confirmed:
            _end_supervisor(presence["pids"]["supervisor"], presence["sockets"])
            self.secure(self.armed())  # it may have armed in the meantime
        self.stopped.append(f"the service in {home.folder}")

    def _latch(self, path: Path, rights: AbstractContextManager[None]) -> None:
        try:
            with rights:
                write_latch(path, REASON)
                sync_latch(path)
        except (OSError, ValueError) as error:
            self.problems.append(f"The latch could not be written to {path}: {error}.")


def _sockets(presence: dict[str, Any] | None) -> set[str]:
    return {presence["sockets"]} if presence and not presence["ended"] else set()


def emergency_stop(home: Home, wait_s: float = WAIT_S, **about: object) -> tuple[list[str], list[str]]:
    """Returns what was stopped, and what went wrong. `about` goes into the audit log."""
    stop, presence = _Stop(wait_s), None
    armed = stop.armed()
    with suppress(OSError):  # it comes up again below, once the wires are safe
        presence = read_presence(home) if is_running(home) else None
    stop.ask({wire.control_address for wire in armed} | _sockets(presence))
    stop.secure(armed)
    try:
        stop.secure_home(home, presence)
    except OSError as error:
        stop.problems.append(f"STOP NOT CONFIRMED in {home.folder}: {error.strerror}.")
    outcome = "failed" if stop.problems else "done"
    audit(home, "estop", stopped=stop.stopped, problems=stop.problems, outcome=outcome, **about)
    return stop.stopped, stop.problems


def main(arguments: list[str]) -> int:
    wait_s = WAIT_S
    with suppress(ValueError, IndexError):
        asked = float(arguments[arguments.index("--wait") + 1])
        wait_s = asked if 0 < asked <= 60 else WAIT_S
    stopped, problems = emergency_stop(Home(), wait_s)
    for problem in problems:
        print(f"hil: {problem}", file=sys.stderr)
    if "--json" in arguments:
        print(json.dumps({"confirmed": not problems, "stopped": stopped, "problems": problems}))
    elif stopped and not problems:
        print(f"Torque is off and latched: {', '.join(stopped)}. The rig may still be coasting.")
    elif not problems:
        print("Nothing to stop: no service runs in this home, and no wire is armed.")
    return 1 if problems else 0
