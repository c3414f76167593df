import json
import math
import struct

import cantools
import pytest

from firmware_bridge import registry
from firmware_bridge.drives import Command, Feedback, SetupError
from firmware_bridge.links.link import REMOTE
from firmware_bridge.vendors.odrive import endpoints
from tests.support.bench import Bench

ONE = ("motor",)
VENDOR_FILES = {"odrive-0.5.6": "odrive-cansimple-0.5.6.dbc", "odrive-0.6": "odrive-cansimple-0.6.10.dbc"}
# The generic driver on the vendor's own file, with none of our names.
VENDOR_MAP = """
version = 1
command.torque = "Axis0_Set_Input_Torque.Input_Torque"
feedback.speed = "Axis0_Get_Encoder_Estimates.Vel_Estimate"
feedback.dc_voltage = "Axis0_Get_Bus_Voltage_Current.Bus_Voltage"
[status]
state = "Axis0_Heartbeat.Axis_State"
enabled = "CLOSED_LOOP_CONTROL"
disabled = "IDLE"
faults = "Axis0_Heartbeat.Axis_Error"
[send]
disabled.Axis0_Set_Axis_State.Axis_Requested_State = "IDLE"
enabling.Axis0_Set_Controller_Mode = { Control_Mode = "TORQUE_CONTROL", Input_Mode = "PASSTHROUGH" }
enabling.Axis0_Set_Axis_State.Axis_Requested_State = "CLOSED_LOOP_CONTROL"
clear.Axis0_Clear_Errors = {}
[messages]
Axis0_Heartbeat.period_s = 0.1
Axis0_Get_Bus_Voltage_Current = { poll = true, period_s = 0.05 }
"""


@pytest.fixture(params=VENDOR_FILES)
def protocol(request):
    return request.param


def axis(protocol, folder=None, **drive):
    return Bench({"protocol": protocol, "drives": {"motor": drive}}, ONE, folder)


def with_device_of(bench, other):
    bench.device, bench.plant = other.device, other.plant
    bench.device.link = bench.device_link
    return bench


def newest(database, frames):
    decoded = {}
    for frame_id, data in frames:
        if frame_id < 0x800:
            message = database.get_message_by_frame_id(frame_id)
            decoded[message.name.removeprefix("Axis0_")] = message.decode(data)
    return decoded


def test_the_vendor_dbc_reads_both_sides_as_we_mean_them(protocol, shared):
    database = cantools.database.load_file(shared / "drives" / VENDOR_FILES[protocol])
    bench = axis(protocol, **({"torque_constant_nm_per_a": 0.5} if protocol == "odrive-0.5.6" else {})).arm()
    bench.run(0.3, torque=-1.5)
    sent, heard = newest(database, bench.host_link.sent), newest(database, bench.device_link.sent)
    assert sent["Set_Input_Torque"] == {"Input_Torque": -1.5}
    assert sent["Set_Controller_Mode"] == {"Control_Mode": "TORQUE_CONTROL", "Input_Mode": "PASSTHROUGH"}
    assert sent["Set_Axis_State"] == {"Axis_Requested_State": "CLOSED_LOOP_CONTROL"}
    assert heard["Heartbeat"]["Axis_State"] == "CLOSED_LOOP_CONTROL"
    feedback = bench.host.feedback[:, 0]
    assert heard["Get_Encoder_Estimates"]["Vel_Estimate"] * math.tau == pytest.approx(
        feedback[Feedback.SPEED]
    )
    assert heard["Get_Iq"]["Iq_Measured"] == feedback[Feedback.CURRENT_Q] == -3
    assert heard["Get_Bus_Voltage_Current"]["Bus_Voltage"] == 48
    if protocol == "odrive-0.6":
        assert heard["Get_Torques"]["Torque_Estimate"] == -1.5
        assert heard["Get_Temperature"]["FET_Temperature"] == 30
        assert heard["Get_Version"]["Fw_Version_Minor"] == 6
    bench.sleep(0.4)
    assert "WATCHDOG" in str(newest(database, bench.device_link.sent)["Heartbeat"]["Axis_Error"])


def test_the_generic_driver_runs_an_odrive_from_the_vendor_dbc(protocol, shared, tmp_path):
    (tmp_path / "map.toml").write_text(VENDOR_MAP)
    link = {"protocol": "dbc", "dbc": str(shared / "drives" / VENDOR_FILES[protocol]), "map": "map.toml"}
    bench = with_device_of(Bench(link, ONE, tmp_path), axis(protocol))
    bench.run(0.1, enable=0)
    bench.run(0.5, torque=-2.5)
    assert bench.device.applied[Command.TORQUE] == -2.5
    assert bench.host.feedback[Feedback.SPEED] == pytest.approx(
        bench.plant.feedback[Feedback.SPEED], rel=0.05
    )
    assert bench.host.feedback[Feedback.DC_VOLTAGE] == 48


def test_the_wrong_firmware_family_is_refused(protocol):
    (other,) = set(VENDOR_FILES) - {protocol}
    failure = with_device_of(axis(protocol), axis(other)).preflight()[0]
    assert f'Set link.protocol = "{other}"' in failure.detail


