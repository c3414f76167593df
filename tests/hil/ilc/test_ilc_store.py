import json

import numpy as np
import pytest
from typer.testing import CliRunner

from hil.cli.app import app
from hil.errors import BadInput, Refused
from hil.evaluation.score import score
from hil.home import Home
from hil.ilc.store import select_feedforward, versions_of
from hil.rigs.rig import load_rig
from policies.errors import PolicyError

RIG = load_rig("pick-place")
TRANSFER = RIG.reference()


def ilc(*words):
    result = CliRunner().invoke(app, ["ilc", *words, "--rig", "pick-place", "--json"], catch_exceptions=False)
    return json.loads(result.stdout) | {"status": result.exit_code}


def learn(trials, *words):
    return ilc("--policy", "none", "--trials", str(trials), *words)


def select(requested, rig=RIG, reference=TRANSFER, **run):
    return select_feedforward(Home(), rig, reference, requested, **run)


def test_the_best_table_is_stored_and_used_only_when_asked_for():
    result = learn(5)
    assert (result["status"], len(result["mae"]), result["best_trial"]) == (0, 5, 5)
    assert select(None) == select("none") == (None, None, [])
    table, version, notices = select("active", policy=None)
    assert (version, notices) == (result["feedforward"], [])
    assert score(RIG, TRANSFER, feedforward=table).mae == pytest.approx(result["mae"][-1], rel=0.3)
    assert learn(2, "--feedforward", "active")["mae"][0] < 0.03 * result["mae"][0]


def test_a_series_without_progress_stores_nothing():
    assert learn(1)["feedforward"] is None
    assert ilc("list")["feedforwards"] == []


def test_a_halt_stores_the_best_trial_and_exits_1():
    result = learn(30, "--set", "plant.model.payload_spread_kg=0.5")
    assert (result["status"], result["halted"]) == (1, f"the error grew in trial {len(result['mae'])}")
    assert ilc("list")["feedforwards"][0]["mae"] == min(result["mae"])


def test_rollback_goes_down_the_line_and_what_it_leaves_stays_out():
    first, second = learn(2)["feedforward"], learn(3)["feedforward"]
    assert ilc("rollback")["feedforward"] == select("active")[1] == first
    assert [row["status"] for row in ilc("list")["feedforwards"]] == ["active", "rolled back"]
    with pytest.raises(Refused, match="rolled back"):
        select(second)
    assert learn(3)["feedforward"] is None
    assert ilc("rollback")["feedforward"] is None
    assert "No feedforward is active" in select("active")[2][0]
    with pytest.raises(Refused, match="No feedforward is active"):
        ilc("rollback")


def test_a_table_is_bound_to_its_trace_its_controller_and_the_bound():
    version = learn(3)["feedforward"]
    with pytest.raises(Refused, match="another trace"):
        select(version[:6], reference=RIG.reference("transfer:1"))
    for key, value, problem in [
        ("gains.kp_per_s", 9.0, r"other values in \[gains\]"),
        ("model.payload_kg", 3.0, r"or \[model\]"),
        ("residual.levels.velocity.feedforward_max", 0.1, "beyond residual.levels.velocity"),
    ]:
        with pytest.raises(Refused, match=problem):
            select(version, RIG.changed({key: value}))
        table, _, notices = select("active", RIG.changed({key: value}))
        assert table is None and "none is used" in notices[0]
    with pytest.raises(BadInput, match="has no feedforward"):
        select(version, load_rig("single-drive"))


def test_the_simulators_table_reaches_hardware_only_by_its_id():
    version = learn(2)["feedforward"]
    assert select("active", hardware=True)[0] is None
    _, _, notices = select(version, hardware=True, policy="abc")
    assert "learned on the simulator" in notices[0] and "--policy none, and this run has abc" in notices[1]


def test_a_changed_or_newer_file_is_refused():
    version, versions = learn(2)["feedforward"], versions_of(Home(), RIG, TRANSFER, False)
    data = versions.read(version)
    with pytest.raises(Refused, match="another version of hil"):
        select(versions.add(data.replace(b'"format":1', b'"format":2'), "test"))
    versions.path(version).write_bytes(data[:-8])
    with pytest.raises(PolicyError, match="has changed"):
        select("active")


def test_export_writes_the_table_and_overwrites_nothing(tmp_path):
    words = [
        "ilc",
        "export",
        learn(2)["feedforward"],
        "--rig",
        "pick-place",
        "--out",
        str(tmp_path / "u.csv"),
    ]
    assert CliRunner().invoke(app, words).exit_code == 0
    assert (tmp_path / "u.csv").read_text().startswith("time_s,shoulder_velocity_rad_s,")
    assert np.loadtxt(tmp_path / "u.csv", delimiter=",", skiprows=1) == pytest.approx(select("active")[0])
    assert isinstance(CliRunner().invoke(app, words).exception, FileExistsError)
