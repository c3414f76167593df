"""`hil ilc --target`: real processes, and for the wire an emulator on a pseudo-terminal."""

import json

import numpy as np
import pytest

from hil.audit import audit
from hil.home import Home
from hil.ilc.live import LiveTrials, read_trial
from hil.ilc.store import listing
from hil.ilc.trials import empty_table
from hil.lifecycle.selection import Selection
from hil.recording import open_run
from hil.rigs.rig import load_rig
from hil.service.plan import RunOptions
from tests.support.service import PATIENT_RIG, hil, started, status_when


@pytest.fixture
def options(tmp_path):
    (trace := tmp_path / "hill.csv").write_text("time_s,speed_kmh\n0,0\n0.6,0\n1.1,2\n1.6,0\n2,0\n")
    return [*PATIENT_RIG, "--cycle", str(trace), "--policy", "none", "--json"]


def test_the_service_learns_as_the_simulator_does_and_runs_the_table(options):
    batch = json.loads(hil("ilc", *options, "--trials", "2").stdout)
    live = json.loads(hil("ilc", *options, "--trials", "2", "--target", "sim").stdout)
    assert live["mae"] == pytest.approx(batch["mae"], rel=0.02)
    assert live["mae"][1] < 0.5 * live["mae"][0]
    run = json.loads(hil("run", *options, "--fast", "--feedforward", "active").stdout)
    assert run["mae"] == pytest.approx(live["mae"][1], rel=0.02)
    assert open_run(run["log"]).header["feedforward"] == live["feedforward"]

    rig, log = load_rig("single-drive"), open_run(run["log"])
    reference = rig.reference(options[options.index("--cycle") + 1])
    assert read_trial(log, rig, reference).problem is None
    assert "no ticks from 1.98 s" in read_trial(log, rig, rig.reference("ece15")).problem
    assert "gain was changed" in read_trial(log, rig.changed({"gains.ki_nm_rad": 2.0}), reference).problem


def test_rollback_fades_the_table_out_of_a_running_service(options):
    hil("ilc", *options, "--trials", "2")
    with started("run", *options, "--feedforward", "active", "--duration", "600") as run:
        status_when(lambda status: status["time_s"] > 2, process=run)
        result = json.loads(hil("ilc", "rollback", *options[: options.index("--policy")], "--json").stdout)
        assert result == {"feedforward": None, "withdrawn": True}
        since_s = status_when(bool)["time_s"]
        status = status_when(lambda status: status["time_s"] > since_s + 0.5)
    assert status["state"] == "running"
    log = open_run(status["log"])
    assert log.field("feedforward").any() and log["feedforward_authority"][log["running"] == 1][-1] == 0


def test_a_trip_ends_the_series_and_stays_latched(options):
    done = hil("ilc", *options, "--target", "sim", "--set", "plant.model.load_torque_nm=200", status=1)
    result = json.loads(done.stdout)
    assert (done.returncode, result["mae"], result["feedforward"]) == (1, [], None)
    assert "trial 1 was not completed" in result["halted"]
    assert "latched" in hil("ilc", *options, "--target", "sim", status=1).stderr


@pytest.mark.parametrize("action", ["stop", "estop", "rollback"])
def test_a_stop_between_two_trials_starts_no_other(action):
    rig, home = load_rig("single-drive"), Home()
    trials = LiveTrials(home, rig, rig.reference(), RunOptions(fast=True, arm=True), Selection(None))
    audit(home, action, outcome="refused")
    assert trials(empty_table(rig, rig.reference())).problem == f"an operator ran `hil {action}`"
    assert not home.runs.exists()


def test_on_a_wire_only_arm_moves_the_rig_and_stop_ends_the_series(options):
    with started("emulate", "--target", "pty", *PATIENT_RIG) as emulator:
        options += ["--target", emulator.stdout.readline().strip()]
        with started("ilc", *options) as series:
            assert status_when(lambda status: status["tick"] > 20, process=series)["state"] == "disarmed"
            hil("stop")
            assert "an operator ran `hil stop`" in json.loads(series.communicate(timeout=120)[0])["halted"]
        result = json.loads(hil("ilc", *options, "--arm", "--trials", "2").stdout)
    first, second = (open_run(log) for log in result["logs"])
    assert (len(result["mae"]), second.evidence) == (2, "emulated")
    stored = {row["id"]: row["hardware"] for row in listing(Home(), load_rig("single-drive"))}
    assert stored == {result["feedforward"]: False}
    assert not first.field("feedforward").any() and np.abs(second.field("feedforward")).max() > 0.1
