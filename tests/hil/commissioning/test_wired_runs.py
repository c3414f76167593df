"""The whole service against `hil emulate`, over a pseudo-terminal."""

import json
import os
import signal

import pytest

from firmware_bridge import wires
from firmware_bridge.drives import Feedback
from hil.recording import open_run
from tests.support.emulated import emulated
from tests.support.service import PATIENT_RIG, hil, started, status_when


def test_a_run_starts_disarmed_and_estop_takes_the_wire_from_a_frozen_supervisor(tmp_path):
    (trace := tmp_path / "ramp.csv").write_text("time_s,speed_kmh\n0,0\n10,50\n600,50\n")
    with started("emulate", "--target", "pty", *PATIENT_RIG) as emulator:
        options = ["--target", emulator.stdout.readline().strip(), *PATIENT_RIG, "--rate", "5"]
        with started("run", *options, "--cycle", str(trace), "--policy", "none") as run:
            assert status_when(lambda status: status["tick"] > 2)["state"] == "disarmed"
            assert wires.armed_wires() == []
            assert "in use by another hil" in hil("check", *options, status=1).stdout
            hil("arm")
            status = status_when(lambda status: status["speed"][0] > 1 and status["torque"][0] > 1)
            os.kill(status["pids"]["supervisor"], signal.SIGSTOP)
            hil("estop")
            assert run.wait(60) == 1
        assert wires.armed_wires() == []
        findings = {f["check"]: f for f in json.loads(hil("check", *options, "--json").stdout)["findings"]}
        assert findings["motor: state"]["detail"] == "disabled, no fault"
        emulator.terminate()
        assert emulator.wait(60) == 0


def test_listen_only_records_and_transmits_nothing():
    with emulated(names=("motor",)) as emulator:
        heard = []
        emulator.device.on_frame = lambda *frame: heard.append(frame)
        emulator.plant.step = lambda command, dt: None
        emulator.plant.feedback[Feedback.SPEED] = 42.0
        with started(
            "run", "--target", emulator.name, *PATIENT_RIG, "--listen-only", "--duration", "600"
        ) as run:
            status = status_when(lambda status: status["speed"][0] > 0 and status["tick"] > 10)
            assert "only listens" in hil("arm", status=1).stderr
            run.terminate()
            run.wait(60)
        assert heard == []
        assert "garbled" not in emulator.wire.link.counts
    assert open_run(status["log"]).field("speed")[-1] == pytest.approx(42.0)