def test_s3_an_old_torque_input_is_overwritten_before_closed_loop(protocol):
    bench = axis(protocol)
    bench.host_link.send([(0x0E, struct.pack("<f4x", 9.0))])
    assert bench.arm().peak_torque == 0


def test_closed_loop_is_not_requested_every_tick(protocol):
    assert axis(protocol).arm().host_link.sent.count((0x07, struct.pack("<I4x", 8))) == 1


def test_an_axis_that_goes_idle_without_an_error_is_not_started_again(protocol):
    bench = axis(protocol).arm()
    bench.device.units[0].enabled = False
    bench.run(0.6, torque=2.0)
    assert not bench.host.feedback[Feedback.ENABLED].any()
    assert not bench.device.applied.any()


def test_listening_does_not_feed_the_watchdog_of_a_dead_host():
    bench = axis("odrive-0.5.6").arm()
    bench.run(0.1, torque=2.0)
    bench.host_link.sent.clear()
    for _ in range(50):
        bench.host.poll(bench.time)
        bench.sleep(0.01)
        bench.host.read(bench.time)
    assert not bench.device.applied.any()
    assert bench.host_link.sent
    assert all(frame_id & REMOTE for frame_id, _ in bench.host_link.sent)


def test_estimates_are_polled_only_where_the_broadcast_is_too_slow(protocol):
    def polls(rate_hz):
        bench = axis(protocol)
        bench.rate_hz = rate_hz
        bench.arm().host_link.sent.clear()
        bench.run(0.1)
        return bench.host_link.sent.count((0x09 | REMOTE, bytes(8)))

    assert (polls(50.0), polls(500.0)) == (0, 50)


def test_a_missing_thermistor_is_not_hidden_behind_the_other_temperature():
    temperatures = (0x15, struct.pack("<ff", 40.0, math.nan))
    readings = []
    for bench in (axis("odrive-0.6"), axis("odrive-0.6", motor_thermistor=True)):
        bench.host_link.inbox = [temperatures]
        bench.host.read(bench.time)
        readings.append(bench.host.feedback[Feedback.TEMPERATURE, 0])
    assert readings == pytest.approx([40.0, math.nan], nan_ok=True)


def test_a_real_legacy_axis_needs_its_torque_constant_even_to_listen():
    bench = axis("odrive-0.5.6", timeout_s=0.2, torque_max_nm=20.0)
    bench.device.beacon = lambda *_: None
    (failure,) = bench.preflight(emulator_only=False)
    assert "Set torque_constant_nm_per_a" in failure.detail
    bench.host.poll(bench.time)
    with pytest.raises(SetupError, match="torque_constant_nm_per_a"):
        bench.host.poll(bench.time + 2)


def write_endpoints(folder, firmware="0.6.11", names=tuple(endpoints.FORMATS)):
    numbered = {name: {"id": 300 + at, "type": "float", "access": "rw"} for at, name in enumerate(names)}
    file = {"fw_version": firmware, "hw_version": "5.2.0", "crc": 1, "endpoints": numbered}
    (folder / "flat.json").write_text(json.dumps(file))
    return "flat.json"


@pytest.mark.parametrize(
    ("setting", "value", "text"),
    [
        (endpoints.VELOCITY_MAX, 2.0, None),
        (endpoints.WATCHDOG_ON, False, "time-out is off"),
        (endpoints.WATCHDOG_S, 0.04, "must be longer"),
        (endpoints.TORQUE_MIN, -3.0, "the drive is rated 3"),
        (endpoints.CURRENT_MAX, 30.0, "the drive is rated 10"),
        (endpoints.VELOCITY_LIMITS_TORQUE, True, "the drive is rated 12.5664"),
    ],
)
def test_an_endpoints_file_reads_a_real_drive_back(tmp_path, setting, value, text):
    bench = axis("odrive-0.6", tmp_path, endpoints=write_endpoints(tmp_path))
    bench.device.beacon = lambda *_: None
    bench.device.settings[0][setting] = value
    failed = bench.preflight(emulator_only=False)
    assert [text in finding.detail for finding in failed] == ([True] if text else [])


def test_an_endpoints_file_of_another_build_is_never_used(tmp_path):
    device = axis("odrive-0.6", tmp_path, endpoints=write_endpoints(tmp_path, "0.6.9"))
    bench = with_device_of(axis("odrive-0.6", tmp_path, endpoints=write_endpoints(tmp_path)), device)
    assert "firmware 0.6.9, but its endpoints file is for" in bench.preflight()[0].detail
    assert not any(frame_id == endpoints.READ_SETTING for frame_id, _ in bench.host_link.sent)


def test_a_wrong_endpoints_file_is_refused(tmp_path):
    link = {"protocol": "odrive-0.6", "drives": {"motor": {"endpoints": write_endpoints(tmp_path, names=())}}}
    with pytest.raises(SetupError, match=r"lacks axis0\.config\.enable_watchdog"):
        registry.validate_link(link, ONE, tmp_path)
    (tmp_path / "flat.json").write_text("[" * 100_000)
    with pytest.raises(SetupError, match="is not a flat_endpoints"):
        registry.validate_link(link, ONE, tmp_path)
