"""Starts the service's processes, watches over them, and leaves nothing behind."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from select import select
from typing import Protocol

import numpy as np

from firmware_bridge import wires
from firmware_bridge.drives import Array
from firmware_bridge.takeover import take_wire
from hil.audit import audit
from hil.errors import BadInput, Refused
from hil.home import Home
from hil.lifecycle.selection import Selection
from hil.reference import Reference
from hil.rigs.rig import Rig
from hil.service.admission import unfit
from hil.service.drives import capabilities_of
from hil.service.live import live_ranges
from hil.service.plan import RunOptions, adapted
from hil.service.preparation import write_plan
from hil.service.presence import read_presence, stopped_since_launch, take_lock, write_presence
from hil.service.review import review_drives, review_options, review_reference
from safety.client import Client, NoAnswer
from safety.latch import read_latch, sync_latch, write_latch
from safety.messages import Message
from safety.realtime import leave_realtime

POLL_S = 0.25
EXIT_PATIENCE_S = 10.0
SOCKET_PREFIX = "hil-run-"
# A Unix socket's path holds 107 bytes.
SOCKET_ROOT_MAX = 70


class Companion(Protocol):
    """Runs in `hil run`'s own process, so it cannot disturb a tick."""

    def poll(self, service: "Service", status: Message) -> None:
        """A few times a second, once the supervisor answers. It must not block for long."""

    def close(self, service: "Service", summary: Message | None) -> None:
        """After the log is complete."""


