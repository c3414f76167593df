"""The emergency stop. It needs no configuration, and imports only what gets the first request out."""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from firmware_bridge import wires
from firmware_bridge.errors import BridgeError
from hil.home import Home
from hil.service.presence import is_running, read_presence
from safety.client import Client, NoAnswer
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


def _latch(home: Home, problems: list[str]) -> None:
    try:
        write_latch(home.latch, REASON)
        sync_latch(home.latch)
    except OSError as error:
        problems.append(f"The latch could not be written to {home.latch}: {error.strerror}.")


def _home_of(sockets: str) -> Home | None:
    with suppress(OSError, ValueError, KeyError):
        return Home(Path(json.loads((Path(sockets) / "plan.json").read_bytes())["home"]))
    return None


def _end_supervisor(pid: int, sockets: str) -> None:
    with suppress(FileNotFoundError, ProcessLookupError):
        if sockets.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
            os.kill(pid, signal.SIGKILL)


def emergency_stop(home: Home, wait_s: float = WAIT_S) -> tuple[list[str], list[str]]:
    """Returns what was stopped, and what went wrong."""
    stopped: list[str] = []
    problems: list[str] = []
    armed, running, presence = [], False, None
    try:
        armed = wires.armed_wires()
    except BridgeError as error:
        problems.append(str(error))
    try:
        running = is_running(home)
        presence = read_presence(home) if running else None
    except OSError as error:
        problems.append(f"STOP NOT CONFIRMED: cannot look into {home.folder}: {error.strerror}.")

    # Every supervisor is asked before any is waited for.
    folders = {wire.control_address for wire in armed if wire.control_address} | (
        {presence["sockets"]} if presence else set()
    )
    clients = {folder: Client(folder, "stop") for folder in folders}
    requests = {folder: client.send("estop") for folder, client in clients.items()}
    homes = {each.folder: each for each in [*map(_home_of, folders), home if running else None] if each}
    deadline, confirmed = time.monotonic() + wait_s, set()
    for folder, client in clients.items():
        with client, suppress(NoAnswer):
            client.wait(
                requests[folder], max(0.05, deadline - time.monotonic()) if os.path.isdir(folder) else 0.0
            )
            if _confirmed(client, wait_s):
                confirmed.add(folder)

    for wire in armed:
        try:
            if wire.control_address not in confirmed:
                wires.take_wire(wire)
            stopped.append(wire.wire)
        except BridgeError as error:
            problems.append(str(error))
    # After the wires, since a disk can be slow. A service that is still starting finds the latch before it arms.
    for each in homes.values():
        _latch(each, problems)
    if presence and presence["sockets"] not in confirmed:
        _end_supervisor(presence["pids"]["supervisor"], presence["sockets"])
        # It may have armed in the meantime.
        for wire in wires.armed_wires():
            if wire.control_address == presence["sockets"] and wire not in armed:
                try:
                    wires.take_wire(wire)
                except BridgeError as error:
                    problems.append(str(error))
    if running:
        stopped.append(f"the service in {home.folder}")
    return stopped, problems


def main(arguments: list[str]) -> int:
    wait_s = WAIT_S
    with suppress(ValueError, IndexError):
        wait_s = min(max(float(arguments[arguments.index("--wait") + 1]), 0.0), 60.0) or WAIT_S
    home = Home()
    stopped, problems = emergency_stop(home, wait_s)

    from hil.audit import audit

    audit(home, "estop", stopped=stopped, problems=problems, outcome="failed" if problems else "done")
    for problem in problems:
        print(f"hil: {problem}", file=sys.stderr)
    if "--json" in arguments:
        print(json.dumps({"confirmed": not problems, "stopped": stopped, "problems": problems}))
    elif stopped and not problems:
        print(f"Torque is off and latched: {', '.join(stopped)}. The rig may still be coasting.")
    elif not problems:
        print("Nothing to stop: no service runs in this home, and no wire is armed.")
    return 1 if problems else 0
