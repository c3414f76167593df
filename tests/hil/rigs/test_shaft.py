"""The elastic shaft against the two-mass oscillator's closed forms."""

import numpy as np
import pytest

from hil.errors import BadInput
from hil.plant import new_plant, plant_model
from hil.rigs.drivetrain.mechanics import move
from hil.rigs.rig import load_rig
from hil.simulator import Simulation

ROTOR, LOAD, STIFFNESS, TORQUE, STEP_S = 0.0343, 0.5, 400.0, 5.0, 1e-4
REDUCED = ROTOR * LOAD / (ROTOR + LOAD)
OMEGA = np.sqrt(STIFFNESS / REDUCED)
STATIC_TWIST = TORQUE * LOAD / (ROTOR + LOAD) / STIFFNESS
FREE = {"friction_nm": 0, "viscous_nm_s_rad": 0, "shaft.stiffness_nm_rad": STIFFNESS}


def step_response(changes, seconds, rig="single-drive", force=TORQUE, step_s=STEP_S):
    """Time, twist, and the speeds of rotor and load."""
    rig = load_rig(rig)
    plant = new_plant(rig, plant_model(rig, None), changes=changes)
    q, z, rows = plant.q, plant.z, []
    for tick in range(1, round(seconds / step_s) + 1):
        move(q, z, force, step_s)
        rows.append((tick * step_s, z.twist, z.rotor_speed, z.speed))
    return np.transpose(rows)


@pytest.mark.parametrize("zeta", [0.0, 0.2])
def test_a_torque_step_rings_as_a_damped_oscillator(zeta):
    time, twist, rotor, load = step_response(
        FREE | {"shaft.damping_nm_s_rad": 2 * zeta * OMEGA * REDUCED}, 0.12
    )
    ringing = OMEGA * np.sqrt(1 - zeta**2)
    decaying = np.exp(-zeta * OMEGA * time) * (
        np.cos(ringing * time) + zeta * OMEGA / ringing * np.sin(ringing * time)
    )
    assert twist == pytest.approx(STATIC_TWIST * (1 - decaying), abs=0.01 * STATIC_TWIST)
    assert ROTOR * rotor + LOAD * load == pytest.approx(TORQUE * time)


def test_gears_are_reflected_to_the_first_machine():
    gear = 2.5 / 0.29
    rotors = 0.102 + 0.0343 * 1.25**2
    vehicle = 903.3 / gear**2 - rotors
    changes = {"shaft.stiffness_nm_rad": STIFFNESS, "rolling_coefficient": 0}
    time, twist, *_ = step_response(changes, 0.1, "dual-drive", TORQUE * gear)
    assert time[np.argmax(twist)] == pytest.approx(
        np.pi / np.sqrt(STIFFNESS * (1 / rotors + 1 / vehicle)), rel=0.005
    )
    assert twist.max() == pytest.approx(2 * TORQUE * vehicle / (rotors + vehicle) / STIFFNESS, rel=0.005)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_load_waits_until_the_rotor_has_crossed_half_the_backlash(sign):
    gap = 0.1
    changes = FREE | {"shaft.backlash_rad": gap, "shaft.damping_nm_s_rad": 4}
    time, twist, _, load = step_response(changes, 0.25, force=sign * TORQUE)
    assert time[np.flatnonzero(load)[0]] == pytest.approx(np.sqrt(gap * ROTOR / TORQUE), abs=2 * STEP_S)
    assert twist[-1] == pytest.approx(sign * (gap / 2 + STATIC_TWIST), rel=1e-3)


def test_an_undamped_shaft_gains_no_energy_at_the_control_period():
    _, twist, *_ = step_response(FREE, 2, step_s=0.02)
    assert 1.9 * STATIC_TWIST < twist.max() < 2.01 * STATIC_TWIST


def test_a_stiff_shaft_is_the_rigid_one_and_a_loose_one_is_not():
    rig = load_rig("dual-drive")
    assert rig.true_model().shaft.stiffness_nm_rad == 0

    def mae(**shaft):
        changes = {f"shaft.{key}": value for key, value in shaft.items()}
        return Simulation(rig, rig.reference("ece15"), changes=changes).run_constant().mae

    assert mae(stiffness_nm_rad=1e5, damping_nm_s_rad=50) == pytest.approx(mae(), rel=0.005)
    assert mae(stiffness_nm_rad=20, damping_nm_s_rad=1, backlash_rad=1) != pytest.approx(mae(), rel=0.02)


def test_backlash_without_stiffness_is_refused():
    with pytest.raises(BadInput, match="backlash_rad needs a stiffness_nm_rad"):
        load_rig("single-drive", ["plant.model.shaft.backlash_rad=0.1"])
