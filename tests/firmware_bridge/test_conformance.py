"""What every driver must do, against its emulated device, in lock-step."""

import json
import random
import tomllib
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest

from firmware_bridge import registry
from firmware_bridge.drives import Command, Feedback, LinkError, SetupError
from firmware_bridge.links.target import Wire
from firmware_bridge.recipe import from_recipe, stop_drives
from hil.commissioning.bench import link_for, nameplates
from hil.plant import SimulatedPlant
from hil.reference import Reference
from hil.rigs.rig import load_rig
from hil.service.drives import demands_of
from tests.support.bench import NAMEPLATE, NAMES, Bench

SETTLE_S = 0.3
PAST_TIMEOUT_S = NAMEPLATE.timeout_s + 0.1


def module_name(protocol):
    return protocol.replace("-", "_").replace(".", "_")


@pytest.fixture(params=registry.PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def case(protocol):
    return import_module(f"tests.support.protocols.{module_name(protocol)}").CASE


def merged(table, changes):
    nested = {
        key: merged(table.get(key, {}), value) for key, value in changes.items() if isinstance(value, dict)
    }
    return {**table, **changes, **nested}


def bench_for(case, changes=None, **options):
    return Bench(merged(case.link, changes or {}), folder=case.folder, rate_hz=case.rate_hz, **options)


@pytest.fixture
def bench(case):
    return bench_for(case)


@pytest.fixture
def running(bench):
    bench.arm().run(SETTLE_S, torque=5.0)
    assert bench.device.applied[Command.TORQUE] == pytest.approx(5.0, abs=0.2)
    return bench


def torque_stays_off(bench, seconds, **command):
    bench.peak_torque = 0.0
    bench.run(seconds, **command)
    return bench.peak_torque == 0


def test_template_is_valid(protocol, tmp_path):
    for names in (NAMES, NAMES[:1]):
        link = tomllib.loads(registry.load_protocol(protocol).template(names))["link"]
        assert link["protocol"] == protocol
        assert Feedback.SPEED in registry.capabilities(link, names, tmp_path).measures


def test_refused_configurations(case):
    general = [
        ({"bitrat": 1}, "link.bitrat: unknown key"),
        ({"bitrate": True}, "link.bitrate"),
        ({"baud": 300}, "link.baud"),
        ({"drives": {"left": {"torque_max_nm": True}}}, "link.drives.left.torque_max_nm"),
        ({"drives": {"middle": {}}}, "link.drives.middle"),
        ({"drives": {"left": {"sign": 2}}}, "link.drives.left.sign"),
    ]
    for changes, text in [*general, *case.refused]:
        with pytest.raises(SetupError) as refusal:
            registry.validate_link(merged(case.link, changes), NAMES, case.folder)
        assert text in str(refusal.value)


def test_golden_commands(case, bench):
    assert bench.preflight() == []
    bench.run(SETTLE_S, enable=0)
    assert set(case.golden_disable) <= set(bench.host_link.sent)
    torque, flux, frames = case.golden_run
    bench.arm().run(SETTLE_S, torque=torque, flux=flux)
    assert set(frames) <= set(bench.host_link.sent)


def test_golden_feedback(case):
    for frame, expected in case.golden_feedback:
        bench = bench_for(case)
        if not bench.host._decoders:  # this driver learns its frames while it sets the drives up
            bench.preflight()
        bench.host_link.inbox = [frame]
        bench.host.read(bench.time)
        assert {row: bench.host.feedback[row, 0] for row in expected} == pytest.approx(
            expected, rel=1e-3, abs=1e-3
        )


def test_opening_sends_nothing_and_preflight_enables_nothing(bench):
    bench.sleep(0.1)
    bench.host.read(bench.time)
    assert bench.host_link.sent == []
    assert bench.preflight() == []
    assert bench.host.emulated
    assert bench.peak_torque == 0
    assert not bench.host.feedback[Feedback.ENABLED].any()


def test_handshake_is_at_zero_torque(bench):
    assert bench.preflight() == []
    for _ in range(200):
        enabled = bench.host.feedback[Feedback.ENABLED].any()
        if enabled:
            break
        assert torque_stays_off(bench, 0, torque=5.0)
    assert enabled


def test_each_drive_gets_its_torque_and_reports_its_shaft(case, bench):
    bench.arm().run(1.0, torque=[6.0, 2.0])
    assert bench.device.applied[Command.TORQUE] == pytest.approx([6.0, 2.0], abs=case.torque_step_nm)
    bench.run(0.1, torque=[-3.0, 0.0])
    assert bench.device.applied[Command.TORQUE] == pytest.approx([-3.0, 0.0], abs=case.torque_step_nm)
    for row in bench.host.capabilities.measures - {Feedback.AGE, Feedback.ENABLED, Feedback.FAULT}:
        assert bench.host.feedback[row] == pytest.approx(bench.plant.feedback[row], rel=0.05, abs=0.2), (
            row.name
        )
    assert bench.host.feedback[Feedback.AGE].max() <= 2 / case.rate_hz
    assert bench.host.feedback[Feedback.ENABLED].all()


def test_sign_reverses_the_wire_but_not_the_rig(case):
    bench = bench_for(case, {"drives": {"left": {"sign": -1}}})
    bench.arm().run(1.0, torque=4.0)
    assert bench.device.applied[Command.TORQUE] == pytest.approx(4.0, abs=case.torque_step_nm)
    assert bench.host.feedback[Feedback.SPEED] == pytest.approx(
        bench.plant.feedback[Feedback.SPEED], rel=0.05
    )
    assert bench.host.reported[0][Feedback.SPEED] < 0 < bench.host.reported[1][Feedback.SPEED]


def test_stop_and_arm_again(running):
    running.run(0.03, torque=5.0, enable=0)
    assert torque_stays_off(running, SETTLE_S, torque=5.0, enable=0)
    assert not running.host.feedback[[Feedback.ENABLED, Feedback.FAULT]].any()
    assert running.host.all_disabled()
    running.arm().run(SETTLE_S, torque=2.0)
    assert running.device.applied[Command.TORQUE] == pytest.approx(2.0, abs=0.2)
    assert not running.host.all_disabled()


def test_s1_a_dead_host_means_no_torque_within_the_timeout(running):
    running.sleep(NAMEPLATE.timeout_s + 0.02)
    assert not running.device.applied[Command.TORQUE].any()


def test_s1_a_drive_without_a_timeout_is_refused(case):
    bench = bench_for(case, case.without_timeout, nameplate=replace(NAMEPLATE, timeout_s=0.0))
    failed = bench.preflight()
    bench.run(0 if failed else 1.0)
    if failed:
        assert any("time-out" in finding.check + finding.detail for finding in failed)
    else:  # the driver has switched the time-out on itself
        bench.run(SETTLE_S, torque=5.0)
        assert bench.peak_torque
        bench.sleep(1.0)
        assert not bench.device.applied[Command.TORQUE].any()


def test_c2_a_host_that_wakes_after_the_timeout_restarts_nothing(running):
    sent = len(running.host_link.sent)
    running.sleep(PAST_TIMEOUT_S)
    assert len(running.host_link.sent) == sent
    assert torque_stays_off(running, SETTLE_S, torque=5.0)


def test_link_loss_shows_as_age_and_recovery_restarts_nothing(running):
    running.host_link.cut = running.device_link.cut = True
    running.run(PAST_TIMEOUT_S, torque=5.0)
    assert running.host.feedback[Feedback.AGE].min() > NAMEPLATE.timeout_s
    assert not running.device.applied[Command.TORQUE].any()
    running.host_link.cut = running.device_link.cut = False
    assert torque_stays_off(running, SETTLE_S, torque=5.0)


def test_c1_torque_stops_when_only_feedback_lapses(running):
    running.device_link.cut = True
    running.run(PAST_TIMEOUT_S, torque=5.0)
    assert torque_stays_off(running, SETTLE_S, torque=5.0)


def test_c1_held_frames_that_are_released_late_make_no_torque(running):
    running.host_link.held = []
    running.device_link.cut = True
    running.run(2 * PAST_TIMEOUT_S, torque=5.0)
    running.host_link.release()
    running.device_link.cut = False
    assert torque_stays_off(running, SETTLE_S, torque=5.0)


def test_drive_fault_is_reported_and_needs_clearing_and_arming(running):
    running.device.trip(1)
    running.run(SETTLE_S, torque=5.0)
    assert running.host.feedback[Feedback.FAULT].astype(bool).tolist() == [False, True]
    assert running.device.applied[Command.TORQUE, 1] == 0
    running.run(SETTLE_S, enable=0)
    running.host.clear_faults(running.time)
    assert torque_stays_off(running, 1.0, enable=0)
    assert not running.host.feedback[[Feedback.ENABLED, Feedback.FAULT]].any()
    running.arm().run(SETTLE_S, torque=2.0)
    assert running.device.applied[Command.TORQUE] == pytest.approx(2.0, abs=0.2)


def test_preflight_names_what_does_not_fit(case):
    def failures(**changes):
        return " ".join(
            f"{finding.check} {finding.detail}" for finding in bench_for(case).preflight(**changes)
        )

    assert "wire load" in failures(rate_hz=20_000.0)
    assert "Lower the rig's torque limit" in failures(torque_max_nm=(1e39, 1.0))
    assert "left: values DC voltage is 48" in failures(dc_voltage_v=((300.0, 700.0),) * 2)


@pytest.mark.parametrize(("protocol", "most_a"), [("hil", 655.34), ("dbc", 1638.35), ("cascadia-pm", 3276.7)])
def test_a_trip_level_that_the_feedback_cannot_reach_is_refused(case, most_a):
    (failed,) = bench_for(case).preflight(current_max_a=(most_a - 0.1, most_a + 0.1))
    assert failed.check == "right: feedback field"


def test_c8_a_wire_that_only_echoes_is_dead(bench):
    bench.device_link.cut = True
    if bench.host_link.is_can:
        bench.host_link.peer = bench.host_link
    assert {finding.check for finding in bench.preflight()} >= {"left: answers", "right: answers"}
    assert not bench.host.emulated


def test_s5_commands_keep_their_sign_and_order(case, bench):
    bench.arm().run(2.0, torque=10.0)  # some drives take negative torque only as braking
    applied = []
    for torque in np.linspace(-15, 15, 31):
        bench.run(0.03, torque=torque)
        applied.append(bench.device.applied[Command.TORQUE, 0])
    assert applied == pytest.approx(np.linspace(-15, 15, 31), abs=case.torque_step_nm)
    assert applied[15] == 0


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e39])
def test_s5_one_bad_axis_disables_all_before_any_torque_leaves(running, bad):
    running.peak_torque = 0.0
    with pytest.raises(LinkError, match="right"):
        running.run(0, torque=[10.0, bad])
    running.sleep(0.02)
    assert running.peak_torque < 6
    assert torque_stays_off(running, SETTLE_S, torque=5.0)


