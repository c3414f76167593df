"""Over the kernel's own CAN stack. `make test-can` runs these in a slow virtual machine, so they test function only."""

import json
import os
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import can
import pytest

from firmware_bridge import takeover, wires
from firmware_bridge.drives import Command, Feedback, LinkError
from firmware_bridge.links.link import EXTENDED, REMOTE
from firmware_bridge.links.socketcan import BUS_OFF, SocketCanLink
from firmware_bridge.native.messages import Messages
from firmware_bridge.registry import PROTOCOLS, load_protocol, open_drives
from tests.support.bench import NAMEPLATE, Bench
from tests.support.emulated import wait_for
from tests.support.service import PATIENT_RIG, hil, started, status_when

pytestmark = [pytest.mark.socketcan, pytest.mark.timeout(3000)]
PATIENCE_S = 1200
ONE = ("motor",)
# Compiling would take the virtual machine many minutes.
UNCOMPILED = """
import dataclasses
from hil.rigs import single_drive
KIND = dataclasses.replace(single_drive.KIND, compiled=False)
"""


def set_can0(state):
    subprocess.run(["ip", "link", "set", "can0", state], check=True)


@pytest.fixture(autouse=True)
def virtual_can0():
    if "/virtual/" not in str(Path("/sys/class/net/can0").resolve()):
        pytest.fail("These tests command drives and take can0 down, so they run only where it is a vcan.")
    yield
    set_can0("up")


@pytest.fixture
def link():
    with closing(SocketCanLink("can0", 500_000)) as opened:
        yield opened


def drive_state():
    """Torque, state and fault, as a third party on the bus sees them."""
    state = Messages(0).state
    with closing(SocketCanLink("can0", 500_000)) as bystander:
        frames = wait_for(
            lambda: [data for frame_id, data in bystander.receive() if frame_id == state.id], PATIENCE_S
        )
    return state.unpack(frames[-1])[:3]


def test_c11_frames_agree_with_python_can_and_c8_are_not_echoed(link):
    frames = [(0x123, b"ab"), (EXTENDED | 0x123, bytes(range(8))), (REMOTE | 9, bytes(8)), (0x80, b"")]
    with can.Bus("can0", "socketcan", ignore_config=True) as theirs:
        assert link.send(frames)
        assert link.receive() == []
        seen = [theirs.recv(10) for _ in frames]
        assert [message.is_extended_id for message in seen] == [False, True, False, False]
        for message in seen:
            theirs.send(message)
    assert link.receive() == frames


def test_c5_error_frames_are_no_data_and_bus_off_is_named(link):
    subprocess.run(["cansend", "can0", "20000130#0000000000000000"], check=True)
    assert link.receive() == []
    assert link.counts["error frames"] == 1
    subprocess.run(["cansend", "can0", f"{0x2000_0000 | BUS_OFF:X}#0000000000000000"], check=True)
    with pytest.raises(LinkError, match="bus-off"):
        link.receive()


def test_c7_a_down_interface_is_named_and_works_again_when_up(link):
    set_can0("down")
    for attempt in (link.receive, lambda: link.send([(1, b"")]), lambda: SocketCanLink("can0", 500_000)):
        with pytest.raises(LinkError, match="sudo ip link set can0 up type can bitrate 500000"):
            attempt()
    set_can0("up")
    link.reopen()
    assert link.send([(1, b"")])


@pytest.mark.parametrize("protocol", [name for name in PROTOCOLS if load_protocol(name).over_can])
def test_each_driver_runs_over_can0_and_take_wire_stops_what_it_left_armed(protocol, monkeypatch):
    """In lock-step, since the virtual machine is too slow for a drive's broadcasts in real time."""
    # Only a disable frame can explain a stop within the patience below.
    link = {"protocol": protocol, "drives": {"motor": {"timeout_s": 1.0} if protocol == "cia402" else {}}}
    with closing(SocketCanLink("can0", 500_000)) as device_link:
        with closing(open_drives("can0", link, ONE, Path())) as drives:
            bench = Bench(link, ONE, nameplate=replace(NAMEPLATE, timeout_s=1.0))
            bench.device.link, bench.host, drives.clock = device_link, drives, bench
            bench.arm().run(0.3, torque=5.0)
            assert bench.device.applied[Command.TORQUE] == pytest.approx(5.0, abs=0.2)
            assert drives.feedback[Feedback.SPEED] == pytest.approx(
                bench.plant.feedback[Feedback.SPEED], rel=0.1
            )
            wires.record_armed(drives.stop_recipe(), "", "")
        monkeypatch.setattr(takeover, "Clock", lambda: bench)
        takeover.take_wire(wires.armed_wires()[0], patience_s=0.25)
        assert not bench.device.applied.any()
        assert wires.armed_wires() == []


def test_hil_run_drives_hil_emulate_and_estop_and_link_down_each_stop_it(tmp_path):
    (trace := tmp_path / "ramp.csv").write_text("time_s,speed_kmh\n0,0\n60,100\n3000,100\n")
    options = ["--target", "can0", *PATIENT_RIG, "--set", "plant.fidelity=averaged", "--set", "rate_hz=2"]
    (kind := tmp_path / "uncompiled.py").write_text(UNCOMPILED)
    options += ["--set", f"kind={kind}"]
    gentle = ["--set", "gains.kp_nm_s_rad=0.3", "--set", "gains.ki_nm_rad=0.05", "--cycle", str(trace)]

    def driving(status):
        assert status["state"] != "stopped", status["reason"]
        return status["state"] == "running" and status["torque"][0] > 0.5 and status["speed"][0] > 1

    # The emulator could fill the virtual machine's one slow core, and hold up the others' start.
    with started("emulate", *options, preexec_fn=lambda: os.nice(3)) as emulator:
        assert emulator.stdout.readline() == "can0\n"
        with started("run", *options, *gentle, "--arm", "--policy", "none", "--json") as run:
            status_when(driving, PATIENCE_S, run)
            assert drive_state()[1:] == [1, 0]
            assert [armed.wire for armed in wires.armed_wires()] == ["can0"]

            hil("estop", "--wait", "60")
            assert drive_state()[1:] == [0, 0]
            assert status_when(lambda status: status["state"] == "stopped")["disabled"]

            hil("reset")
            assert drive_state()[1:] == [0, 0]
            hil("arm", "--flying")
            status_when(driving, PATIENCE_S, run)

            set_can0("down")
            assert "can0 is down" in status_when(lambda status: status["state"] == "stopped")["reason"]
            set_can0("up")
            assert status_when(lambda status: status["disabled"], PATIENCE_S)["state"] == "stopped"
            assert drive_state()[1] != 1
            run.terminate()
            assert json.loads(run.stdout.read())["state"] == "stopped"
        assert emulator.poll() is None
