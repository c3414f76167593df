"""The service with its real processes, on the simulator."""

import json
import os
import signal
import subprocess
import sys
import time

import msgpack
import numpy as np
import pytest
import zmq

from hil.errors import Refused
from hil.evaluation.score import score
from hil.home import Home
from hil.lifecycle.selection import Selection
from hil.recording import open_run
from hil.rigs.rig import load_rig
from hil.service.admission import send_policy
from hil.service.launch import Service
from hil.service.operator import Operator
from hil.service.plan import RunOptions
from hil.simulator import Simulation
from policies.policy import Policy
from safety.client import Client
from safety.core.codes import State
from safety.messages import STOP_BYTES_MAX, VALID_S, VERSION, address
from tests.support.emulated import wait_for
from tests.support.networks import constant_policy
from tests.support.service import PATIENT, Running, brisk_trace, hil, hil_json, is_alive


@pytest.fixture
def running(tmp_path):
    with Running("--cycle", brisk_trace(tmp_path), *PATIENT) as service:
        service.under_torque()
        yield service


def audit(home):
    return [
        (entry["event"], entry.get("outcome"))
        for entry in map(json.loads, (home / "audit.jsonl").read_text().splitlines())
    ]


def test_a_fast_run_improves_on_base_and_agrees_with_evaluate():
    summary = hil_json("run", "--target", "sim", "--cycle", "ece15", "--fast")
    rig = load_rig()
    policy, reference = Policy.load(rig.bundled_policy), rig.reference("ece15")
    assert (summary["state"], summary["policy"], summary["missed"], summary["interventions"]) == (
        "disarmed",
        policy.id,
        0,
        0,
    )
    assert summary["mae"] == pytest.approx(score(rig, reference, policy, fidelity="detailed").mae, rel=1e-3)
    assert summary["mae"] < 0.9 * score(rig, reference, None, fidelity="detailed").mae
    assert summary["latency_us"].keys() == summary["lateness_us"].keys() == {"p50", "p99", "p999", "max"}

    run = open_run(summary["log"])
    assert np.array_equal(run["tick"], np.arange(summary["ticks"]))
    assert (run.header["policy"]["sha256"], run.header["config"]["gains"]["kp_nm_s_m"]) == (
        policy.sha256,
        110,
    )


def test_lock_step_is_the_batch_simulator_tick_for_tick():
    late = "plant.delay_ticks=1"
    summary = hil_json("run", "--set", late, "--cycle", "ece15", "--fast", "--policy", "none")
    rig, run = load_rig("dual-drive", [late]), open_run(summary["log"])
    batch = Simulation(rig, rig.reference("ece15"), fidelity="detailed", record=True).run_constant()
    result = batch.ticks["result"]
    logged = run.field("command_torque")[run["state"] == State.RUNNING]
    assert logged == pytest.approx(result["command"]["torque"][result["state"] == State.RUNNING], abs=1e-6)
    assert summary["mae"] == pytest.approx(batch.mae, rel=1e-9)


def test_s3_an_emergency_stop_takes_torque_to_zero_and_stays_latched_across_a_restart(running, home):
    assert "already running" in hil("run", status=1).stderr  # Z3: and the first still answers
    assert hil_json("estop", "--wait", 20)["confirmed"]
    status = hil_json("status")
    assert (status["state"], status["reason"], status["torque"]) == ("stopped", "emergency stop", [0, 0])
    assert not status["residual_active"]
    assert status["pids"].keys() == {"supervisor", "loop", "recorder"}
    assert "latched" in hil("arm", status=1).stderr
    running.process.terminate()
    assert running.result(1)[0]["state"] == "stopped"

    assert "emergency stop" in hil("run", "--fast", status=1).stderr
    assert hil_json("status", status=1)["state"] == "stopped"
    hil("reset")
    assert hil_json("run", "--fast", "--duration", 1)["ticks"] == 50
    assert audit(home) == [
        ("run", None),
        ("estop", "done"),
        ("arm", "refused"),
        ("reset", "done"),
        ("run", None),
    ]


def test_s3_a_reset_moves_nothing_and_a_flying_start_has_no_step(running):
    running.until(lambda status: status["output"][0] > 0.3)
    with running.operator.stops() as client:
        client.ask("estop", 30)
    running.operator.order("reset")
    status = running.status()
    status = running.until(lambda later: later["tick"] > status["tick"] + 5)
    assert (status["state"], status["torque"], status["standstill"]) == ("disarmed", [0, 0], False)
    with pytest.raises(Refused, match="not at standstill"):
        running.operator.order("arm")
    hil("arm", "--flying")
    assert hil_json("stop") == {"state": "disarmed", "reason": "stopped by the operator", "standstill": True}
    running.process.terminate()
    run = open_run(running.result(1)[0]["log"])
    first = np.flatnonzero((run["arming"] == 2) & (run["state"] == State.RUNNING))[0]
    assert run["reference_speed_m_s"][first] == pytest.approx(run["output_speed_m_s"][first])
    assert run["output_speed_m_s"][first] > 0.05
    assert abs(run.field("command_torque")[first]).max() < 1e-6


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_p2_a_killed_or_frozen_loop_gives_a_stop(running, number, home):
    running.signal("loop", number)
    status = running.until(lambda status: status["state"] == "stopped" and status["torque"] == [0, 0])
    assert status["cause"] == "loop_lost"
    with pytest.raises(Refused, match="the cause persists: the loop stopped answering"):
        running.operator.order("reset")
    assert (home / "latch.json").exists()


