import json
import time
from math import exp

import pytest

from hil.commissioning.bench import nameplates
from hil.errors import Refused
from hil.home import Home
from hil.plant import SimulatedPlant
from hil.rigs.rig import load_rig
from hil.service.heat import Heat
from tests.support.emulated import emulated
from tests.support.service import PATIENT_RIG, hil, hil_json


@pytest.mark.parametrize(("later_s", "left"), [(0, 1), (600, exp(-1)), (-3600, 1)])
def test_heat_decays_with_the_thermal_time_and_never_by_a_clock_set_back(monkeypatch, later_s, left):
    home, rig = Home().create(), load_rig()
    monkeypatch.setattr(time, "time", lambda: 1.8e9)
    Heat(home, rig, "can0").note([0.8, 0.4])
    monkeypatch.setattr(time, "time", lambda: 1.8e9 + later_s)
    assert Heat(home, rig, "can0").shares() == pytest.approx([0.8 * left, 0.4 * left])
    assert Heat(home, rig, "can1").shares() == [0, 0]
    derated = rig.changed({"limits.drives.m1.continuous_current_a": 21})
    assert Heat(home, derated, "can0").shares() == pytest.approx([3.2 * left, 0.4 * left])


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2, "targets": {}}'])
def test_a_damaged_record_is_not_taken_for_cold_motors(text):
    home = Home().create()
    home.heat.write_text(text)
    with pytest.raises(Refused, match="Let them cool"):
        Heat(home, load_rig(), "can0")


def test_a_run_on_a_wire_starts_with_the_last_one_s_heat_and_does_not_arm_while_too_hot():
    home, rig = Home().create(), load_rig("single-drive")
    plant, nameplate = SimulatedPlant(rig), nameplates(rig, 16.0)[0]
    with emulated(names=rig.kind.drives, plant=plant, nameplate=nameplate) as emulator:
        squared = 3 * rig.limits.drives["motor"].continuous_current_a ** 2
        reading = {"unix_s": time.time() + 3600, "current_squared_a2": squared}
        home.heat.write_text(json.dumps({"format": 1, "targets": {emulator.name: {"motor": reading}}}))
        run = ("run", *PATIENT_RIG, "--target", emulator.name, "--cycle", "ece15")
        assert "I²t" in hil(*run, "--arm", status=1).stderr
        assert not emulator.device.applied.any()
        cooled = hil_json(*run, "--duration", 0.2)["i2t"]
    assert 2 < cooled[0] < 3
    assert Heat(home, rig, emulator.name).shares() == pytest.approx(cooled, rel=0.3)
    assert json.loads(home.heat.read_text())["targets"][emulator.name]["motor"] != reading
