from contextlib import ExitStack, closing

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hil.errors import BadInput, Refused
from hil.home import Home
from hil.lifecycle.selection import Selection
from hil.node import feed as feed_module
from hil.node.arrivals import Arrivals
from hil.node.checkpoint import NodeFolder
from hil.node.feed import Feed, describe
from hil.node.messages import BadMessage, Offer
from hil.node.outbox import Outbox
from hil.node.progress import Progress
from hil.node.trainer import Trainer
from hil.recording import open_run
from hil.rigs.rig import load_rig
from hil.service.plan import RunOptions
from hil.training.learners import new_learner
from hil.training.recipes import load_recipe
from policies.policy import Policy
from policies.runtime import prepare
from tests.support.learning_link import invoke, simulated_log
from tests.support.logs import write_log

RIG = load_rig()
RECIPE = load_recipe("online", {"learner.warm_up": 120, "learner.updates_per_transition": 1.0})


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return [str(simulated_log(folder / f"run-{n}", RIG, residual=[n, 0, 0, 0])) for n in range(2)]


class Node:
    """A trainer without its socket. `restart` drops all that it has not saved."""

    def __init__(self, folder):
        self._folder, self._stack = folder, ExitStack()
        self.restart()

    def restart(self):
        self.close()
        folder = self._stack.enter_context(closing(NodeFolder(self._folder)))
        progress = self._stack.enter_context(closing(Progress(folder.curves, 1.5, "m/s")))
        self.trainer = Trainer(RIG, RECIPE, folder, progress)

    def close(self):
        self._stack.close()


@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.sampled_from(["send", "send", "lose receipt", "repeat", "save", "kill node", "kill rig"]),
        min_size=12,
        max_size=20,
    )
)
def test_each_transition_is_learned_once_whatever_fails(logs, tmp_path_factory, monkeypatch, events):
    monkeypatch.setattr(feed_module, "BATCH_MAX_BYTES", 20_000)
    outbox = Outbox(Home(tmp_path_factory.mktemp("rig")), RIG)
    with closing(Node(tmp_path_factory.mktemp("node"))) as node:
        delivery = outbox.delivery(logs[0], over=True)
        offer = delivery.offer()
        for event in events:
            if event == "kill node":
                node.restart()
            elif event == "kill rig":
                delivery = next(iter(outbox.earlier(None, print)), delivery)
            elif event == "save":
                node.trainer.save()
            else:
                offer = offer if event == "repeat" else delivery.offer()
                receipt = node.trainer.answer("rig", offer)
                if event == "send":
                    delivery.take(receipt)
        while not delivery.done:
            delivery.take(node.trainer.answer("rig", offer := delivery.offer()))
            if offer.last:
                node.trainer.save()
        node.restart()
        replay = node.trainer.learner.replay
        assert len(replay) == 130
        assert np.diff(replay.contexts[:130, 0]).tolist() == [RIG.hold_ticks] * 129
    assert not outbox.earlier(None, print)


def test_a_node_that_never_saves_costs_the_rig_no_memory(logs, monkeypatch):
    monkeypatch.setattr(feed_module, "HELD_MAX_BYTES", 0)
    feed = Feed(logs[0], RIG)
    everything = feed.batch(0, 0).copy()
    assert len(feed.batch(100, 0)) == len(feed._held) == 30
    assert feed.batch(0, 0).tobytes() == everything.tobytes()


def test_a_resumed_node_ends_with_the_policy_of_one_that_never_stopped(logs, tmp_path):
    policies = []
    for stops in (False, True):
        with closing(Node(tmp_path / str(stops))) as node:
            for log in logs:
                node.trainer.read_log(log, bool)
                node.trainer.save()
                if stops:
                    node.restart()
            assert node.trainer.learner.updates == 140
            policies.append(node.trainer.policy().id)
    assert policies[0] == policies[1]


def test_another_rig_is_refused_with_the_difference(logs, tmp_path):
    retuned = RIG.changed({"gains.kp_nm_s_m": 200, "reward.energy": 0.77})
    with closing(Node(tmp_path)) as node:
        with pytest.raises(BadMessage, match=r"kp_nm_s_m: 200, not 110; another \[reward\]"):
            node.trainer.answer("rig", Offer(rig=describe(retuned), run="r", first=0, rows=b""))
        with pytest.raises(BadMessage, match="cut short"):
            node.trainer.answer("rig", Offer(rig=describe(RIG), run="r", first=0, rows=b"12345"))
        with pytest.raises(Refused, match="already running"):
            NodeFolder(tmp_path)
    with pytest.raises(BadInput, match="not of single-drive"):
        Feed(logs[0], load_rig("single-drive"))


def test_fine_tuning_from_recorded_runs(logs, tmp_path, capsys):
    out, words = tmp_path / "tuned.onnx", ["trainer", "--from", logs[0], "--json"]
    first = invoke(capsys, *words, "--policy", "active", "--out", out)[1]
    assert Policy.load(out).provenance["parent"] == Policy.load(RIG.bundled_policy).id
    curves = EventAccumulator(first["state"] + "/tensorboard").Reload()
    assert curves.Scalars("rig/error")[-1].value == pytest.approx(0.2617, rel=0.02)

    _, again, said = invoke(capsys, *words)
    assert (again["transitions"], again["policy"]) == (130, first["policy"])
    assert "0 new transitions" in said
    assert invoke(capsys, *words, "--fresh")[1]["policy"] != first["policy"]
    assert len(list(Home().folder.glob("trainer/*/before-*/checkpoint.npz"))) == 1


def test_a_later_file_of_a_run_is_not_taken_for_the_first(logs, tmp_path):
    run = open_run(logs[0])
    files = sorted(write_log(tmp_path / "run", run.read(), header=run.header, segment_s=100).iterdir())
    with closing(Node(tmp_path / "node")) as node:
        for file in [*files, *files]:
            node.trainer.read_log(str(file), bool)
        assert (len(files), node.trainer.learner.transitions) == (2, 129)  # one hold spans both files


def test_a_damaged_checkpoint_is_named_and_left_alone(logs, tmp_path, capsys):
    (tmp_path / "checkpoint.npz").write_bytes(b"\x80\x04K\x01.")
    status, _, said = invoke(capsys, "trainer", "--from", logs[0], "--state", tmp_path)
    assert (status, "checkpoint.npz" in said, "--fresh" in said) == (1, True, True)
    assert (tmp_path / "checkpoint.npz").read_bytes() == b"\x80\x04K\x01."


def test_a_rig_that_starts_without_its_trainer_has_the_graphs_ready():
    bundled = Policy.load(RIG.bundled_policy)
    with closing(Arrivals(Home(), RIG, print, bool)) as arrivals:
        selection = arrivals.start_with(None, Selection(bundled), RunOptions())
    sent = [new_learner(RIG, RECIPE, 7, start).policy(exploring=True) for start in (None, bundled)]
    assert selection.policy is bundled
    assert {prepare(policy).graph_key for policy in sent} == {prepare(p).graph_key for p in selection.preload}
