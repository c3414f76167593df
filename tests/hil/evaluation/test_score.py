import numpy as np
import pytest

from hil.evaluation.score import Scorer, score
from hil.evaluation.transients import transients
from hil.reference import Reference
from hil.reward import hold_reward, reward_weights, trip_reward
from hil.rigs.rig import load_rig
from hil.simulator import Simulation
from policies.policy import Policy
from tests.support.networks import bounds_for, constant_policy, random_policy


@pytest.fixture(scope="module")
def rig():
    return load_rig()


@pytest.fixture(scope="module")
def scorer(rig):
    return Scorer(rig, rig.reference("ece15"))


def test_figures_follow_from_the_ticks_of_a_plain_simulation(rig, scorer):
    action = [1, -1, 0.5, 0]
    simulation = Simulation(rig, rig.reference("ece15"), record=True).run_constant(action)
    ticks = simulation.ticks[simulation.ticks["sensed"]["running"] == 1]
    error = np.abs(ticks["sensed"]["reference"] - ticks["result"]["truth"])
    found = scorer(action, details=True)
    assert (found.mae, found.rmse, found.peak_error, found.loss_kwh) == pytest.approx(
        (error.mean(), np.sqrt(np.mean(error**2)), error.max(), simulation.loss_kwh)
    )
    assert np.array_equal(found.course.truth, ticks["result"]["truth"])
    assert found.successful and found.stop is None and found.authority > 0.99


@pytest.mark.parametrize(("common", "hidden"), [((32, 32), (16,)), ((), ()), ((5,), (7, 3)), ((), (70,))])
def test_the_compiled_network_agrees_with_onnxruntime(rig, scorer, common, hidden):
    policy = random_policy(1, rig.signature, common, hidden)
    compiled = scorer(policy, details=True)
    real = Scorer(rig, rig.reference("ece15"), onnx=True)(policy, details=True)
    assert np.abs(compiled.course.truth - real.course.truth).max() < 1e-4
    assert compiled.loss_kwh == pytest.approx(real.loss_kwh, rel=1e-4)
    assert compiled.mae != pytest.approx(scorer().mae, rel=1e-3)


def test_one_run_leaves_nothing_behind_for_the_next(rig, scorer):
    first = scorer()
    policy = constant_policy(rig.signature, [1, 0, 0, 0], bounds_for(rig.signature, 0.05))
    scorer(policy, seed=3, changes={"mass_kg": 1000, "delay_ticks": 2})
    assert scorer().mae == first.mae
    assert scorer([1, 0, 0, 0]).mae == score(rig, rig.reference("ece15"), [1, 0, 0, 0]).mae


def test_a_policy_acts_only_up_to_the_beta_it_was_trained_for(rig, scorer):
    policy = constant_policy(rig.signature, [1, 0, 0, 0], bounds_for(rig.signature, 0.05))
    assert scorer(policy).mae == pytest.approx(scorer([0.25, 0, 0, 0]).mae, rel=1e-4)


def test_a_policy_outside_its_training_range_loses_authority(rig, scorer):
    nothing = np.zeros(len(rig.kind.observation))
    found = scorer(
        constant_policy(rig.signature, [1, 0, 0, 0], training_range=(nothing, nothing)), details=True
    )
    assert found.interventions and not found.successful
    assert found.authority < 0.4 and found.improvement(scorer()) < 0.05


def test_a_stopped_run_is_never_an_improvement(rig, scorer):
    stopped = score(rig, Reference.linear("wall", [0, 500, 501, 510], [0, 0, 35, 35]))
    assert stopped.stop == "following_error" and not stopped.successful
    assert stopped.mae < scorer().mae < stopped.cost
    assert np.isnan(stopped.improvement(scorer()))


def test_criteria_decide_success(rig):
    strict = rig.changed({"criteria.mae_max": 0.24})
    scorer = Scorer(strict, rig.reference("ece15"))
    assert not scorer().successful and scorer([1, 0, 0, 0]).successful


def test_with_a_settling_band_every_rest_must_settle(rig):
    wide, narrow = (
        Scorer(rig.changed({"envelope.speed_m_s.settling_band": band}), rig.reference("ece15"))()
        for band in (2.0, 0.001)
    )
    assert wide.successful and wide.settling_s == 0
    assert not narrow.successful and narrow.unsettled


@pytest.mark.parametrize("direction", [1, -1])
def test_transients_of_a_second_order_step_match_the_textbook(direction):
    damping, time_s = 0.3, np.arange(0, 30, 0.001)
    ringing = np.sqrt(1 - damping**2)
    response = 1 - np.exp(-damping * time_s) * np.sin(ringing * time_s + np.arccos(damping)) / ringing
    reference, truth = (direction * 2 * np.r_[np.zeros(9), y][:, None] for y in (time_s >= 0, response))
    found = transients(reference, truth, 0.001, [None])
    assert found.overshoot == pytest.approx(2 * np.exp(-np.pi * damping / ringing), rel=1e-4)
    assert found.settling_s == pytest.approx(11.23, abs=0.01)
    assert (found.rests, found.unsettled) == (1, 0)
    assert transients(reference[:3000], truth[:3000], 0.001, [None]).unsettled == 1
    assert np.isnan(transients(truth[:3000][9:], truth[:3000][9:], 0.001, [None]).overshoot)


def test_r5_a_trip_costs_more_than_the_worst_tracking(rig):
    weights = reward_weights(rig.changed({"reward": {"energy": 1, "smoothness": 1, "interventions": 1}}))
    worst = hold_reward(weights, 75.0, 75 * 8.0, 75 * 2000.0, 75 * 0.02, 1.0)
    assert trip_reward(weights, 100) < 100 * worst < 0
    assert trip_reward(weights, 0) < worst


def test_the_reward_does_not_depend_on_the_hold(rig):
    ticks = np.array([5.0, 75.0, 0.0])
    rewards = hold_reward(reward_weights(rig), ticks, 0.25 * ticks, ticks, ticks, 0 * ticks)
    assert rewards == pytest.approx([-1, -1, 0])


@pytest.mark.parametrize("cycle", ["nedc", "modal:5", "WLTC3b.csv", "UDDS.csv", "HWFET.csv"])
@pytest.mark.parametrize("name", ["dual-drive", "dual-drive-loaded"])
def test_the_bundled_policy_beats_the_best_constant_and_keeps_its_authority(request, name, cycle):
    rig = load_rig(name)
    if cycle.endswith(".csv"):
        cycle = str(request.getfixturevalue("shared") / "cycles" / cycle)
    scorer = Scorer(rig, rig.reference(cycle))
    found = scorer(Policy.load(rig.bundled_policy))
    assert found.successful and found.mae < scorer([1, -1, 1, 1]).mae


@pytest.mark.parametrize("name", ["single-drive", "pick-place"])
def test_the_other_bundled_policies_fit_their_rigs(name):
    rig = load_rig(name)
    policy = Policy.load(rig.bundled_policy)
    assert not policy.signature.differences(rig.signature) and policy.bounds == rig.bounds