class Service:
    """`with Service(...) as service: summary = service.wait()`. Leaving the block stops whatever still runs."""

    def __init__(
        self,
        home: Home,
        rig: Rig,
        reference: Reference,
        options: RunOptions,
        selection: Selection | None = None,
        feedforward: Array | None = None,
        *,
        about: Message | None = None,
        notify: Callable[[str], None] = lambda text: None,
    ) -> None:
        """`about` goes into the log's header."""
        review_options(options)
        self.home, self.rig, self.reference, self.options = home, adapted(rig, options), reference, options
        self.selection, self.notify = selection or Selection(None), notify
        self._write_plan = partial(
            write_plan,
            home,
            given=rig,
            reference=reference,
            options=options,
            selection=self.selection,
            feedforward=feedforward,
            about=about or {},
        )
        self._live = live_ranges(self.rig)
        capabilities = capabilities_of(self.rig, options)
        if (policy := self.selection.policy) and (problem := unfit(self.rig, policy, capabilities)):
            raise Refused(problem)
        self._notices = review_drives(self.rig, capabilities) + review_reference(self.rig, reference)
        if policy and any(np.greater(policy.bounds.beta, self.rig.bounds.beta)):
            self._notices.append(
                f"Policy {policy.id} was trained for a larger β, and is held to the rig's residual.beta."
            )
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._stack = ExitStack()
        self._interrupted_at: float | None = None

    def __enter__(self) -> "Service":
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _start(self, stack: ExitStack) -> None:
        home = self.home
        if (lock := take_lock(home)) is None:
            raise Refused(
                f"A service is already running in {home.folder}. See `hil status`, or set another HIL_HOME."
            )
        stack.callback(os.close, lock)
        if (earlier := read_presence(home)) and Path(earlier["sockets"]).name.startswith(SOCKET_PREFIX):
            shutil.rmtree(earlier["sockets"], ignore_errors=True)
        home.service.unlink(missing_ok=True)
        if stopped_since_launch(home):
            write_latch(home.latch, "emergency stop")
        home.idle_stop.unlink(missing_ok=True)
        if reason := read_latch(home.latch):
            raise Refused(
                f"A stop is latched: {reason}. Make sure that the rig is safe, then run `hil reset`."
            )
        for text in [*self.selection.notices, *self._notices]:
            self.notify(text)

        root = os.environ.get("XDG_RUNTIME_DIR", "")
        sockets = tempfile.mkdtemp(
            prefix=SOCKET_PREFIX, dir=root if os.path.isdir(root) and len(root) < SOCKET_ROOT_MAX else "/tmp"
        )
        stack.callback(shutil.rmtree, sockets, ignore_errors=True)
        self.plan = self._write_plan(sockets)
        stack.callback(home.service.unlink, missing_ok=True)
        stack.callback(self._end_processes)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                stack.callback(signal.signal, number, signal.signal(number, self._on_signal))
        # In a session of its own, the supervisor is out of reach of the terminal's Ctrl-C and Ctrl-Z.
        self._spawn("supervisor", stdout=subprocess.PIPE, start_new_session=True, pass_fds=[lock])
        if self.interrupted:
            self.interrupt()
        self._spawn("loop")
        self._spawn("recorder")
        self._announce()
        self._client = stack.enter_context(Client(sockets))
        policy = self.selection.policy
        audit(
            home,
            "run",
            target=self.options.target,
            rig=self.rig.config.name,
            policy=policy and policy.id,
            arm=self.options.arm,
            log=self.plan.log,
        )

    def _spawn(self, role: str, **how: object) -> None:
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        # -P: a folder named like one of our packages in the working directory must not replace it.
        command = [sys.executable, "-P", "-m", "hil.service", role, self.plan.sockets]
        how = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "env": os.environ | threads, **how}
        self._processes[role] = subprocess.Popen(command, **how)  # type: ignore[call-overload]
        if role == "recorder" and (others := os.sched_getaffinity(0) - {self.plan.core}):
            os.sched_setaffinity(self._processes[role].pid, others)

    def _announce(self, ended: bool = False) -> None:
        about = {"target": self.options.target, "hardware": not self.options.simulated, "log": self.plan.log}
        about |= {"ended": ended}
        write_presence(
            self.home,
            {
                "sockets": self.plan.sockets,
                "pids": self.pids,
                "rig": self.plan.rig,
                "live": self._live,
                **about,
            },
        )

    @property
    def pids(self) -> dict[str, int]:
        return {role: process.pid for role, process in self._processes.items()}

    @property
    def interrupted(self) -> bool:
        return self._interrupted_at is not None

    def _on_signal(self, number: int, frame: object) -> None:
        self.interrupt(number)

    def interrupt(self, number: int = signal.SIGTERM) -> None:
        """Torque off at once, and end the run."""
        self._interrupted_at = self._interrupted_at or time.monotonic()
        if supervisor := self._processes.get("supervisor"):
            supervisor.send_signal(number)

    def wait(self, companions: Sequence[Companion] = ()) -> Message:
        """Until the run ends. The summary's `problem` says why it was cut short, if it was."""
        summary = None
        try:
            self._watch(companions)
            summary = self._conclude()
            self._end_processes()
            summary["recording"] = self._recording()
            return summary
        finally:
            self._end_processes()
            for companion in companions:
                companion.close(self, summary)

    def _watch(self, companions: Sequence[Companion]) -> None:
        supervisor, started, state = self._processes["supervisor"], False, None
        loop_lives = True
        assert supervisor.stdout
        while not select([supervisor.stdout], [], [], POLL_S if started else 0.01)[0]:
            if loop_lives and self._processes["loop"].poll() and not self.interrupted:
                if not started:
                    raise self._failure("loop")
                loop_lives = False
                self.notify(f"{self._failure('loop')} The rig stops, and cannot be armed again in this run.")
            if self._interrupted_at and time.monotonic() > self._interrupted_at + EXIT_PATIENCE_S:
                supervisor.kill()
            if self._processes["recorder"].poll() is not None:
                self.notify("The recorder died and is restarted; control is untouched.")
                self._close_input("recorder")
                self._spawn("recorder")
                with suppress(OSError):
                    self._announce()
            try:
                status = self._client.ask("status", POLL_S)
            except NoAnswer:
                continue
            started = True
            if status["state"] != state and (state := status["state"]) == "stopped":
                with suppress(OSError):
                    sync_latch(self.home.latch)
            for companion in companions:
                companion.poll(self, status)

    def _conclude(self) -> Message:
        supervisor = self._processes["supervisor"]
        assert supervisor.stdout
        line = supervisor.stdout.readline()
        with suppress(OSError):
            self._announce(ended=True)
        if not line:
            supervisor.wait()
            for armed in wires.armed_wires():
                if armed.pid == supervisor.pid:
                    take_wire(armed)
            raise Refused("Interrupted.") if self._interrupted_at else self._failure("supervisor")
        return {**json.loads(line), "log": self.plan.log}

    def _recording(self) -> Message | None:
        """The recorder's counts, with a notice unless the log is whole."""
        from hil.recording import open_run

        counts: Message | None = None
        with suppress(BadInput, OSError):
            counts = (open_run(Path(self.plan.log)).summary or {}).get("recording")
        if counts is None:
            self.notify("The log is incomplete: the recorder could not finish it.")
        elif counts["unrecorded_ticks"]:
            self.notify(f"{counts['unrecorded_ticks']} ticks are missing from the log.")
        return counts

    def _failure(self, role: str) -> Exception:
        status, explained = self._processes[role].wait(), Path(self.plan.sockets) / f"{role}.error"
        if explained.exists():
            return (BadInput if status == BadInput.exit_status else Refused)(explained.read_text())
        how = (
            f"was killed by {signal.Signals(-status).name}" if status < 0 else f"failed with status {status}"
        )
        return Refused(f"The {role} {how}.")

    def _close_input(self, role: str) -> None:
        for pipe in (self._processes[role].stdin, self._processes[role].stdout):
            if pipe:
                pipe.close()

    def _end_processes(self) -> None:
        """The supervisor first, which disables the drives as soon as its input closes."""
        for role, process in self._processes.items():
            self._close_input(role)
            if role == "loop" and process.poll() is None:
                leave_realtime(process.pid)
                process.kill()
            process.send_signal(signal.SIGCONT)
            try:
                process.wait(EXIT_PATIENCE_S)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
