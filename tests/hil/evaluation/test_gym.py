from dataclasses import replace

import gymnasium
import numpy as np
import onnx
import pytest
from gymnasium.utils.env_checker import check_env
from onnx import numpy_helper

from hil.config import bundled_rigs
from hil.evaluation.score import score
from hil.gym import RigEnv, make_vector
from hil.reference import Reference
from hil.rigs.rig import Rig, load_rig
from tests.support.networks import flat_model


def episode(env, act, seed=0):
    (observation, _), rewards, ended = env.reset(seed=seed), [], False
    while not ended:
        observation, reward, terminated, truncated, info = env.step(act(observation))
        rewards.append(reward)
        ended = terminated or truncated
    return np.array(rewards), terminated, info


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", bundled_rigs())
def test_every_bundled_rig_passes_the_checker(name):
    rig = load_rig(name)
    if rig.kind.name != "dual-drive":  # to spare the time of compiling each
        rig = Rig(rig.config, rig.origin, replace(rig.kind, compiled=False))
    assert gymnasium.spec(f"hil/{name}-v0").kwargs == {"rig": name}
    check_env(gymnasium.make(f"hil/{name}-v0", rig=rig, randomise=True, episode_holds=20).unwrapped)


def test_an_episode_is_the_run_that_evaluate_scores():
    env = RigEnv(cycle="ece15")
    rewards, terminated, info = episode(env, lambda _: [1, -1, 0, 0])
    assert not terminated and len(rewards) == 130
    assert info["mae"] == score(env.rig, env.rig.reference("ece15"), [1, -1, 0, 0]).mae
    assert -rewards.mean() * env.rig.config.reward.error_scale == pytest.approx(info["mae"])
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.zeros(4))


def test_r5_a_trip_terminates_and_does_not_pay():
    env = RigEnv(cycle=Reference.linear("wall", [0, 5, 6, 300], [0, 0, 35, 35]))
    rewards, terminated, info = episode(env, lambda _: np.zeros(4))
    assert terminated and info["stop"] == "following_error"
    assert rewards.sum() < -190 * 8 / env.rig.config.reward.error_scale


def test_an_action_of_the_wrong_shape_is_refused():
    env = RigEnv(episode_holds=5)
    env.reset()
    with pytest.raises(ValueError, match="torque, split, flux_m1, flux_m2"):
        env.step(np.zeros(1))


def test_each_vectorised_environment_is_the_single_one_with_its_seed():
    vector, single = (
        make_vector("dual-drive", 3, episode_holds=9, randomise=True),
        RigEnv(episode_holds=9, randomise=True),
    )
    vector.reset(seed=10)
    actions = np.random.default_rng(0).uniform(-1, 1, (3, 4)).astype(np.float32)
    steps = [vector.step(actions) for _ in range(11)]
    for index, action in enumerate(actions):
        rewards, *_ = episode(single, lambda _, action=action: action, 10 + index)
        assert [step[1][index] for step in steps[:9]] == list(rewards)
    assert steps[8][3].all() and not steps[10][3].any()


def test_an_outside_policy_trained_here_imports_and_scores_the_same(hil, tmp_path):
    env, generator = RigEnv(cycle="ece15"), np.random.default_rng(0)
    scale = env.observation_scale[:, None]

    def error(weight):
        return episode(env, lambda observation: np.clip(observation @ weight, -1, 1))[2]["mae"]

    weight = np.zeros((len(scale), 4), np.float32)
    for _ in range(40):
        weight = min(
            weight, weight + generator.normal(0, 0.3, weight.shape).astype(np.float32) / scale, key=error
        )
    model, _ = flat_model((1, len(scale)))
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(weight, "weight"))
    onnx.save(model, tmp_path / "flat.onnx")

    status, imported, _ = hil("policy", "import", "flat.onnx", "--json")
    assert status == 0
    quick = "--cycle", "ece15", "--set", "plant.fidelity=averaged", "--plants", "0", "--no-baselines"
    _, found, _ = hil("evaluate", *quick, "--policy", imported["policy"], "--json")
    assert found["policy"]["mae"] == pytest.approx(error(weight), rel=1e-4)
    assert found["improvement"] > 0.1
