import numpy as np
import pytest

from hil.home import Home
from hil.recording import open_run
from hil.reference import Reference
from hil.rigs.rig import load_rig
from hil.service.launch import Service
from hil.service.plan import RunOptions
from hil.simulator import Simulation
from hil.training.learners import learning_task, new_learner
from hil.training.recipes import load_recipe
from hil.training.transitions import TransitionMaker
from safety.core.codes import Cause, State

RAMP = Reference.linear("ramp", [0, 30], [0, 15])
HOLD = 75


@pytest.fixture(scope="module")
def rig():
    return load_rig()


def ticks_of(rig, actions, reference=RAMP):
    simulation, index = Simulation(rig, reference, record=True), 0
    while simulation.next_decision():
        simulation.act_all(np.array(actions(index), float))
        index += 1
    return simulation.ticks


def random_actions(index):
    return np.random.default_rng(index).uniform(-1, 1, 4)


@pytest.fixture
def ticks(rig):
    return ticks_of(rig, random_actions)


def made_from(rig, ticks, ends=True):
    return TransitionMaker(rig).feed(ticks, ends)


def decisions(ticks):
    return np.flatnonzero(ticks["answer"]["decided"])


def test_r4_the_critics_totals_are_what_was_applied(rig, ticks):
    learner = new_learner(rig, load_recipe("online"))
    made = made_from(rig, ticks)
    assert learner.add(made) == len(made) == 20
    batch = learner.replay.batch(np.arange(1, 20))
    total = learner.task.total(batch.base, batch.residual, slice(None))
    np.testing.assert_allclose(total.T, ticks["answer"]["applied"][decisions(ticks)[1:]], rtol=1e-5)
    assert not made["fallback"][1:].any()


def test_r4_a_clamped_request_is_stored_as_it_acted(rig):
    made = made_from(rig, ticks_of(rig, lambda _: [5, -5, 0, 0]))[3]
    np.testing.assert_allclose([made["proposed"], made["deviation"]], [[5, -5, 0, 0], [0.2, -0.2, 0, 0]])


def test_r4_a_fallback_is_not_credited_to_the_actor(rig):
    ticks = ticks_of(rig, lambda index: [np.nan if index == 5 else 1, 0, 0, 0])
    made, start = made_from(rig, ticks), decisions(ticks)[6]
    assert ticks["sensed"]["authority"][start : start + HOLD].max() == 0
    assert made["proposed"][6, 0] == 1 and made["deviation"][6, 0] == 0
    assert made["fallback"][[4, 5, 6, 12]].tolist() == [0, 1, 1, 0]
    assert made["deviation"][5, 0] < 0.05
    assert new_learner(rig, load_recipe("online")).add(made) == len(made)


def test_r4_overridden_ticks_carry_no_residual_and_interventions_cost(rig, ticks):
    start = decisions(ticks)[4]
    before = made_from(rig, ticks)
    ticks["result"]["overridden"][start + 25 : start + HOLD] = 1
    ticks["result"]["interventions"][start + 25 :] += 1
    after = made_from(rig.changed({"reward.interventions": 2.0}), ticks)
    np.testing.assert_allclose(after["deviation"][4], before["deviation"][4] / 3)
    np.testing.assert_allclose(after["reward"] - before["reward"], -2.0 * (np.arange(20) == 4), atol=1e-12)


def test_r5_the_end_of_a_run_is_truncated_at_its_last_state(rig, ticks):
    made = made_from(rig, ticks)
    assert made["truncated"].tolist() == [0] * 19 + [1] and not made["terminated"].any()
    assert made["next_observation"][-1, 7] == ticks["sensed"]["output"][-1, 0]
    assert made["next_observation"][-1, 11] == pytest.approx(0.5)
    np.testing.assert_array_equal(made["next_observation"][:-1], made["observation"][1:])
    assert len(made_from(rig, ticks, ends=False)) == 19


def test_r5_no_transition_spans_a_gap_or_an_arming(rig, ticks):
    starts = decisions(ticks)
    ticks["sensed"]["arming"][starts[12] :] += 1
    made = made_from(rig, np.delete(ticks, np.s_[starts[4] + 30 : starts[6] + 10]))
    assert made["tick"].tolist() == ticks["sensed"]["tick"][np.delete(starts, [5, 6])].tolist()
    assert np.flatnonzero(made["truncated"]).tolist() == [4, 9, 17]
    assert made["ticks"][4] == 30


@pytest.mark.parametrize(("cause", "trip"), [(Cause.SPEED, 1), (Cause.EMERGENCY_STOP, 0), (Cause.LINK, 0)])
def test_r5_only_a_trip_is_terminal(rig, ticks, cause, trip):
    stopped = ticks["result"][decisions(ticks)[8] + 10 :]
    stopped["state"], stopped["cause"] = State.STOPPING, cause
    made = made_from(rig, ticks)
    assert (len(made), made["terminated"][-1], made["truncated"][-1]) == (9, trip, 1 - trip)


