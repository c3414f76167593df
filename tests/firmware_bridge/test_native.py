"""What hil's own protocol promises beyond the conformance suite."""

import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge.drives import Command, Feedback, LinkError
from firmware_bridge.emulator import SensorFault, Sensors, TamperedLink
from firmware_bridge.errors import Congested
from firmware_bridge.native.messages import Message, database
from tests.support.bench import NAMEPLATE, Bench, Flywheels
from tests.support.protocols.hil import sealed

COUNTED_AS = {"dropped": "lost", "repeated": "repeated", "swapped": "out of order", "corrupted": "corrupted"}


@pytest.fixture
def running():
    bench = Bench({})
    bench.wire = bench.device.link = TamperedLink(bench.device_link)
    bench.arm().run(0.1, torque=5.0)
    return bench


def challenge_of(bench):
    return bench.device.units[0].challenge


@pytest.mark.parametrize("definition", database().messages, ids=lambda message: message.name)
def test_fast_codec_agrees_with_cantools(definition):
    rng = random.Random(1)
    message = Message(definition.name, 7)
    for counter in range(16):
        signals = [signal for signal in definition.signals if signal.name in message.fields]
        values = {s.name: round(rng.uniform(s.minimum, s.maximum) / s.scale) * s.scale for s in signals}
        frame = sealed(definition.name, counter, node=7, **values)
        assert message.pack(list(values.values()), counter) == frame
        assert message.unpack(frame[1]) == pytest.approx(list(values.values()))


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=2))
def test_s5_the_torque_field_is_monotonic_and_never_wraps(torques):
    command = Message("Command", 0)
    torques.sort()
    low, high = (command.unpack(command.pack((torque, 0, 1), 0)[1])[0] for torque in torques)
    assert low <= high
    assert low * torques[0] >= 0
    assert high * torques[1] >= 0


def test_s8_random_flipped_and_misaddressed_frames_are_not_accepted():
    rng = random.Random(8)
    motion = Message("Motion", 0)
    assert not any(motion.unpack(rng.randbytes(rng.randint(0, 9))) for _ in range(20_000))
    word = int.from_bytes(motion.pack((100.0, 1.0), 3)[1], "little")
    for flips in {1 << a | 1 << b for a in range(64) for b in range(64)}:
        assert motion.unpack((word ^ flips).to_bytes(8, "little")) is None
    assert not any(motion.unpack(Message("Motion", node).pack((100.0, 1.0), 3)[1]) for node in range(1, 16))


def test_s8_counter_rollover_is_no_error(running):
    running.run(2.0, torque=5.0)
    assert not running.host.counts


@pytest.mark.parametrize("fault", COUNTED_AS)
def test_s8_rare_faults_are_counted_and_persistent_ones_trip(running, fault):
    running.wire.feedback.fault, running.wire.feedback.every = fault, 25
    running.run(2.0, torque=5.0)
    assert running.host.counts[COUNTED_AS[fault]] >= 16
    assert running.host.feedback[Feedback.ENABLED].all()
    running.wire.feedback.every = 2
    with pytest.raises(LinkError, match="frames keep being"):
        running.run(0.5, torque=5.0)


@pytest.mark.parametrize("fault", ["repeated", "corrupted"])
def test_s8_frozen_or_corrupt_feedback_is_not_fresh(running, fault):
    running.run(0.05, enable=0)
    running.wire.feedback.fault = fault
    running.run(0.5, enable=0)
    assert running.host.feedback[Feedback.AGE].min() >= 0.49


@pytest.mark.parametrize("fault", ["repeated", "corrupted"])
def test_s8_frozen_or_corrupt_commands_do_not_feed_the_timeout(running, fault):
    running.wire.commands.fault = fault
    running.run(NAMEPLATE.timeout_s + 0.03, torque=5.0)
    assert not running.device.applied.any()
    assert running.host.describe_fault(running.host.feedback[Feedback.FAULT, 0]) == "CommandTimeout"


def test_s8_an_overtaken_command_is_ignored_but_an_old_disable_is_obeyed(running):
    counter = running.device.units[0].command_counter
    running.device_link.inbox.append(sealed("Command", (counter - 1) % 16, Torque=15, Flux=0, Mode="Run"))
    running.sleep(0.001)
    assert running.device.applied[Command.TORQUE, 0] == 5
    running.device_link.inbox.append(sealed("Command", counter, Torque=15, Flux=0, Mode="Disable"))
    running.sleep(0.001)
    assert not running.device.applied[:, 0].any()


def test_c1_a_replay_of_a_whole_run_enables_nothing(running):
    recording = list(running.host_link.sent)
    running.run(0, enable=0)
    for frame in recording:
        running.device_link.inbox.append(frame)
        running.sleep(0.001)
        assert not running.device.applied.any()


@pytest.mark.parametrize(("delay_s", "enables"), [(0.09, True), (NAMEPLATE.timeout_s + 0.01, False)])
def test_c1_a_challenge_expires(delay_s, enables):
    bench = Bench({})
    bench.sleep(0.01)
    echo = sealed("Enable", 0, Challenge=challenge_of(bench))
    bench.sleep(delay_s)
    bench.device_link.inbox.append(echo)
    bench.sleep(0.001)
    assert bench.device.applied[Command.ENABLE, 0] == enables


def test_c3_a_backlog_gives_the_newest_value_or_stale_feedback(running):
    running.run(0.05, enable=0)
    old = [sealed("Motion", n % 16, Speed=n / 10, Position=0) for n in range(1000)]
    running.host_link.inbox = [frame for motion in old for frame in (motion, (0x7AB, b"other"))]
    before = running.host.feedback[Feedback.SPEED, 0]
    while running.host_link.inbox:
        assert running.host.feedback[Feedback.SPEED, 0] == before
        running.time += 0.01
        running.host.read(running.time)
    assert running.host.feedback[Feedback.SPEED, 0] == pytest.approx(99.9)
    assert running.host.feedback[Feedback.AGE, 1] == pytest.approx(0.04)


