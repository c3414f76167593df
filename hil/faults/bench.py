"""A service of real processes on emulated drives, in a scratch home, and what those drives really apply."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import cast

import numpy as np

from firmware_bridge import registry
from firmware_bridge.drives import Command
from hil.commissioning.bench import emulator_for
from hil.errors import Refused
from hil.faults import sabotage
from hil.faults.workload import busy_reference, steady_policy
from hil.home import Home
from hil.plant import SimulatedPlant
from hil.rigs.rig import Rig
from hil.service.operator import Operator
from safety.messages import Message

START_PATIENCE_S = 180.0  # the first start compiles
OBSERVER_PRIORITY = 10


def _raise_priority() -> None:
    """Real drives are not held up by a busy computer. Children do not inherit this."""
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(OBSERVER_PRIORITY))


class Bench:
    """Its only target is a pseudo-terminal of its own making, so it can never arm real hardware."""

    def __init__(self, rig: Rig, folder: Path) -> None:
        self.rig, self.folder, self.home = rig, folder, Home(folder / "home")
        self.environment = os.environ | {
            "HIL_HOME": str(self.home.folder),
            "HIL_WIRES": str(folder / "wires"),
        }
        self.emulator = emulator_for(rig, "pty")
        self.target = self.emulator.name
        flux_command = registry.capabilities(rig.config.link, rig.kind.drives, rig.folder).flux_command
        (folder / "rig.json").write_text(json.dumps(rig.export()))
        (folder / "policy.onnx").write_bytes(steady_policy(rig, flux_command).data)
        np.save(folder / "reference.npy", busy_reference(rig).table)

        self._plant = cast(SimulatedPlant, self.emulator.plant)
        self._at_rest = self._plant.bench.base.copy()
        self._tasks: list[Callable[[], None]] = []
        self._console: subprocess.Popen[bytes] | None = None
        self._operator: Operator | None = None
        self._children: list[subprocess.Popen[bytes]] = []
        self.pids: dict[str, int] = {}
        # When every drive was last seen to go off, if they are off now, and how often they have come on.
        self.off_since: float | None = 0.0
        self.enablings = 0
        self._thread = threading.Thread(target=self._emulate, daemon=True)
        self._thread.start()
        _raise_priority()

    def _emulate(self) -> None:
        _raise_priority()
        self.emulator.run(observer=self._observe)

    def _observe(self, now: float) -> None:
        on = self.emulator.device.applied[Command.ENABLE].any()
        if on and self.off_since is not None:
            self.off_since, self.enablings = None, self.enablings + 1
        elif not on and self.off_since is None:
            self.off_since = now
        while self._tasks:
            self._tasks.pop(0)()

    def in_emulator(self, task: Callable[[], None]) -> None:
        done = threading.Event()
        self._tasks += [task, done.set]
        done.wait()

    @property
    def operator(self) -> Operator:
        assert self._operator
        return self._operator

    @property
    def alive(self) -> bool:
        return self._console is not None and self._console.poll() is None

    def status(self, timeout_s: float = 1.0) -> Message | None:
        with suppress(Refused):
            status = self.operator.status(timeout_s)
            self.pids |= status["pids"]
            return status
        return None

    def signal(self, role: str, number: int) -> None:
        """`group` is what a terminal signals: `hil run` with the loop and the recorder."""
        with suppress(ProcessLookupError):
            os.killpg(self.pids["console"], number) if role == "group" else os.kill(self.pids[role], number)

    def sabotage(self, name: str, *roles: str) -> None:
        (self.home.folder / sabotage.FILE).write_text(name)
        for role in roles:
            self.signal(role, signal.SIGUSR1)

    def command(self, *arguments: str) -> None:
        """Start a `hil` command, as an operator would."""
        command = [sys.executable, "-P", "-m", "hil", *arguments]
        quiet = subprocess.DEVNULL
        self._children.append(subprocess.Popen(command, env=self.environment, stdout=quiet, stderr=quiet))

    def start(self) -> None:
        shutil.rmtree(self.home.folder, ignore_errors=True)
        command = [sys.executable, "-P", "-m", "hil.faults.sabotage", self.target]
        with (self.folder / "output").open("wb") as output:
            self._console = subprocess.Popen(
                command, env=self.environment, stdout=output, stderr=output, process_group=0
            )
        self.pids = {"console": self._console.pid}
        deadline = time.monotonic() + START_PATIENCE_S
        while not (self._operator and self.status()):
            if not self.alive or time.monotonic() > deadline:
                raise Refused(f"The service did not start:\n{(self.folder / 'output').read_text()[-2000:]}")
            with suppress(Refused):
                self._operator = self._operator or Operator(self.home)
            time.sleep(0.05)

    def arm_from_rest(self) -> None:
        """With a running service, stop it, put the machines back at rest, and arm."""
        self.wait_for_commands()
        with self.operator.stops() as client:
            client.ask("estop", 10.0)

        def to_rest() -> None:
            self._plant.bench.base[:] = self._at_rest

        self.in_emulator(to_rest)
        time.sleep(3 * self.rig.period_s)
        self.operator.order("reset")
        self.operator.order("arm")

    def wait_for_commands(self) -> None:
        while self._children:
            self._children.pop().wait()

    def end_service(self) -> list[str]:
        """Returns the processes that did not end by themselves."""
        self.wait_for_commands()
        if self._operator:
            self._operator.close()
        for role in self.pids:
            self.signal(role, signal.SIGCONT)
        if self._console:
            self._console.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._console.wait(30)
        deadline = time.monotonic() + 10
        while (
            left := [role for role, pid in self.pids.items() if _exists(pid)]
        ) and time.monotonic() < deadline:
            time.sleep(0.02)
        for role in left:
            self.signal(role, signal.SIGKILL)
        if presence := self._operator and self._operator.presence:
            shutil.rmtree(presence["sockets"], ignore_errors=True)
        self._console, self._operator, self.pids = None, None, {}
        return left

    def close(self) -> None:
        self.end_service()
        self.emulator.stop()
        self._thread.join()
        self.emulator.close()


def _exists(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except OSError:
        return False
