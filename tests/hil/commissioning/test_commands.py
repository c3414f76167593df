"""hil init, check and codegen."""

import json
import tomllib
from contextlib import closing

import pytest

from firmware_bridge import registry
from firmware_bridge.errors import SetupError
from hil.cli import check, codegen, init
from hil.commissioning.bench import emulator_for, link_for
from hil.errors import BadInput
from hil.rigs.rig import load_rig
from tests.support.emulated import PATIENT, emulated


def checked(capsys, target, *settings, **options):
    settings = [
        "limits.drives.motor.dc_voltage_v=[20, 700]",
        "limits.hold_s=1",
        "limits.feedback_age_s=1",
        *settings,
    ]
    with pytest.raises(check.typer.Exit) as exit_:
        check.command(target, "single-drive", settings, rate=2.0, as_json=True, **options)
    result = json.loads(capsys.readouterr().out)
    assert exit_.value.exit_code == (not result["passed"])
    return {finding["check"]: finding["detail"] for finding in result["findings"] if not finding["passed"]}


@pytest.mark.parametrize("protocol", registry.PROTOCOLS)
@pytest.mark.parametrize("example", ["single-drive", "dual-drive"])
def test_init_writes_a_rig_that_loads_and_refuses_real_drives(tmp_path, protocol, example):
    path = tmp_path / "my (bench).toml"
    init.command(path, protocol, example)
    rig, bundled = load_rig(str(path)), load_rig(example)
    assert rig.config.link == {**link_for(bundled, protocol), **rig.config.link, "protocol": protocol}
    assert rig.bundled_policy is None
    assert rig.config.link["emulator_only"] is True
    assert (rig.limits, rig.gains, rig.config.cycle) == (bundled.limits, bundled.gains, None)


def test_init_explains_every_drive_limit_and_overwrites_nothing(tmp_path):
    path = tmp_path / "bench.toml"
    init.command(path)
    text = path.read_text()
    for key in tomllib.loads(text)["limits"]["drives"]["motor"]:
        assert any(line.startswith(f"{key} =") and "#" in line for line in text.splitlines()), key
    with pytest.raises(BadInput, match="exists already"):
        init.command(path, "vesc")
    with pytest.raises(SetupError, match="Choose from hil, dbc"):
        init.command(tmp_path / "other.toml", "modbus")
    assert path.read_text() == text
    assert not (tmp_path / "other.toml").exists()


def test_init_python_writes_the_template(tmp_path, capsys):
    init.command(tmp_path / "mine", python=True, as_json=True)
    written = json.loads(capsys.readouterr().out)
    assert sorted(map(str, (tmp_path / "mine").iterdir())) == [written["laws"], written["file"]]


def test_codegen_keeps_edited_files(tmp_path):
    codegen.command(tmp_path)
    (tmp_path / "hil.c").write_text("edited")
    with pytest.raises(BadInput, match="--overwrite"):
        codegen.command(tmp_path)
    assert (tmp_path / "hil.c").read_text() == "edited"
    codegen.command(tmp_path, overwrite=True)
    assert "hil_command_pack" in (tmp_path / "hil.c").read_text()


def test_check_names_each_failure_clears_faults_and_enables_nothing(capsys):
    within_rating = f"limits.drives.motor.torque_command_nm={PATIENT.torque_max_nm}"
    with emulated(names=("motor",)) as emulator:
        emulator.device.units[0].fault = 2
        failed = checked(capsys, emulator.name)
        assert failed.keys() == {"motor: state", "motor: torque rating"}
        assert "Overcurrent" in failed["motor: state"]
        assert checked(capsys, emulator.name, within_rating, clear_faults=True) == {}
        assert not emulator.plant.feedback[0].any()
    assert "ip link" in checked(capsys, "nocan7")["wire"]


def test_the_emulator_plays_another_protocol_than_the_rigs():
    with closing(emulator_for(load_rig("single-drive"), "pty", "vesc", timeout_s=0.5)) as emulator:
        assert type(emulator.device).__module__.startswith("firmware_bridge.vendors.vesc")
        assert emulator.device.nameplates[0].timeout_s == 0.5
    with pytest.raises(SetupError, match="does not run over CAN"):
        emulator_for(load_rig("single-drive"), "virtual:vesc", "vesc")
