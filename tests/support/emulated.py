"""Emulated drives in real time, on a real pseudo-terminal or bus."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from firmware_bridge.drives import Command, Feedback
from firmware_bridge.emulator import Emulator
from hil.errors import Refused
from hil.home import Home
from hil.service.operator import Operator
from tests.support.bench import NAMEPLATE, NAMES, Flywheels

# So long that no loaded machine reaches it, and that only a disable frame can explain a stop.
PATIENT = replace(NAMEPLATE, timeout_s=16.0)


def wait_for(condition, patience_s=30.0):
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


@contextmanager
def emulated(target="pty", link=None, folder=Path(), names=NAMES, plant=None, nameplate=PATIENT):
    emulator = Emulator(
        target, link or {}, names, folder, plant or Flywheels(len(names)), [nameplate] * len(names)
    )
    thread = threading.Thread(target=emulator.run)
    thread.start()
    try:
        yield emulator
    finally:
        emulator.stop()
        thread.join()
        emulator.close()


def tick(drives, torque=0.0, enable=1):
    command = np.zeros((len(Command), len(drives.names)))
    command[Command.TORQUE], command[Command.ENABLE] = torque, enable
    drives.read(time.monotonic())
    drives.write(command, time.monotonic())
    return drives.feedback


def drive_at(drives, torque):
    wait_for(lambda: np.allclose(tick(drives, torque)[Feedback.TORQUE], torque, atol=0.2))


HIL = [sys.executable, "-m", "hil"]
# No loaded machine, nor a virtual one, should trip these.
PATIENT_RIG = ["--rig", "single-drive", "--set", "limits.hold_s=6", "--set", "limits.feedback_age_s=6"]
PATIENT_RIG += ["--set", "limits.arming_s=60"]


def hil(*arguments):
    return subprocess.run([*HIL, *arguments], capture_output=True, text=True, check=False)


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
