"""hil jog: its verdicts, its limits, and the key that must be held."""

import json
import os
import signal
import termios
import time

import numpy as np
import pytest

from firmware_bridge.drives import Command, Feedback
from hil.commissioning.jog import jog_rig, with_jog_request
from hil.commissioning.jog_keys import FIRST_REPEAT_S
from hil.commissioning.jog_review import Motion, review_jog
from hil.config import bundled_rigs
from hil.errors import BadInput
from hil.rigs.rig import load_rig
from hil.world import new_world
from tests.support.emulated import emulated, wait_for
from tests.support.service import PATIENT_RIG, hil, started, status_when


def push_and_coast(torque=1.0, speed=1.0, position=1.0):
    time_s = np.arange(0, 6, 0.02)
    command = np.where((time_s > 1) & (time_s < 3), -2.0, 0.0)
    true_speed = np.cumsum(command) * 0.02
    return Motion(
        time_s, command, torque * command, speed * true_speed, position * np.cumsum(true_speed) * 0.02
    )


@pytest.mark.parametrize(
    ("errors", "failures"),
    [
        ({}, {}),
        ({"speed": -1, "position": -1}, {"m: direction": "opposite sign"}),
        ({"speed": 0, "position": 0}, {"m: direction": "no motion"}),
        ({"position": -1}, {"m: position scale": "-1.00 times"}),
        ({"speed": 2}, {"m: position scale": "0.50 times"}),
        ({"torque": 0.7}, {"m: torque scale": "0.70 times"}),
    ],
)
def test_the_review_finds_wrong_signs_and_scales(errors, failures):
    failed = {
        f.check: f.detail
        for f in review_jog("m", push_and_coast(**errors), list(Feedback), 0.5)
        if not f.passed
    }
    assert failed.keys() == failures.keys()
    assert all(text in failed[check] for check, text in failures.items())


def test_the_review_judges_only_what_the_drive_measures():
    findings = review_jog("m", push_and_coast(torque=0, position=0), [Feedback.SPEED], 0.5)
    assert [(f.check, f.passed) for f in findings] == [("m: direction", True), ("m: travel", True)]


@pytest.mark.parametrize("name", bundled_rigs())
def test_any_rig_jogs_at_a_tenth_of_its_torque_which_fades_with_speed_of_either_sign(name):
    rig = load_rig(name)
    jog = jog_rig(with_jog_request(rig, None, None))
    for drive, limits in jog.limits.drives.items():
        assert limits.torque_command_nm == pytest.approx(rig.limits.drives[drive].torque_command_nm / 10)
        assert limits.speed_rad_s <= min(20, rig.limits.drives[drive].speed_rad_s / 5 + 1e-9)
    x, base = new_world(jog).tick.sensed, np.zeros(len(jog.kind.drives))
    x.reference[0] = 1.0
    for share_of_trip, torque in ((0.0, 1.0), (0.375, 0.5), (0.5, 0.0), (-0.5, 0.0)):
        x.drives.speed[-1] = share_of_trip * limits.speed_rad_s
        jog.kind.levels[0].law(None, x, None, None, base)
        assert base[0] == pytest.approx(torque)


def test_a_jog_refuses_much_torque_much_speed_and_keys_from_a_pipe():
    for torque, speed in ((12.6, None), (None, 40.1)):
        with pytest.raises(BadInput, match="more than a jog may use"):
            with_jog_request(load_rig("single-drive"), torque, speed)
    with started("jog", "--target", "nocan7", stdin=-1, stderr=-1) as jog:
        assert "needs a terminal" in jog.stderr.read()
        assert jog.wait() == 2


def test_torque_flows_only_while_the_key_is_held():
    keyboard, terminal = os.openpty()
    cooked = termios.tcgetattr(terminal)
    limits = ["--set", "limits.drives.motor.dc_voltage_v=[20, 700]", "--set", "rate_hz=10"]

    def hold_until(condition):
        """A loaded machine can make a held key look released, so press again as a person would."""
        for _ in range(20):
            for _ in range(200):
                os.write(keyboard, b"r")
                time.sleep(0.03)
                if condition():
                    return
            time.sleep(2 * FIRST_REPEAT_S)
        raise AssertionError("the drive never moved")

    with emulated(names=("motor",)) as emulator:
        applied, speed = emulator.device.applied, emulator.plant.feedback[Feedback.SPEED]
        with started(
            "jog", "--target", emulator.name, *PATIENT_RIG, *limits, "--json", stdin=terminal
        ) as jog:
            status_when(lambda status: status["tick"] > 2)
            assert not applied.any()
            hold_until(lambda: speed[0] < -3)
            assert applied[Command.TORQUE, 0] >= -2.5
            wait_for(lambda: not applied.any())

            hold_until(lambda: applied[Command.TORQUE, 0] < 0)
            jog.send_signal(signal.SIGSTOP)
            wait_for(lambda: not applied.any())
            assert status_when(lambda status: status["state"] == "disarmed")
            jog.send_signal(signal.SIGCONT)
            os.write(keyboard, b"q")
            findings = {f["check"]: f for f in json.loads(jog.stdout.read())["findings"]}
        assert "jog" not in findings
        assert findings["motor: direction"]["passed"]
        assert findings["motor: travel"]["detail"].startswith("-")
        assert not emulator.device.units[0].fault
    assert termios.tcgetattr(terminal) == cooked
    assert hil("estop").stdout.startswith("Nothing to stop")
    os.close(keyboard)
    os.close(terminal)


def test_a_push_that_turns_a_coasting_shaft_round_shows_the_sign():
    motion = push_and_coast()
    direction, *_ = review_jog("m", motion._replace(speed=motion.speed + 3), [Feedback.SPEED], 0.5)
    assert direction.passed
