"""`hil` as a user runs it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from hil.errors import Refused
from hil.home import Home
from hil.service.operator import Operator
from tests.support.emulated import wait_for

# So long that no loaded machine, nor a virtual one, reaches them by accident.
PATIENT = ("--set", "limits.hold_s=2", "--set", "limits.feedback_age_s=2")
PATIENT_RIG = ["--rig", "single-drive", "--set", "limits.hold_s=6", "--set", "limits.feedback_age_s=6"]
PATIENT_RIG += ["--set", "limits.arming_s=60"]
HIL = (sys.executable, "-P", "-m", "hil")


def hil(*arguments, status=0, **options):
    done = subprocess.run([*HIL, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode in (status if isinstance(status, tuple) else (status,)), done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def hil_json(*arguments, **options):
    return json.loads(hil(*arguments, "--json", **options).stdout)


@contextmanager
def started(*arguments, **how):
    """A `hil` command in the background."""
    with subprocess.Popen([*HIL, *arguments], **{"stdout": subprocess.PIPE, "text": True, **how}) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.send_signal(signal.SIGCONT)


def status_when(condition, patience_s=240.0, process=None):
    """The service's status, once it meets the condition."""

    def met():
        assert process is None or process.poll() is None, "the command has ended"
        time.sleep(0.1)
        with suppress(Refused), Operator(Home()) as operator:
            status = operator.status()
            return status if condition(status) else None

    return wait_for(met, patience_s)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def brisk_trace(folder):
    """Under torque from the first moment."""
    path = folder / "brisk.csv"
    path.write_text("time_s,speed_kmh\n0,0\n30,90\n600,90\n")
    return path


class Running:
    """`hil run` in the background, in a process group of its own as under a terminal."""

    def __init__(self, *arguments, command=(*HIL, "run", "--json")):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [*command, *map(str, arguments)], stdout=pipe, stderr=pipe, text=True, process_group=0
        )
        self.pids, self.operator = {}, None

    def __enter__(self):
        try:
            self.pids = wait_for(self._answers, 200)["pids"]
        except BaseException:
            self.__exit__()
            raise
        return self

    def _answers(self):
        assert self.process.poll() is None, self.process.communicate()
        with suppress(Refused):
            self.operator = self.operator or Operator(Home())
            return self.operator.status(0.5)

    def __exit__(self, *exception):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        for pid in filter(is_alive, self.pids.values()):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if not self.process.stdout.closed:
            self.process.communicate()
        if self.operator:
            self.operator.close()
            subprocess.run(["rm", "-rf", self.operator.sockets])
        wait_for(lambda: not any(map(is_alive, self.pids.values())))

    def status(self):
        return self.operator.status(30)

    def until(self, condition):
        def met():
            status = self.status()
            return condition(status) and status

        return wait_for(met, 60)

    def under_torque(self):
        return self.until(lambda status: status["state"] == "running" and sum(status["torque"]) > 10)

    def signal(self, role, number):
        os.kill(self.pids[role], number)

    def result(self, status):
        """Wait for the end, and return the summary and what was said."""
        output, said = self.process.communicate(timeout=60)
        assert self.process.returncode == status, said
        assert "Traceback" not in said
        return json.loads(output) if output else None, said