def test_z1_z5_a_frozen_supervisor_trips_on_waking_and_refuses_what_waited_for_it(running):
    status = running.status()
    with Client(running.operator.sockets) as client:
        running.signal("supervisor", signal.SIGSTOP)
        stale = client.send("reset", run=status["run"], expires=status["clock"] + 2)
        time.sleep(2.5)
        running.signal("supervisor", signal.SIGCONT)
        assert "too late" in client.wait(stale, 30)["reason"]
        assert running.until(lambda status: status["state"] == "stopped")["cause"] == "supervisor_late"
        assert "earlier run" in client.ask("reset", 30, run="another", expires=1e18)["reason"]


def test_p1_ctrl_c_stops_safely_and_leaves_nothing_behind(running, home):
    for _ in range(2):
        os.killpg(running.process.pid, signal.SIGINT)
    summary, _ = running.result(1)
    assert (summary["state"], summary["reason"]) == ("disarmed", "interrupted by SIGINT")
    assert not any(map(is_alive, running.pids.values()))
    assert not os.path.exists(running.operator.sockets)
    assert not (home / "latch.json").exists()
    assert not open_run(summary["log"]).field("torque")[-1].any()


def test_z3_after_kill_9_the_log_opens_and_a_restart_needs_no_clean_up(running):
    status = running.status()
    wait_for(
        lambda: (
            os.path.isdir(status["log"])
            and os.listdir(status["log"])
            and (open_run(status["log"]).last_tick or 0) >= status["tick"]
        )
    )
    running.__exit__()
    assert open_run(status["log"]).field("torque").any()
    assert hil_json("run", "--fast", "--duration", 1)["state"] == "disarmed"


def test_p2_nothing_outlives_a_killed_console(running):
    running.process.kill()
    wait_for(lambda: not any(map(is_alive, running.pids.values())))
    assert "has gone" in open_run(running.operator.presence["log"]).summary["reason"]


def test_p3_a_dead_recorder_is_restarted_and_control_is_untouched(running):
    running.signal("recorder", signal.SIGKILL)
    status = running.until(lambda status: status["pids"]["recorder"] != running.pids["recorder"])
    assert (status["state"], status["interventions"]) == ("running", 0)
    running.process.terminate()
    summary, said = running.result(1)
    assert "recorder died" in said
    assert open_run(summary["log"]).last_tick == summary["ticks"] - 1


def test_z2_z6_z9_junk_is_refused_a_retry_acts_once_and_every_stop_lands(running):
    sockets = running.operator.sockets
    with zmq.Context() as context, context.socket(zmq.DEALER) as control, context.socket(zmq.DEALER) as stop:
        for socket, name in ((control, "control"), (stop, "stop")):
            socket.setsockopt(zmq.LINGER, 0)
            socket.setsockopt(zmq.RCVTIMEO, 30_000)
            socket.connect(address(sockets, name))
        stop.send(bytes(STOP_BYTES_MAX + 1))
        order = {"v": VERSION, "run": running.status()["run"], "expires": 1e18}
        bad = [
            [1],
            {"id": 1, "op": "arm"},
            {"id": "a", "op": "launch"},
            {"id": "b", "op": "arm"},
            {"id": "c", "op": "policy", "terms": 3, **order},
        ]
        bad.append({"id": "d", "op": "change", "values": {"beta.velocity": float("nan")}, **order})
        for junk in (b"", b"\xc1", b"\x85\xa2id", b"\x91" * 5000, *map(msgpack.packb, bad)):
            control.send(junk)
            assert not msgpack.unpackb(control.recv())["ok"]

        for beta in (0.15, 0.1):
            running.operator.order("change", values={"beta.velocity": beta})
        for _ in range(2):
            control.send(msgpack.packb({"id": "again", "op": "revert", **order}))
            assert msgpack.unpackb(control.recv())["values"]["beta.velocity"] == 0.15
    assert running.status()["state"] == "running"
    for _ in range(100):
        with Client(sockets, "stop") as client:
            assert client.ask("estop", 30)["ok"]
    assert running.status()["state"] == "stopped"


