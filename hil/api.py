"""hil from Python: open a run as arrays, and script a test against the service.

    with start(cycle="ece15", duration_s=60) as session:
        session.wait(10)
        session.set({"beta.velocity": 0.1})
        run = session.finish()
    assert check(run, Criteria(mae_max=0.3)).passed

A session's checks and its audit log are those of the command line.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import IO, Any, Literal, Self

from hil.errors import BadInput, HilError, Refused
from hil.home import Home
from hil.recording import open_run
from hil.recording.run import Column, Run
from hil.recording.settings import Criteria
from hil.report.verdict import Verdict, criteria_for, judge
from hil.service.operator import NoService, Operator, change_live, live_value
from hil.service.presence import ProcessStat

__all__ = [
    "BadInput",
    "Column",
    "Criteria",
    "HilError",
    "Refused",
    "Run",
    "Session",
    "Status",
    "Verdict",
    "check",
    "open_run",
    "start",
]

_HIL = (sys.executable, "-P", "-m", "hil")
_POLL_S = 0.02
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Status:
    """One moment of the running service. Lists have a value for each output or drive."""

    state: Literal["disarmed", "running", "stopping", "stopped"]
    reason: str | None
    tick: int
    time_s: float
    trace_s: float
    reference: list[float]
    output: list[float]
    torque: list[float]
    speed: list[float]
    standstill: bool
    policy: str | None
    residual_active: bool
    interventions: int
    missed: int


def check(run: Run, criteria: Criteria | None = None) -> Verdict:
    """Judges a run as `hil report` does, by default by the criteria that were recorded with it."""
    return judge(run, criteria or criteria_for(run))


def start(
    *,
    target: str = "sim",
    rig: str | Path | None = None,
    cycle: str | Path | None = None,
    policy: str | Path | None = None,
    settings: Mapping[str, float | bool | str | Sequence[float]] | None = None,
    duration_s: float | None = None,
    fast: bool = False,
    seed: int = 0,
    options: Sequence[str] = (),
) -> "Session":
    """Starts `hil run`, with any further `options` of that command, and returns once it ticks.

    The simulator arms itself; real drives wait for `Session.arm`.
    """
    given = {
        "target": target,
        "rig": rig,
        "cycle": cycle,
        "policy": policy,
        "duration": duration_s,
        "seed": seed,
    }
    arguments = [f"--{name}={value}" for name, value in given.items() if value is not None]
    arguments += [f"--set={key}={json.dumps(value)}" for key, value in (settings or {}).items()]
    session = Session([*arguments, *["--fast"] * fast, *options])
    try:
        session._connect(armed=target == "sim")
    except BaseException:
        session.close()
        raise
    return session


class Session:
    """A running service. Leaving its `with` block, or the script's death, removes the torque and ends the run.

    A request that is not carried out raises `Refused` or `BadInput` with the reason.
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        self._home = Home()
        self._environment = os.environ | {"HIL_HOME": str(self._home.folder)}
        self._operator: Operator | None = None
        self._log: str | None = None
        self._said = ""
        # Files, because a pipe that nobody reads would hold up the service's console.
        self._output: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self._errors: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        prctl = ctypes.CDLL(None).prctl
        self._process = subprocess.Popen(
            [*_HIL, "run", "--json", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._errors,
            env=self._environment,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM)),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def status(self) -> Status:
        self._require_running()
        if self._operator is None:
            raise NoService("The run has not started.")
        status = self._operator.status()
        return Status(**{field.name: status[field.name] for field in fields(Status)})

    def wait_until(self, condition: Callable[[Status], bool], timeout_s: float = 60.0) -> Status:
        """Raises `Refused` after `timeout_s` of the run's time, or as soon as the rig newly trips."""
        first = status = self.status()
        while not condition(status):
            if status.state == "stopped" != first.state:
                raise Refused(f"The rig stopped while the script waited: {status.reason}.")
            if status.time_s > first.time_s + timeout_s:
                raise Refused(f"The condition was not met within {timeout_s:g} s. Last: {status}")
            time.sleep(_POLL_S)
            status = self.status()
        return status

    def wait(self, seconds: float) -> Status:
        """Lets this much of the run's time pass."""
        until_s = self.status().time_s + seconds
        return self.wait_until(lambda status: status.time_s >= until_s, seconds + 60)

    def arm(self, flying: bool = False) -> None:
        """The rig will move."""
        self._command("arm", *["--flying"] * flying)

    def stop(self) -> None:
        """Ramps down and disarms."""
        self._command("stop")

    def estop(self) -> None:
        """Removes the torque and latches: this run, and every armed wire on this computer."""
        self._command("estop")

    def reset(self) -> None:
        self._command("reset")

    def set(self, values: Mapping[str, float]) -> None:
        """Changes set-points, gains or β together, within the rig's [live] ranges."""
        self._require_running()
        change_live(self._home, {key: live_value(key, value) for key, value in values.items()})

    def revert(self) -> None:
        self._require_running()
        change_live(self._home, None)

    def rollback(self, to: str | None = None) -> str | None:
        """Gives the policy that is now in control, or None for base-only."""
        policy: str | None = self._command("rollback", *([f"--to={to}"] if to else []))["policy"]
        return policy

    def finish(self) -> Run:
        """Waits for the run's own end. A run that tripped is returned too: see its `summary`, or `check` it."""
        self._process.wait()
        if (run := self.close()) is None:
            raise _failure(self._process.returncode, self._said)
        return run

    def close(self) -> Run | None:
        """Ends the run now, as Ctrl-C does, and gives its log. Call `stop` first for a ramp."""
        self._process.terminate()
        self._process.wait()
        if self._operator:
            self._operator.close()
            self._operator = None
        if not self._output.closed:
            with self._output, self._errors:
                self._output.seek(0)
                self._errors.seek(0)
                self._log = json.loads(self._output.read() or "{}").get("log")
                self._said = self._errors.read().decode(errors="replace")
        return open_run(self._log) if self._log else None

    def _connect(self, armed: bool) -> None:
        while self._process.poll() is None:
            try:
                self._operator = self._operator or self._own_operator()
                status = self.status()
                if status.tick and not (armed and status.state == "disarmed"):
                    return
            except Refused:
                pass  # It is still starting.
            time.sleep(_POLL_S)
        self.finish()

    def _own_operator(self) -> Operator | None:
        """Never that of another service in this home, beside which ours is about to be refused."""
        operator = Operator(self._home)
        with suppress(OSError):
            if ProcessStat.of(operator.presence["pids"]["supervisor"]).parent == self._process.pid:
                return operator
        operator.close()
        return None

    def _require_running(self) -> None:
        """Another service may have taken the home since."""
        if self._process.poll() is not None:
            raise NoService("The run has ended.")

    def _command(self, *arguments: str) -> dict[str, Any]:
        if arguments[0] != "estop":
            self._require_running()
        done = subprocess.run(
            [*_HIL, *arguments, "--json"], capture_output=True, text=True, env=self._environment
        )
        if done.returncode:
            raise _failure(done.returncode, done.stderr or done.stdout)
        return dict(json.loads(done.stdout))


def _failure(exit_status: int, said: str) -> HilError:
    message = ("\n" + said).rpartition("\nhil: ")[2].strip() or f"hil ended with status {exit_status}."
    return BadInput(message) if exit_status == BadInput.exit_status else Refused(message)
