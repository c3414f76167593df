import numpy as np
import pytest

from hil.design import measurements
from hil.design.identified import rig_entries
from hil.design.identify import identify
from hil.errors import BadInput
from hil.reference import Reference
from hil.rigs.rig import load_rig
from tests.support.design import logged_run, missed, truth_of

LOAD = ("mass_kg", "rolling_coefficient", "drag_coefficient")


@pytest.fixture(scope="module")
def loaded():
    return load_rig("dual-drive-loaded")


@pytest.fixture(scope="module")
def believed():
    """Identification is given a rig that holds no truth to peek at."""
    return load_rig("dual-drive")


def road_load_n(values, speed):
    weight = 9.81 * values["mass_kg"]
    return (
        weight * (values["rolling_coefficient"] + values["grade"])
        + 1.2 * values["drag_coefficient"] * speed**2
    )


def test_an_ordinary_log_gives_mass_delay_and_road_load(tmp_path, loaded, believed):
    result = identify(believed, logged_run(tmp_path, loaded, loaded.reference("ece15")))
    found, truth = {key: each.value for key, each in result.determined.items()}, truth_of(loaded)
    assert found["mass_kg"] == pytest.approx(1000, rel=0.02)
    assert (result.estimates["delay_ticks"].low, result.estimates["delay_ticks"].high) == (1, 1)
    for speed in (5, 15, 30):
        assert road_load_n(found, speed) == pytest.approx(road_load_n(truth, speed), rel=0.1)
    assert found["speed_noise_m_s"] == pytest.approx(0.003, rel=0.1)
    assert not missed(result, truth) and not result.problem
    assert all(result.estimates[key].high < 1.1 * result.estimates[key].low for key in LOAD)
    assert result.estimates["m1.rs_ohm"].open_because == "nothing measured depends on it"
    fit = result.held_out["speed_m1_rad_s"]
    assert fit.after < fit.before / 10 and fit.explained > 0.98


def test_machine_constants_far_from_the_file_are_found_and_can_be_written(tmp_path, loaded, believed):
    changes = {"delay_ticks": 6, "grade": 0.02, "m1.rr_ohm": 0.28, "m1.lm_h": 0.068}
    changes |= {"m1.ls_h": 0.069, "m1.lr_h": 0.069}
    result = identify(believed, logged_run(tmp_path, loaded, changes=changes))
    assert changes.keys() - result.determined.keys() == {"m1.ls_h"}
    assert not missed(result, truth_of(loaded, changes))

    written = believed.changed(rig_entries(believed, result, 0.05, physical=True)[0])
    assert written.model.m1.ls_h == pytest.approx(0.069, rel=0.002)
    assert written.config.plant.delay_ticks == 6 and written.random_ranges["delay_ticks"] == (6, 7)
    assert written.random_ranges["mass_kg"] == pytest.approx((950, 1050), rel=0.005)
    assert written.random_ranges["m1.rs_ohm"] == believed.random_ranges["m1.rs_ohm"]
    simulated = loaded.changed(rig_entries(loaded, result, 0.05, physical=False)[0])
    assert simulated.true_model() == loaded.true_model()


def test_speed_alone_gives_the_mechanics_and_not_the_machines(tmp_path, loaded, believed):
    result = identify(believed, logged_run(tmp_path, loaded, blind=measurements.ELECTRICAL))
    assert result.determined.keys() == {*LOAD, "grade", "speed_noise_m_s", "delay_ticks"}
    assert not missed(result, truth_of(loaded))


def test_a_steady_speed_determines_no_load(tmp_path, loaded, believed):
    cruise = Reference.linear("cruise", [0, 20, 200], [0, 10, 10])
    result = identify(believed, logged_run(tmp_path, loaded, cruise, edit=lambda rows: rows[6000:]))
    assert not result.determined.keys() & {*LOAD, "grade"}
    assert "held-out speeds" in result.problem


def test_values_that_act_alike_are_named_and_what_is_kept_is_not_fitted(tmp_path, loaded, believed):
    run = logged_run(tmp_path, loaded)
    result = identify(believed, run, more=["model.frontal_area_m2"], keep=["grade"])
    assert "acts like frontal_area_m2" in result.estimates["drag_coefficient"].open_because
    assert "mass_kg" in result.determined and "grade" not in result.estimates


def test_gaps_bad_values_and_a_long_log_cost_only_data(tmp_path, loaded, believed, monkeypatch):
    def damaged(rows):
        rows[500] = np.where(np.arange(rows.shape[1]) > 1, np.nan, rows[500])
        return np.delete(rows, np.r_[1000:1400, 3000:3003, 7000:9000:50], axis=0)

    monkeypatch.setattr(measurements, "TICKS_MAX", 6000)
    result = identify(believed, logged_run(tmp_path, loaded, edit=damaged))
    assert 90 < result.fitted_s + result.held_out_s < 121
    assert {*LOAD, "delay_ticks"} <= result.determined.keys()
    assert not missed(result, truth_of(loaded))


def test_a_robot_gives_its_payload_and_friction(tmp_path):
    rig = load_rig("pick-place")
    result = identify(rig, logged_run(tmp_path, rig))
    assert result.estimates["payload_kg"].value == pytest.approx(3.0, rel=0.02)
    assert {"payload_kg", "shoulder.friction_nm", "elbow.viscous_nm_s_rad"} <= result.determined.keys()
    assert not missed(result, truth_of(rig)) and not result.problem


def test_mistakes_are_named(tmp_path, loaded):
    resting = logged_run(tmp_path, loaded, Reference.linear("rest", [0, 2], [0, 0]))
    with pytest.raises(BadInput, match="too little motion"):
        identify(loaded, resting)
    with pytest.raises(BadInput, match="drives m1, m2, but a pick-place rig has shoulder, elbow"):
        identify(load_rig("pick-place"), resting)
    with pytest.raises(BadInput, match="did you mean mass_kg"):
        identify(loaded, resting, more=["mass"])
    with pytest.raises(BadInput, match=r"Give it a range in \[randomise\]"):
        identify(loaded, resting, more=["shaft.backlash_rad"])