def test_z10_a_long_home_works_and_sockets_are_private(tmp_path, monkeypatch):
    monkeypatch.setenv("HIL_HOME", str(tmp_path / ("h" * 200)))
    with Running(*PATIENT) as service:
        assert os.stat(service.operator.sockets).st_mode & 0o777 == 0o700
        assert hil_json("estop", "--wait", 20)["stopped"]


def test_p4_the_loop_and_the_supervisor_load_no_torch_and_run_few_threads(running):
    for role in ("supervisor", "loop"):
        with open(f"/proc/{running.pids[role]}/maps") as libraries:
            assert "torch" not in libraries.read()
        assert len(os.sched_getaffinity(running.pids[role])) == 1
        assert len(os.listdir(f"/proc/{running.pids[role]}/task")) <= 4


class Script:
    """Pauses a lock-step run at given ticks to act on it."""

    def __init__(self, steps):
        self.steps = list(steps.items())

    def run(self, tmp_path, policy, duration_s, trace=None, **options):
        rig = load_rig()
        options = RunOptions(fast=True, duration_s=duration_s, tick_limit=self.steps[0][0], **options)
        with Service(
            Home(), rig, rig.reference(str(trace or brisk_trace(tmp_path))), options, Selection(policy)
        ) as service:
            summary = service.wait([self])
        return summary, open_run(summary["log"])

    def poll(self, service, status):
        if self.steps and status["tick"] == self.steps[0][0] - 1:
            self.steps.pop(0)[1](service)
            with Operator(Home()) as operator:
                operator.order("pace", tick=self.steps[0][0] if self.steps else 1e18)

    def close(self, service, summary):
        pass


def sabotage(name):
    def act(service):
        (Home().folder / "sabotage").write_text(name)
        with Operator(Home()) as operator:
            os.kill(operator.presence["pids"]["loop"], signal.SIGUSR1)

    return act


@pytest.mark.parametrize(
    ("fault", "cause"), [("actor NaN", "actor_failed"), ("residual out of bounds", "out_of_bounds")]
)
def test_s10_a_nan_policy_or_a_loop_beyond_its_bounds_gives_base_only_control(tmp_path, fault, cause):
    policy = constant_policy(load_rig().signature, [1, 0, 0, 0])
    summary, run = Script({200: sabotage(fault)}).run(
        tmp_path, policy, 10, adapt="hil.faults.sabotage:install"
    )
    assert (summary["state"], summary["last_intervention"]["cause"]) == ("disarmed", cause)
    sent, base = run.field("command_torque"), run.field("base_command_torque")
    assert sent[199].sum() == pytest.approx(1.2 * base[199].sum())
    assert np.array_equal(sent[300:], base[300:])
    assert (run["state"][5:] == State.RUNNING).all()


def test_a_swap_and_a_live_change_come_without_a_step_in_torque(tmp_path):
    signature = load_rig().signature
    steps = {
        300: lambda service: send_policy(Home(), constant_policy(signature, [-1, 0, 0, 0])),
        400: lambda service: send_policy(Home(), None),
        500: lambda service: hil("set", "gains.kp_nm_s_m=220", "beta.velocity=0.1"),
        600: lambda service: hil("set", "--revert"),
        700: lambda service: hil("set", "setpoint.speed_m_s=5"),
        1500: lambda service: (
            hil("set", "gains.kp_nm_s_m=9999", status=1) and hil("set", "limits.hold_s=9", status=1)
        ),
    }
    _, run = Script(steps).run(tmp_path, constant_policy(signature, [1, 0, 0, 0]), 31)
    torque, base = run["applied_torque_nm"], run["base_torque_nm"]
    assert (torque / np.maximum(base, 1))[[299, 399, 499]] == pytest.approx([1.2, 0.8, 1], abs=1e-4)
    # Without the blends these would be steps of 35, 20 and 90 N·m.
    assert np.abs(np.diff(torque[100:])).max() < 5
    assert run["gains_kp_nm_s_m"][[499, 599, 699]].tolist() == [110, 220, 110]
    assert run["reference_speed_m_s"][-1] == 5


def test_retuning_takes_the_policys_authority_until_it_is_reverted(tmp_path):
    steps = {100: lambda service: hil("set", "gains.ki_nm_m=20"), 200: lambda service: hil("set", "--revert")}
    _, run = Script(steps).run(tmp_path, constant_policy(load_rig().signature, [1, 0, 0, 0]), 6)
    assert run["authority"][[99, 199, 299]].tolist() == [1, 0, 1]


