from dataclasses import replace

import pytest

from firmware_bridge.drives import Command, Feedback
from firmware_bridge.vendors.cascadia.device import COMMAND_LOST
from firmware_bridge.vendors.cascadia.host import Parameter
from tests.support.bench import NAMEPLATE, Bench

ENABLE_10_NM = (0x0C0, bytes.fromhex("64 00 00 00 01 01 00 00"))
DISABLE = (0x0C0, bytes.fromhex("00 00 00 00 01 00 00 00"))


def inverter(protocol="cascadia-pm", nameplate=NAMEPLATE, **drive):
    return Bench({"protocol": protocol, "drives": {"motor": drive}}, ("motor",), nameplate=nameplate)


def torque_after(bench, *frames):
    for frame in frames:
        bench.host_link.send([frame])
        bench.sleep(0.002)
    return bench.device.applied[Command.TORQUE, 0]


def test_the_emulator_is_locked_out_until_it_sees_a_disable():
    bench = inverter()
    assert torque_after(bench, ENABLE_10_NM) == 0
    assert (0x0AA, bytes.fromhex("04 0C 09 00 00 00 80 00")) in bench.device_link.sent
    assert torque_after(bench, DISABLE, ENABLE_10_NM) == 10


def test_the_emulator_drops_out_without_a_fault_when_the_direction_flips():
    bench = inverter()
    reverse = (0x0C0, bytes.fromhex("64 00 00 00 00 01 00 00"))
    assert torque_after(bench, DISABLE, ENABLE_10_NM, reverse, reverse) == 0
    assert bench.device.units[0].fault == 0
    assert torque_after(bench, DISABLE, reverse) == -10


def test_only_gen5_faults_on_a_frozen_counter():
    frames = [DISABLE, *[ENABLE_10_NM] * 5]
    assert torque_after(inverter(), *frames) == 10
    gen5 = inverter("cascadia-gen5")
    assert torque_after(gen5, *frames) == 0
    assert gen5.device.units[0].fault == COMMAND_LOST


def test_enable_waits_for_a_received_state_without_lockout():
    bench = inverter()
    bench.host_link.cut = True
    bench.run(0.15)
    assert not any(data[5] & 1 for _, data in bench.host_link.sent)
    bench.host_link.cut = False
    bench.run(0.4, torque=3.0)
    assert bench.device.applied[Command.TORQUE] == 3


def test_a_host_that_starts_late_clears_command_lost_and_nothing_else():
    clear = (0x0C1, bytes.fromhex("14 00 01 00 00 00 00 00"))
    bench = inverter()
    bench.sleep(0.5)
    assert (0x0AB, bytes.fromhex("00 00 00 00 00 08 00 00")) in bench.device_link.sent
    assert bench.arm().host_link.sent.count(clear) == 1
    faulted = inverter()
    faulted.sleep(0.5)
    faulted.device.trip(0)
    assert "overcurrent, command lost (code 0x802)" in faulted.preflight()[0].detail
    faulted.run(0.5)
    assert clear not in faulted.host_link.sent


@pytest.mark.parametrize("sign", [1, -1])
def test_negative_torque_brakes_but_is_never_sent_against_the_direction(sign):
    bench = inverter(sign=sign).arm()
    bench.run(0.2, torque=5.0)
    bench.run(0.05, torque=-5.0)
    assert bench.device.applied[Command.TORQUE] == -5
    bench.plant.feedback[Feedback.SPEED] = -3.0
    bench.run(0.03, torque=0.0)
    bench.host_link.sent.clear()
    bench.run(0.05, torque=-5.0)
    assert {(data[:2], data[4]) for _, data in bench.host_link.sent} == {(bytes(2), int(sign > 0))}


@pytest.mark.parametrize(
    ("parameter", "value", "text"),
    [
        (Parameter.COMMAND_MODE, 1, "pedal (VSM) mode. Set parameter 143 to 0"),
        (Parameter.RUN_MODE, 1, "speed mode. Set parameter 142 to 0"),
        (Parameter.TIMEOUT_ON, 0, "Set parameter 146 to 1"),
        (Parameter.TIMEOUT, 10, "30 ms, and must be longer"),
        (Parameter.TORQUE_LIMIT, 149, "the drive is rated 14.9"),
    ],
)
def test_preflight_reads_the_parameters_back(parameter, value, text):
    bench = inverter()
    bench.device.inverters[0].parameters[parameter] = value
    (failure,) = bench.preflight()
    assert text in failure.detail


def test_an_unknown_parameter_refuses_the_inverter():
    bench = inverter()
    del bench.device.inverters[0].parameters[Parameter.TIMEOUT]
    assert "does not know parameter 172" in bench.preflight()[0].detail


def test_s5_a_limit_beyond_the_torque_field_is_refused():
    bench = inverter(nameplate=replace(NAMEPLATE, torque_max_nm=5000.0))
    assert "motor: wire field" in [finding.check for finding in bench.preflight(torque_max_nm=(3277.0,))]


def test_a_real_inverter_needs_nothing_declared_but_is_no_emulator():
    bench = inverter()
    bench.device.beacon = lambda *_: None
    assert bench.preflight(emulator_only=False) == []
    assert [finding.check for finding in bench.preflight()] == ["motor: emulator"]


def test_listening_sends_nothing():
    bench = inverter()
    bench.host.poll(bench.time)
    assert bench.host_link.sent == []
