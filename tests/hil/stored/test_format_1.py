"""Files as version 0.1.0 wrote them. Every later version must open them whole, so never write them again.

They are of one bench: `hil init`, two imported policies of which one was rolled back, `hil ilc` on ramp.csv,
a run with that table, and a trainer that has learned from this run and a longer one.
"""

import hashlib
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest

from hil.home import Home
from hil.ilc.store import listing, select_feedforward
from hil.lifecycle.selection import open_store, select_policy, setting_of
from hil.recording import open_run
from hil.replay.compare import replay
from hil.rigs.rig import load_rig
from policies.policy import Policy
from policies.runtime import Actor
from tests.support.learning_link import invoke

STORED = Path(__file__).parent / "format-1"
BENCH, RUN = str(STORED / "bench.toml"), "20270102-155007-977"
ACTIVE, ROLLED_BACK, TABLE = "723d54aad6a3", "9c80c0b7ffb9", "98409a629284"


@pytest.fixture
def rig(home):
    shutil.copytree(STORED, home)
    return load_rig(BENCH)


def first_residual(policy):
    actor = Actor(policy)
    actor.observation[:] = 8.7014484, 63.170712, -1.989046, 3.5740428, -4.664144, 2.2965546, -3.2434437
    actor.base[:] = 14.527157
    actor.run(0)
    return actor.residual[0]


def test_the_rig_file(rig):
    assert (rig.config.name, rig.kind.name, rig.period_s) == ("bench", "single-drive", 0.02)
    assert (rig.model.motor.rs_ohm, rig.gains.kp_nm_s_rad, rig.bounds.beta) == (0.7384, 1.5, (0.2,))
    assert rig.limits.drives["motor"].current_a == 42
    assert rig.config.link["emulator_only"] is True
    # A change of this voids every stage that users' policies have earned.
    assert rig.fingerprint == "9bf4f59e8120e994"


def test_the_run_log(rig):
    run = open_run(RUN)
    rows = np.ascontiguousarray(run.read())
    assert (rows.shape, hashlib.sha256(rows.tobytes()).hexdigest()[:16]) == ((252, 76), "75f8191a9f1a3c12")
    assert run.field("speed")[100, 0] == pytest.approx(11.69567996)
    assert [event["kind"] for event in run.events] == ["operator", "state", "state", "state", "end"]
    assert (run.summary["mae"], run.evidence, run.damage) == (0.08285964399782024, "simulated", [])
    replayed = replay(run)
    assert (replayed.outcome, replayed.notices) == ("No difference in 250 ticks.", [])


def test_the_policy(rig):
    policy = Policy.load(STORED / "policies" / "bench" / f"{ROLLED_BACK}.onnx")
    assert (policy.id, policy.signature, policy.bounds) == (ROLLED_BACK, rig.signature, rig.bounds)
    assert (policy.provenance["recipe"], policy.provenance["updates"]) == ("online", 200)
    assert first_residual(policy) == pytest.approx(0.127583, abs=1e-4)


def test_the_store(rig):
    selection, store = select_policy(Home(), rig, None, hardware=False), open_store(Home(), rig)
    assert (selection.policy.id, selection.share) == (ACTIVE, 0.5)
    assert store.rolled_back() == {ROLLED_BACK: "by hand"}
    actions = [event.action for event in store.history(ACTIVE)]
    assert actions == ["added", "activated", "stage shadow", "stage reduced"]
    (evidence,) = store.evidence(ACTIVE, setting_of(rig, "simulated"))
    assert (evidence.run, evidence.stage, evidence.coverage) == (RUN, "reduced", 1)
    assert evidence.stretches[1] == (0.0914388608042723, 31.295438261232835, 0)
    assert len(store.evidence(None, setting_of(rig, "simulated"))) == 1


def test_the_ilc_table(rig):
    table, version, notices = select_feedforward(
        Home(), rig, rig.reference(str(STORED / "ramp.csv")), "active"
    )
    assert (table.shape, version, notices) == ((250, 2), TABLE, [])
    assert np.interp(1.96, *table.T) == pytest.approx(4.64302587)
    assert [(row["status"], row["mae"]) for row in listing(Home(), rig)] == [("active", 0.0896823068656064)]


def test_the_checkpoint(rig, home, capsys):
    state = home / "trainer" / "bench"
    state.mkdir()
    (state / "checkpoint.npz").write_bytes(lzma.decompress((state.parent / "checkpoint.npz.xz").read_bytes()))
    with np.load(state / "checkpoint.npz") as arrays:
        before = dict(arrays)
    status, result, said = invoke(capsys, "trainer", "--rig", BENCH, "--from", RUN, "--json")
    assert (status, result["transitions"], result["updates"]) == (0, 210, 220)
    assert "0 new transitions, 10 known already" in said
    assert first_residual(Policy.load(result["out"])) == pytest.approx(0.455241, abs=1e-4)
    with np.load(state / "checkpoint.npz") as after:
        for name in before.keys() - {"header", "link"}:
            np.testing.assert_array_equal(after[name], before[name], name)
