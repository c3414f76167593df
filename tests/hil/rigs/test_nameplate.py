import numpy as np
import pytest

from hil.errors import BadInput
from hil.rigs.nameplate import Nameplate
from hil.rigs.rig import load_rig
from hil.simulator import Simulation

PLATE = {
    "power_kw": 7.5,
    "voltage_v": 400,
    "current_a": 14.5,
    "frequency_hz": 50,
    "speed_rpm": 1450,
    "power_factor": 0.84,
}


def at_slip(circuit, slip, voltage=400 / 3**0.5, omega=100 * np.pi):
    """Stator current, shaft power and peak rotor flux of the T circuit."""
    c = circuit
    stator = c["rs_ohm"] + 1j * omega * (c["ls_h"] - c["lm_h"])
    rotor = c["rr_ohm"] / slip + 1j * omega * (c["lr_h"] - c["lm_h"])
    parallel = 1 / (1 / rotor + 1 / c["rm_ohm"] + 1 / (1j * omega * c["lm_h"]))
    current = voltage / (stator + parallel)
    in_rotor = current * parallel / rotor
    flux = current * parallel / (1j * omega) - (c["lr_h"] - c["lm_h"]) * in_rotor
    return current, 3 * abs(in_rotor) ** 2 * c["rr_ohm"] * (1 - slip) / slip, 2**0.5 * abs(flux)


def rig_file(tmp_path, plate=PLATE, beside=""):
    lines = "\n".join(f"nameplate.{key} = {value}" for key, value in plate.items())
    (tmp_path / "rig.toml").write_text(
        f'format = 1\nextends = "single-drive"\n[model.motor]\n{beside}\n{lines}'
    )
    return str(tmp_path / "rig.toml")


@pytest.mark.parametrize(
    ("plate", "pole_pairs"),
    [
        (PLATE, 2),
        (PLATE | {"power_kw": 0.37, "current_a": 1.1, "speed_rpm": 920, "power_factor": 0.69}, 3),
        (PLATE | {"power_kw": 200, "current_a": 335, "speed_rpm": 2982, "power_factor": 0.9}, 1),
    ],
)
def test_the_circuit_reproduces_the_rated_point(plate, pole_pairs):
    circuit = Nameplate(**plate).circuit()
    current, power, flux = at_slip(circuit, 1 - plate["speed_rpm"] * pole_pairs / 3000)
    assert circuit["pole_pairs"] == pole_pairs
    rated = plate["current_a"], plate["power_factor"], 1000 * plate["power_kw"], circuit["flux_max_vs"]
    assert (abs(current), np.cos(np.angle(current)), power, flux) == pytest.approx(rated)


def test_a_known_machine_is_recovered_from_its_own_plate():
    known = load_rig("single-drive").model.motor.model_dump()
    current, power, _ = at_slip(known, 0.04)
    plate = {"power_kw": power / 1000, "current_a": abs(current), "power_factor": np.cos(np.angle(current))}
    circuit = Nameplate(**PLATE | {"speed_rpm": 1440} | {key: float(v) for key, v in plate.items()}).circuit()
    for key, tolerance in (("rr_ohm", 0.05), ("lm_h", 0.15), ("rs_ohm", 0.2), ("rm_ohm", 0.3)):
        assert circuit[key] == pytest.approx(known[key], rel=tolerance)


def test_a_plate_beats_inherited_values_but_not_those_beside_it(tmp_path):
    rig = load_rig(rig_file(tmp_path, beside="rs_ohm = 0.5"), ["model.motor.nameplate.speed_rpm=1440"])
    expected = Nameplate(**PLATE | {"speed_rpm": 1440}).circuit()
    assert (rig.model.motor.rr_ohm, rig.model.motor.rs_ohm) == (expected["rr_ohm"], 0.5)
    assert Simulation(rig, rig.reference("ece15")).run_constant().world.guard.interventions == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"speed_rpm": 1500}, "speed at rated load"),
        ({"speed_rpm": 4000}, "speed at rated load"),
        ({"power_kw": 7500}, "efficiency of .* Check their units"),
        ({"voltage_v": 230}, "both for star or both for delta"),
        ({"power_factor": 84}, "nameplate.power_factor"),
        ({"power_factor": 0.999}, "power_factor is too high"),
        ({"volts": 400}, "nameplate.volts: unknown key"),
    ],
)
def test_impossible_plates_are_refused(tmp_path, change, message):
    with pytest.raises(BadInput, match=rf"rig\.toml: model\.motor.*{message}"):
        load_rig(rig_file(tmp_path, PLATE | change))
