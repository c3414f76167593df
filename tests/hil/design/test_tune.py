import numpy as np
import pytest

from hil.design.tune import tune, tuned_gains
from hil.errors import BadInput, Refused
from hil.rigs.rig import load_rig
from hil.simulator import Simulation


@pytest.fixture(scope="module")
def tuning():
    return tune(load_rig("dual-drive"))


def peak_by_hand(gains, mass_kg=750, delay=2, dt=0.02):
    """A PI on a pure inertia, driven by machine 1."""
    z = np.exp(1j * np.linspace(1e-3, np.pi, 5000))
    plant = 2.5 / 0.29 / (mass_kg + 53.3) * dt / (z - 1) / z**delay
    return np.abs(1 / (1 + plant * (gains["kp_nm_s_m"] + gains["ki_nm_m"] * dt / (z - 1)))).max()


def error(rig, gains):
    rig = rig.changed({"gains": gains})
    return Simulation(rig, rig.reference(), supervised=False).run_constant().mae


def test_the_margin_is_that_of_the_lightest_plant_with_the_longest_delay(tuning):
    assert tuning.peak_after == pytest.approx(peak_by_hand(tuning.gains), rel=0.01)
    assert tuning.peak_after <= 1.6


def test_each_gain_is_found_its_role_and_limits_stay(tuning):
    assert {name: role for name, (role, _, _) in tuning.changes.items()} == {
        **dict.fromkeys(("kp_nm_s_m", "ki_nm_m"), "feedback"),
        **dict.fromkeys(("inertia_nm_s2_m", "friction_nm", "drag_nm_s2_m2"), "feedforward"),
        "torque_max_nm": "kept",
    }
    assert tuning.gains["torque_max_nm"] == 280


def test_the_simulators_truth_does_not_enter(tuning):
    assert tuned_gains(load_rig("dual-drive-loaded")) == tuning.gains


def test_with_the_right_mass_it_matches_a_careful_hand_tuning():
    rig = load_rig("dual-drive-loaded", ["model.mass_kg=1000", "randomise.mass_kg=[950, 1050]"])
    by_hand = {
        "kp_nm_s_m": 700,
        "ki_nm_m": 900,
        "inertia_nm_s2_m": 120,
        "friction_nm": 10,
        "drag_nm_s2_m2": 0.043,
    }
    assert error(rig, tuned_gains(rig)) < 1.05 * error(rig, by_hand) < 0.0015


def test_a_tight_margin_binds_and_kept_gains_stay():
    found = tune(load_rig("dual-drive"), 1.2, keep=["friction_nm"])
    assert 1.18 < peak_by_hand(found.gains) < 1.205
    assert found.gains["friction_nm"] == 0 < found.gains["inertia_nm_s2_m"]


def test_gains_that_are_unstable_with_delay_are_brought_back():
    found = tune(load_rig("dual-drive", ["gains.kp_nm_s_m=4000"]))
    assert found.peak_before == np.inf
    assert peak_by_hand(found.gains) <= 1.6


def test_two_feedback_levels_are_tuned_together():
    found = tune(load_rig("pick-place"))
    assert [role for role, _, _ in found.changes.values()] == ["feedback", "feedback"]
    assert found.peak_before > 1.6 >= found.peak_after > 1.55


def test_what_cannot_be_done_is_refused_with_its_cause():
    with pytest.raises(Refused, match=r"no gains with a peak sensitivity of 1\.1 \(at best"):
        tune(load_rig("dual-drive", ["gains.kp_nm_s_m=900"]), 1.1, keep=["kp_nm_s_m"])
    with pytest.raises(Refused, match="saturates or strays everywhere"):
        tune(load_rig("dual-drive", ["gains.torque_max_nm=0.1"]))
    with pytest.raises(BadInput, match=r"--keep kp: no such gain.*kp_nm_s_m"):
        tune(load_rig("dual-drive"), keep=["kp"])
