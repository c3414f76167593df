"""The second stop path, on emulated drives whose own time-out is too long to explain a stop (S2)."""

import json
import os
import signal
import tempfile
from pathlib import Path

import pytest

from firmware_bridge.drives import Command
from hil.commissioning.bench import nameplates
from hil.estop import emergency_stop
from hil.home import Home
from hil.plant import SimulatedPlant
from hil.rigs.rig import load_rig
from tests.support.emulated import emulated, leave_armed, wait_for
from tests.support.service import Running, hil, hil_json

TIMEOUT_S = 16.0


@pytest.fixture
def bench(tmp_path):
    path = tmp_path / "bench.toml"
    path.write_text(
        'format = 1\nextends = "single-drive"\n[limits]\nhold_s = 8\nfeedback_age_s = 8\narming_s = 30\n'
    )
    (tmp_path / "ramp.csv").write_text("time_s,speed_rpm\n0,0\n20,1000\n600,1000\n")
    rig = load_rig(str(path))
    with (
        emulated(
            names=rig.kind.drives, plant=SimulatedPlant(rig), nameplate=nameplates(rig, TIMEOUT_S)[0]
        ) as emulator,
        Running(
            "--rig", path, "--target", emulator.name, "--cycle", tmp_path / "ramp.csv", "--arm"
        ) as service,
    ):
        wait_for(lambda: emulator.device.applied[Command.TORQUE].any())
        yield emulator, service


@pytest.mark.parametrize("frozen", ["loop", "supervisor", "everything dead"])
def test_s2_estop_needs_no_configuration_no_home_and_no_living_process(
    bench, frozen, tmp_path, home, monkeypatch
):
    emulator, service = bench
    (tmp_path / "bench.toml").write_text("this is no longer [ TOML")
    if frozen == "everything dead":
        service.process.kill()
        service.signal("supervisor", signal.SIGKILL)
    else:
        service.signal(frozen, signal.SIGSTOP)
    monkeypatch.setenv("HIL_HOME", str(tmp_path / "elsewhere"))
    result = hil_json("estop", "--wait", 20 if frozen == "loop" else 0.2)
    assert result["confirmed"]
    assert not emulator.device.applied.any()
    assert emulator.device.units[0].fault == 0
    assert (home / "latch.json").exists() or not result["stopped"]
    assert hil_json("estop")["stopped"] == []


def test_s2_estop_fails_loudly_when_the_drives_do_not_confirm(bench):
    emulator, _ = bench
    emulator.wire.commands.fault = "dropped"
    assert "WIRED EMERGENCY STOP" in hil("estop", status=1).stderr


def test_no_damaged_record_keeps_a_sound_one_from_being_stopped(tmp_path):
    (too_long := tmp_path / ("x" * 200)).mkdir()
    with emulated() as emulator:
        path = Path(leave_armed(emulator.name, tmp_path / "latch.json").path)
        record = json.loads(path.read_text())
        recipe = record["recipe"]
        damages = [
            {"wire": recipe["wire"] | {"framing": "none"}},
            {"wire": recipe["wire"] | {"channel": 5}},
            {"drives": {}},
            {"drives": {"left": recipe["drives"]["left"] | {"rounds": []}}},
        ]
        for number, damage in enumerate(damages):
            damaged = {"control_address": str(too_long), "latch": "", "recipe": recipe | damage}
            path.with_name(f"!{number}.armed").write_text(json.dumps(record | damaged))
        stopped, problems = emergency_stop(Home())
        assert not emulator.device.applied.any()
    assert (stopped, ["damaged" in problem for problem in problems]) == ([emulator.name], [True] * 4)
    assert (tmp_path / "latch.json").exists()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can play another user")
@pytest.mark.parametrize("folder_owner", [54321, 0])
def test_root_stops_another_users_wire_and_latches_only_where_that_user_could(folder_owner):
    with emulated() as emulator, tempfile.TemporaryDirectory() as folder:
        os.chown(folder, folder_owner, -1)
        os.chown(emulator.name, 54321, -1)
        os.chown(leave_armed(emulator.name, latch := Path(folder, "latch.json")).path, 54321, 54321)
        stopped, problems = emergency_stop(Home())
        assert stopped == [emulator.name]
        assert not emulator.device.applied.any()
        assert (latch.exists(), not problems) == (folder_owner != 0,) * 2
