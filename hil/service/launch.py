"""One run of the service: it claims the home, watches over the processes, and leaves nothing behind."""

import json
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from math import inf
from pathlib import Path
from select import select
from typing import Protocol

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
from hil.service.heat import Heat
from hil.service.live import live_ranges
from hil.service.plan import RunOptions, adapted
from hil.service.preparation import write_plan
from hil.service.presence import read_presence, stopped_since_launch, take_lock, write_presence
from hil.service.processes import EXIT_PATIENCE_S, Processes
from hil.service.review import review_bounds, review_drives, review_options, review_reference
from safety.client import Client, NoAnswer
from safety.latch import read_latch, write_latch
from safety.messages import Message

POLL_S = 0.25
SLOW_START_S = 4.0
SOCKET_PREFIX = "hil-run-"
# A Unix socket's path holds 107 bytes.
SOCKET_ROOT_MAX = 70


class NeverTicked(Refused):
    """The run ended before its first tick, so it has no log."""

    def __init__(self, summary: Message) -> None:
        super().__init__(summary["problem"])
        self.summary = summary | {"log": None, "recording": None}


class Companion(Protocol):
    """Runs in `hil run`'s own process, so it cannot disturb a tick."""

    def poll(self, service: "Service", status: Message) -> None:
        """A few times a second, once the supervisor answers. It must not block for long."""

    def close(self, service: "Service", summary: Message | None) -> None:
        """After the log is complete. A run that never ticked has none, and does not call this."""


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
        self._notices = review_drives(self.rig, capabilities)
        if not options.listen_only:
            self._notices += review_reference(self.rig, reference) + review_bounds(self.rig, policy)
        self._answered = False
        self._stack = ExitStack()
        self._interrupted_at: float | None = None

    def __enter__(self) -> "Service":
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _claim_home(self, stack: ExitStack) -> int:
        """Its lock, unless a service runs there or a stop is latched."""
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
        return lock

    def _start(self, stack: ExitStack) -> None:
        home, lock = self.home, self._claim_home(stack)
        self._heat = None if self.options.simulated else Heat(home, self.rig, self.options.target)
        for text in [*self.selection.notices, *self._notices]:
            self.notify(text)

        root = os.environ.get("XDG_RUNTIME_DIR", "")
        sockets = tempfile.mkdtemp(
            prefix=SOCKET_PREFIX, dir=root if os.path.isdir(root) and len(root) < SOCKET_ROOT_MAX else "/tmp"
        )
        stack.callback(shutil.rmtree, sockets, ignore_errors=True)
        self.plan = self._write_plan(sockets)
        stack.callback(home.service.unlink, missing_ok=True)
        self._processes = Processes(self.plan)
        stack.callback(self._processes.end)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                stack.callback(signal.signal, number, signal.signal(number, self._on_signal))
        self._processes.start_supervisor(lock)
        if self.interrupted:
            self.interrupt()
        self._processes.start_loop()
        self._processes.start_recorder()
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

    def _announce(self, ended: bool = False) -> None:
        presence = {
            "sockets": self.plan.sockets,
            "pids": self.pids,
            "rig": self.plan.rig,
            "live": self._live,
            "target": self.options.target,
            "hardware": not self.options.simulated,
            "log": self.plan.log,
            "ended": ended,
        }
        write_presence(self.home, presence)

    @property
    def pids(self) -> dict[str, int]:
        return self._processes.pids

    @property
    def interrupted(self) -> bool:
        return self._interrupted_at is not None

    def _on_signal(self, number: int, frame: object) -> None:
        self.interrupt(number)

    def interrupt(self, number: int = signal.SIGTERM) -> None:
        """Torque off at once, and end the run."""
        self._interrupted_at = self._interrupted_at or time.monotonic()
        self._processes.signal_supervisor(number)

    def wait(self, companions: Sequence[Companion] = ()) -> Message:
        """Until the run ends. The summary's `problem` says why it was cut short, if it was."""
        summary = None
        try:
            self._watch(companions)
            summary = self._conclude()
            self._processes.end()
            if self._heat:
                self._heat.note(summary["i2t"], last=True)
            if not summary["ticks"]:
                audit(self.home, "run", outcome="refused", reason=summary["problem"])
                raise NeverTicked(summary)
            summary["recording"] = self._recording()
            return summary
        finally:
            self._processes.end()
            if self._ticked(summary):
                for companion in companions:
                    companion.close(self, summary)
            else:
                # It would be the `last` run, and hide the one before.
                shutil.rmtree(self.plan.log, ignore_errors=True)

    def _ticked(self, summary: Message | None) -> bool:
        from hil.recording import open_run

        if summary:
            return bool(summary["ticks"])
        with suppress(BadInput, OSError):
            return self._answered or len(open_run(self.plan.log)) > 0
        return False

    def _watch(self, companions: Sequence[Companion]) -> None:
        supervisor, loop_lives = self._processes["supervisor"], True
        slow_at = time.monotonic() + SLOW_START_S
        assert supervisor.stdout
        while not select([supervisor.stdout], [], [], POLL_S if self._answered else 0.01)[0]:
            if not self._answered and time.monotonic() > slow_at:
                slow_at = inf
                self.notify("Still starting. The first run of a rig compiles its laws; later ones do not.")
            if loop_lives and self._processes["loop"].poll() and not self.interrupted:
                failure, loop_lives = self._processes.failure("loop"), False
                if not self._answered:
                    raise failure
                self.notify(f"{failure} The rig stops, and cannot be armed again in this run.")
            if self._interrupted_at and time.monotonic() > self._interrupted_at + EXIT_PATIENCE_S:
                supervisor.kill()
            if self._processes["recorder"].poll() is not None:
                self.notify("The recorder died and is restarted; control is untouched.")
                self._processes.start_recorder()
                with suppress(OSError):
                    self._announce()
            try:
                status = self._client.ask("status", POLL_S)
            except NoAnswer:
                continue
            self._answered = True
            if self._heat:
                self._heat.note(status["i2t"])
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
            raise Refused("Interrupted.") if self._interrupted_at else self._processes.failure("supervisor")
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
