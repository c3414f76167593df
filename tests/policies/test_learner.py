"""The learner on a small cascade of its own, with autograd and torch.optim as the reference."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch

from policies.errors import PolicyError
from policies.graph import network_of
from policies.learning.critics import Critics
from policies.learning.learner import Diverged, Learner
from policies.learning.settings import LearnerSettings
from policies.learning.task import Task
from policies.policy import Bounds
from tests.support.networks import SIGNATURE, random_policy

BEST = np.array([0.6, -0.5, 0.0, 0.3])


def toy_law(level, context, total, xp=np):
    if level == 0:
        return [2 + context[0]]
    if level == 1:
        return [xp.sin(total[0]) + context[1]]
    return [total[0] * total[1], 1 + total[1] ** 2 - total[0]]


def toy_task(unit=1.0, hold_s=1.5):
    """`unit` is what one unit of every output is called."""

    def laws(level, contexts, rows, total, base, slopes):
        span, context, above = task.spans[level], contexts[rows].T, total.astype(complex) / unit
        base[span] = unit * np.real(toy_law(level, context, above))
        for j in range(span.start if len(slopes) else 0):
            slopes[span, j] = np.imag(toy_law(level, context, above + 1e-20j * np.eye(4)[:, [j]])) / 1e-20

    task = Task(
        signature=SIGNATURE.model_copy(update={"hold_s": hold_s}),
        bounds=Bounds(beta=(0.3, 0.2, 0.4), relative=(True, False, True)),
        observation_scale=np.linspace(0.5, 2, 8),
        plain=np.arange(8) < 5,
        output_scale=unit * np.array([2.0, 1.5, 3.0, 2.5]),
        context_size=2,
        laws=laws,
        trip_reward=-50.0,
        preview_s=0.0,
    )
    return task


def settings(**changes):
    values = {
        "observation": "all",
        "actor_common": (16, 16),
        "actor_head": (8,),
        "critic_hidden": (32, 32),
        "critic_sees_residual": True,
        "actor_rate": 3e-3,
        "critic_rate": 5e-3,
        "temperature_rate": 1e-2,
        "temperature_initial": 0.02,
        "entropy_per_output": -1.0,
        "std_initial": 0.5,
        "horizon_s": 1.0,
        "target_smoothing": 0.05,
        "batch": 64,
        "replay": 1000,
        "warm_up": 10,
        "updates_per_transition": 1.0,
    }
    return LearnerSettings(**values | changes)


def transitions(task, count=1000, seed=0):
    random, made = np.random.default_rng(seed), np.zeros(count, task.dtype)
    residual = random.uniform(-1, 1, (count, 4))
    for prefix in ("", "next_"):
        made[prefix + "observation"] = random.normal(0, 0.3, (count, 8))
        made[prefix + "context"] = context = random.uniform(0, 1, (count, 2))
        made[prefix + "base"] = task.bases(context, residual.T).T
    made["deviation"] = residual * task.beta
    made["reward"] = -((residual - BEST) ** 2).sum(1) / 2
    return made


def filled(seed=0, task=None, start=None, **changes):
    learner = Learner(task or toy_task(), settings(**changes), seed, start)
    learner.add(transitions(learner.task))
    return learner


def mean_action(learner):
    return learner.act(np.zeros(8), np.full(2, 0.5), explore=False)


def leaves(layers):
    return [[part.clone().double().requires_grad_() for part in layer[:2]] for layer in layers]


def run(layers, x, ends_linear):
    for i, (weight, bias) in enumerate(layers):
        x = weight @ x + bias
        x = x if ends_linear and i == len(layers) - 1 else x.relu()
    return x


@pytest.mark.parametrize("halt", [False, True])
@pytest.mark.parametrize("sees_residual", [False, True])
def test_actor_gradient_is_autograds_through_the_base_laws(halt, sees_residual):
    learner = filled(halt_gradients=halt, critic_sees_residual=sees_residual)
    learner.update(30)
    task, agent, rows = learner.task, learner.agents[0], np.arange(64)
    batch = learner.replay.batch(rows)
    states = agent.states(batch.observation, batch.base, learner.replay.contexts, rows)
    choice = agent.choose(states, for_gradient=True)
    agent.actor_gradient(states, choice)

    common, *heads = (leaves(stack.layers) for stack in (agent.actor._common, *agent.actor._heads))
    seen, context = torch.tensor(states.features).double(), torch.tensor(states.contexts[rows].T)
    features, scale = run(common, seen, False), torch.tensor(task.output_scale[:, None])
    total, residuals, log_density = [], [], 0
    for level, span in enumerate(task.spans):
        base = torch.stack(toy_law(level, context, total, torch))
        shared = features.detach() if halt and level else features
        mean, log_std = run(heads[level], torch.cat([shared, base / scale[span]]), True).chunk(2)
        drive = mean + log_std.exp() * torch.tensor(choice.noise[span])
        residual = drive.tanh()
        gaussian = torch.distributions.Normal(mean, log_std.exp()).log_prob(drive)
        log_density += (gaussian - torch.log(1 - residual**2)).sum(0)
        reach = base if task.bounds.relative[level] else scale[span]
        total += list(base + task.bounds.beta[level] * residual * reach)
        residuals += list(residual)
    inputs = torch.cat([seen, torch.stack(total) / scale, torch.stack(residuals)][: 2 + sees_residual])
    value = run(leaves(agent.critics._own.layers), inputs, True).min(0).values[0]
    (agent.temperature * log_density - value).mean().backward()

    expected = torch.cat(
        [part.grad.ravel() for stack in (common, *heads) for layer in stack for part in layer]
    )
    assert expected.abs().max() > 1e-3
    np.testing.assert_allclose(agent.actor.weights.gradient, expected, atol=2e-6)
    np.testing.assert_allclose(agent.actor.log_density(choice), log_density.detach(), atol=1e-4)


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-4), (True, 0.15)])
def test_critics_step_as_autograd_and_adam_do(bfloat16, tolerance):
    random = np.random.default_rng(0)
    critics = Critics(6, settings(bfloat16=bfloat16), random)
    first = critics.weights.values.clone()
    parts = [part.clone().requires_grad_() for part in critics.weights.split(first)]
    adam, layers = torch.optim.Adam(parts, 1e-3), list(zip(parts[::2], parts[1::2], strict=True))
    target = first.clone()
    for _ in range(10):
        inputs = random.normal(size=(6, 64)).astype(np.float32)
        critics.learn(inputs, inputs[0], 1e-3)
        adam.zero_grad()
        error = run(layers, torch.tensor(inputs), True) - torch.tensor(inputs[0])
        (error.square().mean(-1).sum() / 2).backward()
        adam.step()
        expected = torch.cat([part.detach().ravel() for part in parts])
        target.lerp_(expected, 0.05)
    for got, wanted in ((critics.weights.values, expected), (critics.target_weights.values, target)):
        assert (got - wanted).norm() < 10 * 1e-6 + tolerance * (wanted - first).norm()


@pytest.mark.parametrize("structure", ["cascaded", "flat", "separate"])
def test_every_structure_finds_the_best_residual(structure):
    learner = filled(structure=structure, temperature_initial=0.005, rate_halved_after=200)
    learner.update(500)
    np.testing.assert_allclose(mean_action(learner), BEST, atol=0.35)


def test_sequential_agents_learn_one_at_a_time():
    learner = filled(structure="sequential")
    learner.update(50)
    first = mean_action(learner)
    assert first[0] != 0 and not learner.act(np.zeros(8), np.ones(2), explore=True)[1:].any()
    learner.next_stage()
    assert len(learner.replay) == 0
    learner.add(transitions(learner.task))
    learner.update(50)
    exploring = learner.act(np.zeros(8), np.full(2, 0.5), explore=True)
    assert exploring[0] == first[0] and exploring[1] != 0 and not exploring[2:].any()
    with pytest.raises(PolicyError, match="makes no policy"):
        learner.policy()


def test_hidden_observations_do_not_reach_the_policy():
    learner = filled(observation="plain")
    learner.update(20)
    weight = network_of(learner.policy()).common[0].weight
    assert not weight[:, 5:8].any() and weight[:, :5].all()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize(
    "field", ["observation", "next_observation", "reward", "deviation", "context", "next_context", "base"]
)
def test_r2_an_unsound_transition_is_refused(field, value):
    learner = Learner(toy_task(), settings(), 0)
    given = transitions(learner.task, 20)
    given[field][7] = value
    assert learner.add(given) == 19
    assert learner.update(5)["refused"] == 1


def test_r2_a_diverged_learner_gives_no_policy_and_no_state():
    learner = filled()
    learner.agents[0].critics.weights.values.mul_(1e30)
    for use in (lambda: learner.update(5), learner.policy, learner.state):
        with pytest.raises(Diverged):
            use()


def test_r2_temperature_and_spread_stay_bounded_under_an_impossible_target():
    learner = filled(entropy_per_output=-1000.0, temperature_rate=1.0, actor_rate=0.05)
    metrics = learner.update(100)
    assert metrics["temperature"] == pytest.approx(1e-6) and np.isfinite(metrics["entropy"])


def test_r5_a_trip_ends_the_bootstrap_at_a_cost_and_a_time_limit_does_not():
    values = {}
    for flag in ("truncated", "terminated"):
        learner = Learner(toy_task(), settings(horizon_s=1.5 / np.log(2), temperature_initial=1e-5), 0)
        given = transitions(learner.task, 200)
        given["reward"], given[flag] = -1, 1
        learner.add(given)
        values[flag] = learner.update(300)["value"]
    assert values == pytest.approx({"truncated": -2, "terminated": -51}, rel=0.1)


def test_r7_learning_starts_at_zero_and_does_not_depend_on_units():
    learners = [filled(task=toy_task(unit)) for unit in (1.0, 1024.0)]
    assert not mean_action(learners[0]).any()
    plain, scaled = (learner.update(40) for learner in learners)
    assert scaled == pytest.approx(plain, rel=1e-3)
    assert settings().discount(0.1, 0) ** 15 == pytest.approx(settings().discount(1.5, 0))


@pytest.mark.parametrize(
    ("given", "hold_s", "preview_s", "horizon_s"),
    [(None, 1.5, 3, 1), (None, 0.1, 1.5, 0.5), (None, 0.5, 0.1, 0.5), (None, 0.01, 0, 1), (4.0, 0.5, 1.5, 4)],
)
def test_the_horizon_follows_the_preview_unless_given(given, hold_s, preview_s, horizon_s):
    assert settings(horizon_s=given).discount(hold_s, preview_s) == pytest.approx(np.exp(-hold_s / horizon_s))


def test_a_boost_lets_the_critics_learn_from_an_input_far_below_its_scale():
    losses = []
    for boost_max in (1.0, 30.0):
        random = np.random.default_rng(0)
        critics = Critics(3, settings(boost_max=boost_max), random)
        for _ in range(100):
            signals = random.normal(size=(3, 64)).astype(np.float32)
            loss = critics.learn(signals * np.float32([[1], [0.02], [0]]), signals[1], 3e-3)
        losses.append(loss)
    assert losses[0] > 0.5 and losses[1] < 0.1


def test_the_replay_keeps_only_the_newest():
    learner = Learner(toy_task(), settings(replay=50), 0)
    given = transitions(learner.task, 200)
    for part in np.split(given, [30, 70, 190]):
        learner.add(part)
    kept = learner.replay.batch(np.arange(50))
    np.testing.assert_allclose(kept.reward[0], given["reward"][150:], rtol=1e-6)
    np.testing.assert_array_equal(learner.replay.next_contexts, given["next_context"][150:])
    assert learner.updates_due == 190


@pytest.mark.parametrize("bfloat16", [False, True])
def test_a_restored_learner_carries_on_to_the_same_bytes(bfloat16):
    learner, file = filled(bfloat16=bfloat16, replay=700), io.BytesIO()
    learner.update(10)
    np.savez(file, **learner.state())
    resumed = Learner(toy_task(), learner.settings, seed=5)
    resumed.restore(np.load(io.BytesIO(file.getvalue()), allow_pickle=False))
    for each in (learner, resumed):
        each.add(transitions(each.task, 20, seed=1))
        each.update(10)
    assert resumed.policy(exploring=True).data == learner.policy(exploring=True).data
    assert resumed.updates_due == learner.updates_due


def test_a_state_of_another_learner_or_a_damaged_one_is_refused():
    state = filled().state()
    with pytest.raises(PolicyError, match="another rig"):
        filled(task=toy_task(hold_s=1.0)).restore(state)
    with pytest.raises(PolicyError, match="another recipe"):
        filled(batch=32).restore(state)
    with pytest.raises(PolicyError, match="damaged"):
        filled().restore(state | {"replay.table": state["replay.table"][:5]})


def test_a_given_policy_waits_for_its_critics_and_keeps_its_range():
    task = toy_task()
    task = replace(task, bounds=Bounds(beta=(0.2,) * 3, relative=(True,) * 3))
    start = random_policy(hidden=(4,), training_range=([-9] * 8, [0] * 8))
    learner = filled(task=task, start=start, fine_tune_after=5)
    probe = np.ones(8), np.ones(4)
    learner.update(5)
    np.testing.assert_allclose(
        network_of(learner.policy()).residual(*probe), network_of(start).residual(*probe), atol=1e-6
    )
    learner.update(5)
    policy = learner.policy()
    assert np.abs(network_of(policy).residual(*probe) - network_of(start).residual(*probe)).max() > 1e-3
    assert policy.provenance["parent"] == start.id
    assert policy.training_range.low == (-9,) * 8 and min(policy.training_range.high) > 0
    with pytest.raises(PolicyError, match="hold_s"):
        Learner(toy_task(hold_s=1.0), settings(), 0, start)
    with pytest.raises(PolicyError, match="relative"):
        Learner(toy_task(), settings(), 0, start)
