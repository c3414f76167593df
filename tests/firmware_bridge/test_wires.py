"""The machine-wide records, and the stop that takes a wire from its supervisor."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import can
import pytest

from firmware_bridge import wires
from firmware_bridge.drives import LinkError
from firmware_bridge.owner import Owner
from firmware_bridge.takeover import end_supervisor, take_wire
from tests.support.emulated import emulated, leave_armed

STRANGER = Owner(54321, 54321)
as_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can play another user")
ROOT = Path(__file__).parents[2]
FROZEN_SUPERVISOR = """
import signal, sys
from pathlib import Path
from firmware_bridge import registry, wires
from tests.support.bench import NAMES, demands_for
from tests.support.emulated import drive_at
drives = registry.open_drives(sys.argv[1], {}, NAMES, Path())
drives.preflight(demands_for())
wires.record_armed(drives.stop_recipe(), "ipc://control", "")
drive_at(drives, 5.0)
print("armed", flush=True)
signal.pause()
"""
ESTOP = """
import sys
from firmware_bridge import wires
from firmware_bridge.takeover import take_wire
for armed in wires.armed_wires():
    take_wire(armed)
assert not {"numpy", "can", "cantools", "pydantic"} & set(sys.modules)
"""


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
            take_wire(armed)
            assert not emulator.device.applied.any()
            end_supervisor(
                armed._replace(start_time=wires.start_time(bystander.pid), owner=Owner(os.getuid() + 1, 0))
            )
            assert bystander.poll() is None
        finally:
            bystander.kill()


def test_an_unconfirmed_stop_is_loud_and_keeps_the_record():
    with emulated() as emulator:
        recipe = leave_armed(emulator.name).recipe
        emulator.wire.commands.fault = "dropped"
        with pytest.raises(LinkError, match=r"STOP NOT CONFIRMED.*left and right.*WIRED EMERGENCY STOP"):
            take_wire(wires.armed_wires()[0], patience_s=0.1)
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
        take_wire(armed)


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
            take_wire(armed._replace(recipe={**armed.recipe, "pty_created": 1}))
        assert emulator.device.applied.any()


def as_recorded_by(owner):
    os.chown(wires.armed_wires()[0].path, *owner)
    return wires.armed_wires()[0]


@as_root
@pytest.mark.parametrize("operator", [0, 12345])
def test_a_record_sends_frames_only_to_a_port_that_its_owner_could_write_to(operator, monkeypatch):
    dialout, identity = 23456, (os.getresuid(), os.getresgid(), os.getgroups())
    with emulated() as emulator:
        os.chown(emulator.name, 0, dialout)
        os.chmod(emulator.name, 0o660)
        leave_armed(emulator.name)
        assert wires.armed_wires()[0].owner == (0, dialout)
        monkeypatch.setattr(os, "getuid", lambda: operator)
        with pytest.raises(LinkError, match=r"NOT CONFIRMED.*user 54321, who may not write"):
            take_wire(as_recorded_by(STRANGER))
        assert emulator.device.applied.any()
        take_wire(as_recorded_by(STRANGER._replace(group=dialout)))
        assert not emulator.device.applied.any()
    assert (os.getresuid(), os.getresgid(), os.getgroups()) == identity


@as_root
def test_an_adapter_is_opened_with_the_rights_of_the_records_owner(monkeypatch):
    with emulated("virtual:bench") as emulator:
        leave_armed("virtual:bench")
        armed, opened_by, bus = as_recorded_by(STRANGER), [], can.Bus
        monkeypatch.setattr(can, "Bus", lambda *a, **k: opened_by.append(os.geteuid()) or bus(*a, **k))
        with monkeypatch.context() as patch, pytest.raises(LinkError, match="sudo hil estop"):
            patch.setattr(os, "getuid", lambda: 12345)
            take_wire(armed)
        take_wire(armed)
        assert opened_by == [STRANGER.user]
        assert not emulator.device.applied.any()


def test_an_adapter_costs_no_import_of_what_only_log_files_need():
    code = "from firmware_bridge.links.target import *; open_link(Wire('virtual', 'x', '', 1, 1)).close()"
    code += "; import sys; assert not {'asammdf', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
