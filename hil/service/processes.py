"""The service's child processes: starting them, saying why one failed, and ending them in a safe order."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from hil.errors import BadInput, HilError, Refused
from hil.service.plan import Plan
from hil.startup import SINGLE_THREADED
from safety.realtime import leave_realtime

EXIT_PATIENCE_S = 10.0


class Processes:
    """By role: `supervisor`, `loop` and `recorder`."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._started: dict[str, subprocess.Popen[bytes]] = {}

    def __getitem__(self, role: str) -> subprocess.Popen[bytes]:
        return self._started[role]

    @property
    def pids(self) -> dict[str, int]:
        return {role: process.pid for role, process in self._started.items()}

    def start_supervisor(self, lock: int) -> None:
        """In a session of its own, it is out of reach of the terminal's Ctrl-C and Ctrl-Z."""
        self._start("supervisor", stdout=subprocess.PIPE, start_new_session=True, pass_fds=[lock])

    def start_loop(self) -> None:
        self._start("loop")

    def start_recorder(self) -> None:
        """Also in place of one that has died."""
        if "recorder" in self._started:
            self._close_pipes("recorder")
        self._start("recorder")
        if others := os.sched_getaffinity(0) - {self._plan.core}:
            os.sched_setaffinity(self["recorder"].pid, others)

    def _start(self, role: str, stdout: int = subprocess.DEVNULL, **how: Any) -> None:
        # -P: a folder named like one of our packages in the working directory must not replace it.
        command = [sys.executable, "-P", "-m", "hil.service", role, self._plan.sockets]
        self._started[role] = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=stdout, env=os.environ | SINGLE_THREADED, **how
        )

    def signal_supervisor(self, number: int) -> None:
        if supervisor := self._started.get("supervisor"):
            supervisor.send_signal(number)

    def failure(self, role: str) -> HilError:
        """Waits for that process to end."""
        status, explained = self[role].wait(), Path(self._plan.sockets) / f"{role}.error"
        if explained.exists():
            return (BadInput if status == BadInput.exit_status else Refused)(explained.read_text())
        if status < 0:
            return Refused(f"The {role} was killed by {signal.Signals(-status).name}.")
        return Refused(f"The {role} failed with status {status}.")

    def end(self) -> None:
        """The supervisor first, which disables the drives as soon as its input closes."""
        for role, process in self._started.items():
            self._close_pipes(role)
            if role == "loop" and process.poll() is None:
                leave_realtime(process.pid)
                process.kill()
            process.send_signal(signal.SIGCONT)
            try:
                process.wait(EXIT_PATIENCE_S)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def _close_pipes(self, role: str) -> None:
        for pipe in (self[role].stdin, self[role].stdout):
            if pipe:
                pipe.close()
