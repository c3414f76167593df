import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from hil.cli.app import main
from hil.errors import BadInput
from hil.evaluation.score import Scorer
from hil.reference import Reference
from hil.rigs.rig import Rig, load_rig
from hil.simulator import Simulation
from hil.training.excess import Excess, shares_above_base, worst_epoch
from hil.training.learners import first_policy, new_learner
from hil.training.recipes import load_recipe
from hil.training.simulated import LearnerRun, learn
from hil.training.train import train_from_plant
from policies.policy import Policy
from policies.runtime import Actor, prepare
from tests.support.networks import act

SHORT = ("--recipe", "online", "--plant-hours", "0.05", "--cycle", "ece15")


@pytest.fixture(scope="module")
def rig():
    return load_rig()


@pytest.fixture
def train(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["hil", "train", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def trained(rig, recipe, reference, seed=0, start=None):
    learner = new_learner(rig, recipe, seed, start)
    return learner, np.concatenate(list(learn(rig, recipe, learner, reference, seed)))


def test_the_paper_recipes_are_table_1():
    for name, actor, head, critic, rate in [
        ("paper", 64, (64,), 128, 3e-4),
        ("paper-single", 128, (), 256, 3e-3),
    ]:
        got = load_recipe(name).learner
        assert (got.actor_common, got.actor_head, got.critic_hidden) == ((actor,) * 2, head, (critic,) * 3)
        assert (got.actor_rate, got.critic_rate, got.rate_share(10**6)) == (3e-5, rate, 1)
        assert (got.batch, got.replay, got.target_smoothing) == (256, 10**6, 0.005)
        assert got.discount(1.5, 3) == pytest.approx(0.91, abs=1e-5) and got.boost_max == 1
        assert got.observation == "plain" and not got.critic_sees_residual


def test_online_beats_the_papers_figure_in_a_tenth_of_its_plant_time(rig):
    policy = train_from_plant(
        rig, load_recipe("online", {"plant_hours": 0.55}), 0, rig.reference("modal:1:1980")
    )
    scorer = Scorer(rig, rig.reference("modal:2:900"))
    assert scorer(policy).improvement(scorer()) > 0.147


@pytest.mark.parametrize("name", ["online", "paper"])
def test_r1_torch_and_onnx_agree(rig, name):
    quick = {"warm_up": 100, "actor_rate": 3e-3, "fine_tune_after": 0}
    recipe = load_recipe(name, {"plant_hours": 0.06, "learner": quick})
    # The bundled policy brings means and deviations that are far from trivial.
    start = Policy.load(rig.bundled_policy) if name == "online" else None
    learner, made = trained(rig, recipe, rig.reference("ece15"), start=start)
    agent, batch = learner.agents[0], learner.replay.batch(rows := np.arange(len(made)))
    states = agent.states(batch.observation, batch.base, learner.replay.contexts, rows)
    for exploring in (False, True):
        choice, actor = agent.choose(states, exploring), Actor(learner.policy(exploring))
        onnx = list(map(act, [actor] * len(rows), batch.observation.T, choice.base.T, choice.noise.T))
        assert choice.residual.std(axis=1).min() > 1e-3
        np.testing.assert_allclose(onnx, choice.residual.T, atol=1e-5, rtol=0)


def test_r1_the_policy_file_drives_the_rig_as_the_learner_does(rig):
    reference = rig.reference("ece15")
    learner, _ = trained(rig, load_recipe("online", {"plant_hours": 0.1}), reference)
    own = LearnerRun(Simulation(rig, reference), learner, explore=False).finish().mae
    scorer = Scorer(rig, reference, onnx=True)
    assert scorer(learner.policy()).mae == pytest.approx(own, rel=1e-4)
    assert own != pytest.approx(scorer().mae, rel=1e-2)


def test_the_first_policy_needs_no_torch_and_has_the_learners_graph(rig):
    script = (
        "import sys; from hil.rigs.rig import load_rig; from hil.training import learners, recipes, transitions;"
        "print(learners.first_policy(load_rig(), recipes.load_recipe('online')).id, 'torch' in sys.modules)"
    )
    recipe = load_recipe("online")
    first = first_policy(rig, recipe)
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [first.id, "False"]
    ours, learners = prepare(first), prepare(new_learner(rig, recipe).policy(exploring=True))
    assert (ours.graph_key, ours.weights) == (learners.graph_key, learners.weights)
    assert first.training_range is None


def test_r5_training_restarts_after_each_trip_and_learns_of_it(rig):
    _, made = trained(
        rig,
        load_recipe("online", {"plant_hours": 0.02}),
        Reference.linear("too steep", [0, 6, 9, 30], [0, 2, 35, 35]),
    )
    ends = np.flatnonzero(made["terminated"])
    assert len(ends) > 3 and not made["truncated"][:-1].any()
    assert not made["observation"][ends[:-1] + 1, 7].any()
    assert made["ticks"].sum() == 0.02 * 3600 * 50


def test_the_excess_of_a_residual_is_against_the_base_on_the_same_stretch(rig):
    recipe = load_recipe("online", {"plant_hours": 0.1, "learner.warm_up": 1000})
    idle, reference = rig.changed({"residual.beta": 0}), rig.reference("ece15")
    excess = Excess(rig, reference, True, 360, epoch_s=30)
    excess.add(trained(idle, recipe, reference)[1])
    assert excess.plant_hours == pytest.approx(0.1)
    assert shares_above_base(excess.epochs(), with_rest=True) == pytest.approx([0] * 12, abs=1e-9)
    epochs = [(1.1, 1.0), (0.5, 1.0), (0.003, 0.001)]
    assert (worst_epoch(epochs), worst_epoch(epochs, with_rest=True)) == pytest.approx((0.1, 2))


def test_a_rig_in_plain_python_with_other_levels_trains(rig):
    single = load_rig("single-drive")
    single = Rig(single.config, single.origin, replace(single.kind, compiled=False))
    hours = 30 * single.signature.hold_s / 3600
    policy = train_from_plant(single, load_recipe("online", {"plant_hours": hours, "learner.warm_up": 20}))
    assert policy.signature.level_sizes != rig.signature.level_sizes
    assert policy.provenance["updates"] > 0


def test_the_same_seed_gives_the_same_file(train, tmp_path):
    status, out, err = train(*SHORT, "--out", "new/a.onnx", "--beta", "0.3", "--json")
    assert status == 0 and "100%" in err
    policy = Policy.load(tmp_path / "new/a.onnx")
    assert json.loads(out)["policy"] == policy.id
    assert policy.bounds.beta == (0.3,) * 3 and policy.training_range and not policy.exploring
    again = [sys.executable, "-m", "hil", "train", *SHORT, "--beta", "0.3", "--out", "b.onnx"]
    subprocess.run(again, check=True, capture_output=True)
    assert (tmp_path / "b.onnx").read_bytes() == policy.data
    assert train(*SHORT, "--beta", "0.3", "--seed", "1", "--out", "b.onnx")[0] == 0
    assert Policy.load(tmp_path / "b.onnx").test_vectors != policy.test_vectors


def test_twin_is_the_default_and_can_be_continued(train, tmp_path):
    quick = "--set", "recipe.ticks=200000", "--set", "recipe.plants=2", "--set", "recipe.traces=2"
    assert train(*quick, "--beta", "0.1", "--out", "twin.onnx")[0] == 0
    twin = Policy.load(tmp_path / "twin.onnx")
    status, out, _ = train("--from", "twin.onnx", "--plant-hours", "0.05", "--out", "tuned.onnx", "--json")
    told = json.loads(out)
    assert (status, twin.provenance["recipe"], told["recipe"]) == (0, "twin", "online")
    assert (told["parent"], told["beta"]) == (twin.id, [0.1] * 3)
    status, _, err = train("--from", "twin.onnx", "--set", "gains.kp_nm_s_m=90", "--out", "other.onnx")
    assert status == 1 and "kp_nm_s_m" in err


def test_a_policy_that_is_worse_than_the_base_is_announced(train):
    quick = "--set", "recipe.ticks=1000000", "--set", "recipe.plants=2", "--set", "recipe.traces=2"
    status, out, err = train(*quick, "--out", "p.onnx")
    assert status == 0 and "cuts the base's error" in out and "Warning" not in err
    status, out, err = train(*quick, "--set", "reward.energy=50", "--out", "p.onnx", "--json")
    told = json.loads(out)
    assert status == 0 and told["worse_than_base"] and told["improvement"] < 0
    assert "worse than the base" in err and "lower reward.energy" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--recipe papr", "no recipe 'papr'"),
        ("--recipe .", "no recipe '.'"),
        ("--plant-hours 1", "add --recipe online"),
        ("--recipe online --plant-hours 0.001", "before the first update"),
        ("--recipe online --plant-hours nan", "above 0"),
        ("--recipe online --beta 1.5", "--beta"),
        ("--recipe online --set residual.beta=0", "nothing to learn"),
        ("--set residual.beta=0", "nothing to learn"),
        ("--set recipe.plain_python=3", "plain_python: must be a table"),
        ("--recipe online --set recipe.learner.bach=3", "did you mean learner.batch"),
        ("--recipe online --cycle missing.csv", "missing.csv"),
        ("--recipe paper-single", "hil study"),
        ("--recipe online --out notes.txt", "not a hil policy"),
        ("--recipe online --out .", "not a file"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(train, tmp_path, arguments, message):
    (tmp_path / "notes.txt").write_text("mine")
    status, out, err = train("--out", "p.onnx", *arguments.split())
    assert (status, out) == (2, "") and message in err
    assert not (tmp_path / "p.onnx").exists() and (tmp_path / "notes.txt").read_text() == "mine"


def test_a_recipe_file_extends_another(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('extends = "online"\r\n[learner]\r\nbatch = 32\r\n', encoding="utf-8-sig")
    recipe = load_recipe(str(path))
    assert (recipe.name, recipe.learner.batch, recipe.learner.actor_head) == ("mine", 32, (16,))
    path.write_text('extends = "mine.toml"')
    with pytest.raises(BadInput, match="circle"):
        load_recipe(str(path))
