import json
import shutil

import numpy as np
import pytest

from hil.api import start
from hil.errors import Refused
from hil.recording import open_run
from hil.replay.compare import replay
from hil.rigs.rig import load_rig
from safety.core.records import tick_dtype
from tests.support.logs import rows_of, run_command, write_log
from tests.support.networks import random_policy


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A run under a policy file that is then in no store, and that file."""
    folder, rig = tmp_path_factory.mktemp("replay"), load_rig()
    (folder / "policy.onnx").write_bytes(random_policy(3, rig.signature).data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HIL_HOME", str(folder / "home"))
        patch.setenv("HIL_WIRES", str(folder / "wires"))
        run = start(cycle="modal:4:60", policy=folder / "policy.onnx", fast=True).finish()
    shutil.rmtree(folder / "home" / "policies", ignore_errors=True)
    assert np.abs(run.field("applied") - run.field("base")).max() > 0.1
    return run, str(folder / "policy.onnx")


def altered(run, folder, change):
    ticks = np.ascontiguousarray(run.read()).view(tick_dtype(load_rig().shape))[:, 0]
    return open_run(write_log(folder, rows_of(change(ticks)), header=run.header))


def test_an_unchanged_run_shows_no_difference(recorded):
    run, policy = recorded
    with_policy, without = replay(run, policy, tolerance=0), replay(run, tolerance=0)
    assert (with_policy.compared_ticks, with_policy.differing_ticks, with_policy.notices) == (3000, 0, [])
    assert (without.compared_ticks, without.differing_ticks) == (3000, 0)
    assert "Recorded actions stood in" in without.notices[0]


def test_another_policy_or_gain_shows_where_commands_differ(recorded):
    run, _ = recorded
    base_only = {d.column.name: d for d in replay(run, "none").differences}
    residual = np.abs(run["applied_torque_nm"] - run["base_torque_nm"])
    assert base_only["applied_torque_nm"].largest == pytest.approx(residual.max())
    assert base_only["applied_torque_nm"].first_tick == np.argmax(residual > 1e-6)
    assert "base_torque_nm" not in base_only
    retuned = replay(run, settings=["gains.kp_nm_s_m=120"])
    assert "base_torque_nm" in [d.column.name for d in retuned.differences]
    assert "Replayed minus recorded" in retuned.page().html()
    with pytest.raises(Refused, match="other signals"):
        replay(run, rig="single-drive")


def test_one_changed_command_is_found(recorded, tmp_path, monkeypatch, capsys):
    def change(ticks):
        ticks["answer"]["command"]["torque"][1234, 1] += 0.001
        return ticks

    run = altered(recorded[0], tmp_path / "run", change)
    status, out, _ = run_command(monkeypatch, capsys, "replay", run.path, "--json")
    found = [(d["column"], d["first_tick"], d["ticks"]) for d in json.loads(out)["differences"]]
    assert (status, found) == (1, [("asked_torque_m2_nm", 1234, 1)])


@pytest.mark.parametrize("with_policy", [False, True])
def test_late_answers_and_gaps_make_no_false_difference(recorded, tmp_path, with_policy):
    def change(ticks):
        decisions = np.flatnonzero(ticks["answer"]["decided"])
        for first, count in ((decisions[9] - 1, 4), (decisions[12] - 1, 80)):
            ticks["result"]["answered"][first : first + count] = 0
            ticks["answer"][first : first + count] = ticks["answer"][first - 1]
        return np.delete(ticks, np.r_[:300, 1500:1810])

    result = replay(altered(recorded[0], tmp_path / "run", change), recorded[1] if with_policy else None)
    assert (result.differing_ticks, result.skipped_ticks, result.compared_ticks) == (0, 84, 2308)