def test_c3_frames_that_waited_through_a_long_pause_are_not_fresh(running):
    running.sleep(0.01)
    running.time += 5.0
    running.host.read(running.time)
    assert running.host.feedback[Feedback.AGE].min() > 5.0


def test_c3_one_silent_drive_ages_alone(running):
    for _ in range(10):
        running.sleep(0.01)
        running.host_link.inbox = [frame for frame in running.host_link.inbox if frame[0] & 0xF != 1]
        running.host.read(running.time)
    assert running.host.feedback[Feedback.AGE] == pytest.approx([0.0, 0.1])


def test_c4_a_full_queue_drops_torque_and_trips_when_it_lasts(running):
    running.host_link.full = True
    running.run(0.02, torque=15.0)
    running.host_link.full = False
    running.run(0.02, torque=5.0)
    assert running.peak_torque == 5
    running.host_link.full = True
    with pytest.raises(Congested, match="acknowledges"):
        running.run(0.03, torque=5.0)


def test_position_is_unwrapped_over_many_turns():
    bench = Bench({})
    assert bench.preflight() == []
    bench.plant.feedback[Feedback.SPEED] = [390.0, -390.0]
    bench.plant.step = lambda command, dt: bench.plant.feedback[Feedback.POSITION].__iadd__(
        [390 * dt, -390 * dt]
    )
    bench.run(7.0, enable=0)
    assert bench.host.feedback[Feedback.POSITION] == pytest.approx([2730, -2730], abs=4)


def test_flux_is_commanded_only_where_the_drive_takes_it():
    bench = Bench({}).arm()
    bench.run(0.05, flux=0.8)
    assert bench.device.applied[Command.FLUX] == pytest.approx(0.8)
    bench.device.flux_command = False
    assert "link.flux_command = false" in bench.preflight()[0].detail


def test_two_drives_fit_one_megabit_at_one_kilohertz():
    bench = Bench({}, rate_hz=1000.0)
    bench.sleep(0.1)
    assert [finding.check for finding in bench.preflight()] == []
    before = len(bench.host_link.sent) + len(bench.device_link.sent)
    bench.run(1.0, enable=0)
    frames = len(bench.host_link.sent) + len(bench.device_link.sent) - before
    assert frames * 135e-6 == pytest.approx(bench.host_link.load(bench.host.traffic(1000.0)), rel=0.01)


@pytest.mark.parametrize(
    ("changes", "check", "text"),
    [
        ({"torque_max_nm": (20.0, 20.1)}, "right: torque rating", "rated 20"),
        ({"speed_max_rad_s": (401.0, 400.0)}, "left: speed rating", "rated 400"),
        ({"temperature_max_c": (29.0, 31.0)}, "left: values", "temperature is 30"),
    ],
)
def test_preflight_compares_the_rig_with_each_drive(changes, check, text):
    (failed,) = Bench({}).preflight(**changes)
    assert failed.check == check
    assert text in failed.detail


def test_s1_the_timeout_must_outlast_the_hold():
    failed = Bench({}, nameplate=replace(NAMEPLATE, timeout_s=0.05)).preflight(hold_s=0.05)
    assert [finding.check for finding in failed] == ["left: time-out", "right: time-out"]


@pytest.mark.parametrize(("bundled", "advice"), [(True, "hil init"), (False, "delete link.emulator_only")])
def test_a_bundled_or_unreviewed_rig_refuses_a_real_drive(bundled, advice):
    bench = Bench({"emulator_only": not bundled})
    identity = bench.device.units[1].messages.identity
    pack = identity.pack
    identity.pack = lambda values, counter: pack((values[0], 0, *values[2:]), counter)
    (failed,) = bench.preflight(emulator_only=bundled)
    assert failed.check == "right: emulator"
    assert advice in failed.detail
    assert not bench.host.emulated
    assert (bench.preflight(emulator_only=False) == []) == bundled


def test_u3_another_drive_at_the_same_node_is_refused():
    bench = Bench({"drives": {"left": {"serial_number": 77}}})
    assert bench.preflight() == []
    bench.device.units[0].serial_number = 78
    assert [finding.check for finding in bench.preflight()] == ["left: serial number", "left: identity"]


def test_the_emulator_refuses_to_share_a_bus_with_real_drives(running):
    running.device_link.inbox.append(sealed("Motion", 0, Speed=0, Position=0))
    with pytest.raises(LinkError, match="real drives"):
        running.sleep(0.001)


def test_sensor_faults_change_the_feedback_but_not_the_plant():
    sensors = Sensors(Flywheels(2))
    bench = Bench({}, plant=sensors).arm()
    bench.run(0.2, torque=5.0)
    frozen_at = sensors.feedback[Feedback.SPEED, 0]
    sensors.faults[Feedback.SPEED, 0] = SensorFault(frozen=True)
    sensors.faults[Feedback.SPEED, 1] = SensorFault(gain=-1, offset=2)
    bench.run(0.5, torque=5.0)
    truth = sensors.plant.feedback[Feedback.SPEED]
    assert truth[0] == truth[1] > 2 * frozen_at
    assert bench.host.feedback[Feedback.SPEED] == pytest.approx([frozen_at, 2 - truth[1]], abs=0.3)
    sensors.faults[Feedback.TEMPERATURE, 0] = SensorFault(offset=float("nan"))
    bench.run(0.02, torque=5.0)
    assert bench.host.describe_fault(bench.host.feedback[Feedback.FAULT, 0]) == "Sensor"