def test_stop_recipe_stops_and_confirms_without_the_driver(running):
    running.host.wire = Wire("virtual", "bench", "", 1, 1)
    _, plans = from_recipe(json.loads(json.dumps(running.host.stop_recipe())))
    running.host_link.cut = True
    with pytest.raises(LinkError, match="left and right"):
        stop_drives(running.host_link, plans, running, patience_s=NAMEPLATE.timeout_s / 4)
    running.host_link.cut = False
    started = running.time
    stop_drives(running.host_link, plans, running, patience_s=1.0)
    assert not running.device.applied[Command.TORQUE].any()
    assert running.time - started < 0.25


def test_listening_changes_nothing_and_sees_the_shaft(bench):
    assert bench.preflight() == []  # some drives send nothing until they have been set up once
    bench.plant.feedback[Feedback.SPEED] = 50.0
    for _ in range(30):
        bench.host.poll(bench.time)
        bench.sleep(0.01)
        bench.host.read(bench.time)
    assert bench.host.feedback[Feedback.SPEED] == pytest.approx(
        bench.plant.feedback[Feedback.SPEED], rel=0.05
    )
    assert not bench.device.applied[[Command.TORQUE, Command.ENABLE]].any()


def test_random_frames_crash_neither_side(running):
    rng = random.Random(3)
    for source, sink in ((running.device_link, running.host_link), (running.host_link, running.device_link)):
        ids = sorted({frame_id for frame_id, _ in source.sent})
        longest = max(len(data) for _, data in source.sent)
        for _ in range(20):
            sink.inbox += [(rng.choice(ids), rng.randbytes(rng.randint(0, longest))) for _ in range(100)]
            try:
                running.run(0, enable=0)
            except LinkError as error:
                assert "keep being" in str(error)
    assert running.host.feedback[Feedback.AGE].max() >= 0


