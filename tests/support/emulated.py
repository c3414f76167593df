"""Emulated drives in real time, on a real pseudo-terminal or bus."""

import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from firmware_bridge import wires
from firmware_bridge.drives import Command, Feedback
from firmware_bridge.emulator import Emulator
from firmware_bridge.registry import open_drives
from tests.support.bench import NAMEPLATE, NAMES, Flywheels, demands_for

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


def leave_armed(target, latch="", link=None, folder=Path()):
    """Under torque and on record, as a supervisor that has died leaves its drives. Returns the record."""
    with closing(open_drives(target, link or {}, NAMES, folder)) as drives:
        drives.preflight(demands_for())
        wires.record_armed(drives.stop_recipe(), "ipc://control", str(latch))
        drive_at(drives, 5.0)
    return wires.armed_wires()[0]
