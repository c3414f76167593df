"""The machine-wide records, and the stop that takes a wire from its supervisor."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from firmware_bridge import wires
from firmware_bridge.drives import LinkError
from firmware_bridge.registry import open_drives
from tests.support.bench import NAMES, demands_for
from tests.support.emulated import drive_at, emulated

ROOT = Path(__file__).parents[2]
FROZEN_SUPERVISOR = """
import signal, sys
from pathlib import Path
from firmware_bridge import registry, wires
from tests.support.bench import NAMES, demands_for
from tests.support.emulated import drive_at
drives = registry.open_drives(sys.argv[1], {}, NAMES, Path())
drives.preflight(demands_for())
wires.record_armed(drives.stop_recipe(), "ipc://control")
drive_at(drives, 5.0)
print("armed", flush=True)
signal.pause()
"""
ESTOP = """
import sys
from firmware_bridge import wires
for armed in wires.armed_wires():
    wires.take_wire(armed)
assert not {"numpy", "can", "cantools", "pydantic"} & set(sys.modules)
"""


def leave_armed(target):
    with closing(open_drives(target, {}, NAMES, Path())) as drives:
        drives.preflight(demands_for())
        wires.record_armed(drives.stop_recipe(), "ipc://control")
        drive_at(drives, 5.0)
        return drives.stop_recipe()


def rewrite(armed, **changes):
    path = Path(armed.path)
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))
    return wires.armed_wires()[0]


def test_u2_a_frozen_supervisor_is_ended_and_its_drives_stopped_with_light_imports():
    with emulated() as emulator:
        command = [sys.executable, "-c", FROZEN_SUPERVISOR, emulator.name]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as supervisor:
            try:
                assert supervisor.stdout.readline() == b"armed\n"
                supervisor.send_signal(signal.SIGSTOP)
                (armed,) = wires.armed_wires()
                assert armed[:3] == (emulator.name, "ipc://control", supervisor.pid)
                subprocess.run([sys.executable, "-c", ESTOP], check=True, cwd=ROOT)
                assert supervisor.wait(30) == -signal.SIGKILL
            finally:
                supervisor.kill()
        assert not emulator.device.applied.any()
        assert not any(unit.fault for unit in emulator.device.units)
        assert wires.armed_wires() == []


def test_a_process_that_only_has_the_recorded_pid_is_left_alone():
    with emulated("slcan:pty") as emulator, subprocess.Popen(["sleep", "60"]) as bystander:
        try:
            leave_armed(f"slcan:{emulator.name}")
            armed = rewrite(wires.armed_wires()[0], pid=bystander.pid, start_time=1)
            wires.take_wire(armed)
            assert not emulator.device.applied.any()
            wires.take_wire(
                armed._replace(start_time=wires._start_time(bystander.pid), owner=os.getuid() + 1)
            )
            assert bystander.poll() is None
        finally:
            bystander.kill()


def test_an_unconfirmed_stop_is_loud_and_keeps_the_record():
    with emulated() as emulator:
        recipe = leave_armed(emulator.name)
        emulator.wire.commands.fault = "dropped"
        with pytest.raises(LinkError, match=r"STOP NOT CONFIRMED.*left and right.*WIRED EMERGENCY STOP"):
            wires.take_wire(wires.armed_wires()[0], patience_s=0.1)
        assert len(wires.armed_wires()) == 1
        wires.clear_armed(recipe)
        wires.clear_armed(recipe)
        assert wires.armed_wires() == []


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2}', "[" * 100_000])
def test_a_damaged_record_is_loud_too(text):
    folder = Path(wires.folder())
    folder.mkdir()
    (folder / "can0.0.armed").write_text(text)
    (armed,) = wires.armed_wires()
    with pytest.raises(LinkError, match=r"NOT CONFIRMED on can0.*damaged"):
        wires.take_wire(armed)


def test_the_folder_is_shared_by_all_users_and_a_lock_ends_with_its_holder():
    lock = wires.lock_wire("can0")
    assert os.stat(wires.folder()).st_mode & 0o7777 == 0o1777
    os.close(wires.lock_wire("can1"))
    with pytest.raises(LinkError, match="can0 is in use"):
        wires.lock_wire("can0")
    os.close(lock)
    os.close(wires.lock_wire("can0"))


def test_a_pseudo_terminal_that_was_made_anew_is_not_written_to():
    with emulated() as emulator:
        leave_armed(emulator.name)
        (armed,) = wires.armed_wires()
        with pytest.raises(LinkError, match="pseudo-terminal was closed"):
            wires.take_wire(armed._replace(recipe={**armed.recipe, "pty_created": 1}))
        assert emulator.device.applied.any()