def test_r5_a_trip_scores_worse_than_the_worst_tracking(rig):
    recipe = load_recipe("online")
    worst_hold = -rig.limits.outputs["speed_m_s"].following_error / rig.config.reward.error_scale
    assert learning_task(rig, recipe).trip_reward < worst_hold / (1 - recipe.learner.discount(1.5, 3))


def test_r6_an_impulse_shows_in_its_own_transition(rig):
    quiet, kicked = (made_from(rig, ticks_of(rig, lambda i, a=a: [a * (i == 7), 0, 0, 0])) for a in (0, 1))
    assert quiet["reward"][:7].tolist() == kicked["reward"][:7].tolist()
    np.testing.assert_array_equal(quiet["observation"][7], kicked["observation"][7])
    assert np.flatnonzero(kicked["deviation"][:, 0]).tolist() == [7]
    assert kicked["reward"][7] > quiet["reward"][7]
    names = [signal.name for signal in rig.kind.observation]
    change = dict(zip(names, kicked["next_observation"][7] - quiet["next_observation"][7], strict=True))
    assert change["speed"] > 0 and change["previous_torque"] > 0 and change["integral"] < 0


def test_r7_the_reward_is_the_scaled_mean_error_at_any_rate(rig, ticks):
    made, start = made_from(rig, ticks), decisions(ticks)[3]
    error = np.abs(ticks["sensed"]["reference"] - ticks["result"]["truth"])[start : start + HOLD].mean()
    assert made["reward"][3] == pytest.approx(-error / 0.25)
    fast = rig.changed({"rate_hz": 200})
    np.testing.assert_allclose(
        made_from(fast, ticks_of(fast, random_actions))["reward"], made["reward"], rtol=0.05
    )


def test_without_the_truth_the_reward_is_from_measurements(rig, ticks):
    expected = made_from(rig, ticks)["reward"]
    ticks["result"]["truth"] = np.nan
    np.testing.assert_allclose(made_from(rig, ticks)["reward"], expected)
    assert np.isnan(ticks["result"]["truth"]).all()


def test_chunks_and_resuming_make_no_difference(rig, ticks):
    rig = rig.changed({"reward.smoothness": 1.0})
    whole, maker = made_from(rig, ticks), TransitionMaker(rig)
    rows = ticks.view(np.float64).reshape(len(ticks), -1)
    parts = [maker.feed(chunk) for chunk in np.split(rows[:700], [0, 1, 76, 77, 400])]
    parts.append(made_from(rig, rows[maker.open_tick - 1 :]))
    assert np.concatenate(parts).tobytes() == whole.tobytes()


def test_transitions_under_other_gains_are_refused(rig, ticks):
    learner = new_learner(rig.changed({"gains.kp_nm_s_m": 150}), load_recipe("online"))
    assert learner.add(made_from(rig, ticks)[1:]) == 0


def test_the_slopes_are_those_of_the_rigs_laws(rig, ticks):
    task, made = learning_task(rig, load_recipe("online")), made_from(rig, ticks)[2:]
    contexts, rows = np.array(made["context"]), np.arange(len(made))
    total = np.float32([20.5 + 5 * rows, *np.full((3, len(rows)), 0.6)])
    base, slopes = np.zeros_like(total), np.zeros((4, *total.shape), np.float32)
    for level in (1, 2):
        task.laws(level, contexts, rows, total, base, slopes)
    # Every torque is on an edge of the split's table. Below 1 Vs, flux goes with the root of torque.
    assert len(set(base[1])) > 1 and not slopes[1].any()
    halves = np.where(base < 1, base / 2, 0)
    np.testing.assert_allclose(slopes[2, :2], [halves[2] / total[0], halves[2] / 0.6], rtol=1e-4)
    np.testing.assert_allclose(slopes[3, 1], -halves[3] / 0.4, rtol=1e-4)


def test_a_run_log_gives_the_simulators_transitions(rig):
    rig = rig.changed({"plant.fidelity": "averaged"})
    with Service(Home(), rig, RAMP, RunOptions(fast=True, arm=True)) as service:
        summary = service.wait()
    logged = made_from(rig, open_run(summary["log"]).read())
    simulated = made_from(rig, ticks_of(rig, lambda _: np.zeros(4)))
    for field in (
        "observation",
        "base",
        "deviation",
        "reward",
        "next_observation",
        "terminated",
        "truncated",
    ):
        np.testing.assert_allclose(logged[field], simulated[field], atol=1e-9)
    assert new_learner(rig, load_recipe("online")).add(logged) == 20