def test_the_single_drive_rig_follows_its_trace_as_on_the_simulator(protocol):
    rig = load_rig("single-drive")
    link = link_for(rig, protocol)
    reference = Reference.linear("hill", [0, 1, 4, 5, 8], [0, 0, 24, 24, 6])
    flux_command = registry.capabilities(link, rig.kind.drives, rig.folder).flux_command
    plant = SimulatedPlant(rig, flux_command=flux_command)
    bench = Bench(link, rig.kind.drives, rig.folder, nameplates(rig)[0], rig.config.rate_hz, plant)
    assert [finding for finding in bench.host.preflight(demands_of(rig)) if not finding.passed] == []

    def follow(feedback, command_drives):
        """The rig's speed loop; the service's own runs over a wire are in tests/hil/commissioning."""
        integral, errors = 0.0, []
        for time_s in np.arange(0, reference.duration_s, rig.period_s):
            errors.append(
                np.interp(time_s, reference.time_s, reference.values[:, 0]) - feedback[Feedback.SPEED, 0]
            )
            command_drives(rig.gains.kp_nm_s_rad * errors[-1] + integral)
            integral += rig.gains.ki_nm_rad * errors[-1] * rig.period_s
        return np.abs(errors).mean()

    direct = SimulatedPlant(rig, flux_command=flux_command)
    expected = follow(
        direct.feedback, lambda torque: direct.step(np.array([[torque], [1], [1]]), rig.period_s)
    )
    assert follow(bench.host.feedback, lambda torque: bench.run(0, torque, 1.0)) == pytest.approx(
        expected, rel=0.05
    )