def test_a_policy_for_another_rig_or_gain_is_refused_by_name_and_announced_if_active(tmp_path):
    bundled = load_rig().bundled_policy
    assert (
        "kp_nm_s_m: 110, not 150"
        in hil("run", "--policy", bundled, "--set", "gains.kp_nm_s_m=150", status=1).stderr
    )
    assert (
        "dual-drive, not single-drive"
        in hil("run", "--policy", bundled, "--rig", "single-drive", status=1).stderr
    )
    done = hil("run", "--fast", "--duration", 1, "--json", "--set", "gains.kp_nm_s_m=150")
    assert json.loads(done.stdout)["policy"] is None
    assert "base-only" in done.stderr


@pytest.mark.parametrize(
    ("rows", "message"),
    [("0,0\n100,200", "outside -39 to 39"), ("0,0\n2,100\n60,100", "more than the rig can do")],
)
def test_a_trace_that_the_rig_cannot_follow_is_refused_before_arming(tmp_path, home, rows, message):
    (tmp_path / "wild.csv").write_text(f"time_s,speed_kmh\n{rows}\n")
    assert message in hil("run", "--cycle", tmp_path / "wild.csv", status=1).stderr
    assert not (home / "runs").exists()


def test_too_little_disk_refuses_to_arm_and_leaves_no_run(home):
    done = hil("run", "--fast", "--set", "recording.min_free_mb=1e12", "--json", status=1)
    assert "Not armed" in done.stderr
    assert json.loads(done.stdout).items() >= {"state": "disarmed", "ticks": 0, "log": None}.items()
    assert not list(home.glob("runs/*"))
    assert audit(home)[-1] == ("run", "refused")


def test_a_wire_that_is_not_there_leaves_no_run_and_listening_needs_no_trace(tmp_path, home):
    hil("init", tmp_path / "bench.toml")
    options = ("--rig", tmp_path / "bench.toml", "--target", tmp_path / "no-port")
    assert "no-port" in hil("run", *options, "--listen-only", status=1).stderr
    assert not list(home.glob("runs/*"))


def test_s2_the_stop_command_imports_no_framework_and_says_what_it_is_not():
    code = "import sys, hil.estop; assert not {'typer', 'numpy', 'pydantic', 'torch', 'structlog'} & set(sys.modules)"
    assert os.spawnl(os.P_WAIT, sys.executable, sys.executable, "-c", code) == 0
    assert "wired emergency stop" in " ".join(hil("estop", "--help").stdout.split())
    assert "Nothing to stop" in hil("estop", "--no-such-option").stdout


def test_an_order_from_before_a_stop_is_not_carried_out_after_it(running, home):
    status = running.status()
    with Client(running.operator.sockets) as orders, running.operator.stops() as stops:
        stops.ask("estop", 30)
        for op in ("reset", "arm"):
            # Refused for its age or for the stop, whichever the machine's load makes it.
            assert not orders.ask(op, 30, run=status["run"], expires=status["clock"] + VALID_S, flying=True)[
                "ok"
            ]
    assert (running.status()["state"], (home / "latch.json").exists()) == ("stopped", True)


def test_an_emergency_stop_between_launch_and_start_keeps_the_run_from_arming(home):
    code = "from hil.cli.app import main; print(flush=True); input(); main()"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code, "run", "--fast"], text=True, **pipes) as launched:
        launched.stdout.readline()
        hil("estop")
        assert "A stop is latched" in launched.communicate("\n")[1]
    assert not (home / "runs").exists()
    hil("reset")
    hil("estop")  # with nothing launched, it holds up no later run
    assert hil_json("run", "--fast", "--duration", 1)["state"] == "disarmed"


def test_a_trip_is_latched_on_disk_while_it_still_brakes(tmp_path, home):
    slow = ("--set", "limits.stop.brake_on=['loop_lost']", "--set", "model.braking_m_s2=0.001")
    with Running("--cycle", brisk_trace(tmp_path), *PATIENT, *slow) as service:
        service.under_torque()
        service.signal("loop", signal.SIGKILL)
        service.until(lambda status: status["state"] == "stopping")
        assert (home / "latch.json").exists()


def test_the_trace_waits_for_the_lead_in_and_for_a_set_point_and_the_run_for_the_trace(tmp_path):
    (tmp_path / "moving.csv").write_text("time_s,speed_m_s\n0,2\n10,4\n")
    steps = {
        200: lambda service: hil("set", "setpoint.speed_m_s=1"),
        1000: lambda service: hil("set", "--revert"),
    }
    summary, run = Script(steps).run(tmp_path, None, None, trace=tmp_path / "moving.csv")
    reference, trace_s = run["reference_speed_m_s"], run["trace_s"]
    assert (trace_s[:100].max(), reference[102], reference[999]) == pytest.approx((0, 2, 1), abs=0.01)
    assert (trace_s[-1], reference.max()) == pytest.approx((9.98, 4), abs=0.01)
    assert np.abs(np.diff(reference)).max() < 0.025  # a tick of the lead-in and one of the trace
    assert summary["ticks"] > 1400
