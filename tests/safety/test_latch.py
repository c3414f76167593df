"""The latch, with a disk that stalls and processes that die."""

import errno
import os
import signal

import pytest

from safety import quick_latch
from safety.latch import read_latch, write_latch
from safety.quick_latch import QuickLatch
from tests.support.service import PATIENT, Running, brisk_trace, hil

STALLED_DISK = """
import os, sys, time
latch = os.environ["HIL_HOME"] + "/latch"
def stall(event, details):
    if event == "open" and str(details[0]).startswith(latch) and details[2] & os.O_CREAT:
        time.sleep(600)
sys.addaudithook(stall)
"""


@pytest.fixture
def memory(tmp_path, monkeypatch):
    (folder := tmp_path / "memory").mkdir()
    monkeypatch.setattr(quick_latch, "MEMORY", folder)
    return folder


@pytest.fixture
def path(home):
    home.mkdir()
    return home / "latch.json"


def test_a_stalled_disk_leaves_the_braking_ramp_alone_and_a_kill_leaves_the_latch(
    tmp_path, home, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text(STALLED_DISK)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    slow = ("--set", "limits.stop.brake_on=['loop_lost']", "--set", "model.braking_m_s2=0.001")
    with Running("--cycle", brisk_trace(tmp_path), *PATIENT, *slow) as service:
        service.under_torque()
        service.signal("loop", signal.SIGKILL)
        began = service.until(lambda status: status["state"] == "stopping")["tick"]
        assert service.until(lambda status: status["tick"] > began + 5)["state"] == "stopping"
        service.signal("supervisor", signal.SIGKILL)
    assert "A stop is latched: the loop stopped answering" in hil("run", "--fast", status=1).stderr
    (home / "latch.json").readlink().unlink()  # still the link, so the disk did stall


def test_a_trip_ends_up_as_a_file_on_disk_with_nothing_left_in_memory(path, memory, monkeypatch):
    monkeypatch.setattr(quick_latch, "CLOSING_PATIENCE_S", 60)
    latch = QuickLatch(path)
    for reason in ("overspeed", "overcurrent"):
        latch.clear()
        latch.prepare()
        assert latch.read() is None
        latch.set(reason)
    latch.close()
    write_latch(path, "emergency stop")
    assert read_latch(path).startswith("overcurrent")
    assert (path.is_symlink(), os.listdir(path.parent), os.listdir(memory)) == (False, [path.name], [])


def test_the_link_of_a_killed_run_is_no_latch_and_keeps_nobody_from_setting_one(path, memory):
    QuickLatch(path).prepare()
    assert not path.exists()
    QuickLatch(path).prepare()
    write_latch(path, "emergency stop")
    assert read_latch(path).startswith("emergency stop")
    with pytest.raises(FileExistsError):
        QuickLatch(path).prepare()


def test_a_run_without_a_trip_leaves_nothing(path, memory, monkeypatch):
    monkeypatch.setattr(quick_latch, "CLOSING_PATIENCE_S", 60)
    latch = QuickLatch(path)
    latch.prepare()
    latch.close()
    assert os.listdir(path.parent) == os.listdir(memory) == []


def test_a_full_disk_holds_a_latch_without_its_reason(path, memory, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(quick_latch, "CLOSING_PATIENCE_S", 60)
    monkeypatch.setattr("json.dump", full)
    latch = QuickLatch(path)
    latch.prepare()
    latch.set("overspeed")
    latch.close()
    assert "cannot be read" in latch.read()
    assert os.listdir(memory) == []
