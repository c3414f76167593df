import random
from dataclasses import replace
from itertools import pairwise

import pytest

from firmware_bridge import registry
from firmware_bridge.drives import Command, Feedback, SetupError
from firmware_bridge.vendors.vesc import packets
from firmware_bridge.vendors.vesc.framing import VescFraming
from tests.support.bench import NAMEPLATE, Bench
from tests.support.protocols.vesc import CASE, FULL_REPLY, MOTOR, frame

SELECTIVE_REPLY = bytes.fromhex("02 14 32 00 00 81 A3 01 63 01 A4 FF FF FB 32 00 00 52 08 01 E2 00 11 FD 03")
REQUESTS = {
    "02 05 06 00 00 27 10 40 C5 03": (packets.SET_CURRENT, packets.milliamperes(10)),
    "02 05 06 FF FF F6 3C 07 FD 03": (packets.SET_CURRENT, packets.milliamperes(-2.5)),
    "02 01 04 40 84 03": (packets.GET_VALUES, b""),
    "02 01 00 00 00 03": (packets.FW_VERSION, b""),
    "02 01 1E F3 FF 03": (packets.ALIVE, b""),
    "02 05 32 00 00 81 A3 E5 4D 03": (packets.GET_VALUES_SELECTIVE, (0x81A3).to_bytes(4)),
}


def vesc(nameplate=NAMEPLATE, **drive):
    return Bench({"protocol": "vesc", "drives": {"motor": drive}}, ("motor",), nameplate=nameplate)


def real(firmware=(6, 5), **drive):
    bench = vesc(**drive)
    bench.device.hardware, bench.device.firmware = b"60_MK5", firmware
    return bench


def test_requests_match_pyvesc():
    for wire, request in REQUESTS.items():
        assert VescFraming().encode(*request) == bytes.fromhex(wire)


def test_selective_replies():
    expected = {"fet_c": 35.5, "motor_c": 42.0, "q_a": -12.3, "erpm": 21000, "input_v": 48.2, "fault": 0}
    assert packets.unpack_values(*frame(SELECTIVE_REPLY)) == expected
    logged_from_hardware = bytes.fromhex("00 00 87 C3 01 40 FC 19 00 00 00 00 00 00 02 21" + " 00" * 9)
    values = packets.unpack_values(packets.GET_VALUES_SELECTIVE, logged_from_hardware)
    assert (values["fet_c"], values["motor_c"], values["input_v"], values["fault"]) == (32.0, -99.9, 54.5, 0)


def test_full_replies_of_any_firmware_since_3_33():
    _, data = frame(FULL_REPLY)
    for size in range(1, 90):
        values = packets.unpack_values(packets.GET_VALUES, data.ljust(90, b"\0")[: size - 1])
        assert values is None if size < 54 else values["erpm"] == 21000


def test_u4_a_stream_split_anywhere_gives_the_same_frames():
    long = VescFraming().encode(packets.GET_MCCONF, bytes(range(256)) + bytes(100))
    stream = FULL_REPLY + long + SELECTIVE_REPLY
    whole = VescFraming().decode(stream)
    assert len(whole) == 3
    for at in range(len(stream)):
        framing = VescFraming()
        assert framing.decode(stream[:at]) + framing.decode(stream[at:]) == whole


def test_u4_damage_loses_one_frame_and_never_makes_one():
    good, after = frame(SELECTIVE_REPLY), frame(FULL_REPLY)
    for at, byte in enumerate(SELECTIVE_REPLY):
        changes = [b"", bytes([byte, 0x02]), *(bytes([byte ^ 1 << bit]) for bit in range(8))]
        for change in changes:
            damaged = SELECTIVE_REPLY[:at] + change + SELECTIVE_REPLY[at + 1 :]
            frames = VescFraming().decode(damaged + FULL_REPLY * 3)
            assert frames[-3:] == [after] * 3
            assert frames[:-3] == [good] * (SELECTIVE_REPLY in damaged)


def test_random_bytes_make_no_frame_and_take_bounded_memory():
    rng, framing = random.Random(5), VescFraming()
    noise = rng.randbytes(100_000) + bytes(rng.choices([1, 2, 3, 4, 14, 50], k=30_000))
    for start, end in pairwise([0, *sorted(rng.sample(range(len(noise)), 3000)), len(noise)]):
        assert framing.decode(noise[start:end]) == []
        assert len(framing._unfinished) <= packets.PAYLOAD_MAX + 6
    assert framing.decode(FULL_REPLY * 8)[-1] == frame(FULL_REPLY)


def test_the_emulator_resumes_by_itself_after_a_timeout_and_a_fault():
    bench = vesc(torque_constant_nm_per_a=1.0)

    def torque_after_command():
        bench.host_link.send([(packets.SET_CURRENT, packets.milliamperes(3))])
        bench.sleep(0.002)
        return bench.device.applied[Command.TORQUE, 0]

    assert torque_after_command() == 3
    bench.sleep(0.3)
    assert not bench.device.applied.any()
    assert torque_after_command() == 3
    bench.device.trip(0)
    assert torque_after_command() == 0
    bench.sleep(0.5)
    assert torque_after_command() == 3


def test_the_host_latches_a_fault_that_the_vesc_forgets():
    bench = vesc().arm()
    bench.device.trip(0)
    bench.run(1.0, torque=3.0)
    assert not bench.device.applied.any()
    assert "overcurrent (code 4)" in bench.preflight()[0].detail


def test_the_kill_switch_is_a_fault():
    bench = vesc().arm()
    values = bench.device._values
    bench.device._values = lambda *args: values(*args) | {"status": packets.KILL_SWITCH}
    bench.run(0.05, torque=3.0)
    assert bench.host.describe_fault(int(bench.host.feedback[Feedback.FAULT, 0])).startswith("kill switch")
    assert not bench.device.applied.any()


def test_disabled_is_shown_only_once_the_current_has_gone():
    bench = vesc().arm()
    bench.run(0.05, torque=3.0)
    bench.device_link.cut = True
    bench.run(0.03, enable=0)
    assert bench.host.feedback[Feedback.ENABLED] == 1
    bench.device_link.cut = False
    bench.run(0.02, enable=0)
    assert bench.host.feedback[Feedback.ENABLED] == 0


def test_c3_one_silent_vesc_is_not_hidden_by_the_other():
    bench = Bench(CASE.link).arm()
    del bench.device._drive_at[5]
    bench.run(0.1)
    assert bench.host.feedback[Feedback.AGE] == pytest.approx([0, 0.1])


def test_a_real_vesc_needs_its_motor_declared_even_to_listen():
    bench = real()
    (failure,) = bench.preflight(emulator_only=False)
    assert "Set pole_pairs and torque_constant_nm_per_a" in failure.detail
    with pytest.raises(SetupError, match="pole_pairs"):
        bench.host.poll(bench.time)
    assert real(**MOTOR).preflight(emulator_only=False) == []
    assert [finding.check for finding in real(**MOTOR).preflight()] == ["motor: emulator"]


def test_limits_are_read_back():
    failed = vesc(replace(NAMEPLATE, torque_max_nm=12.0, speed_max_rad_s=250.0), **MOTOR).preflight()
    assert [finding.check for finding in failed] == ["motor: torque rating", "motor: speed rating"]


def test_older_firmware_needs_declarations_or_is_refused():
    assert "3.48 or later" in real((3, 40), **MOTOR).preflight(emulator_only=False)[0].detail
    assert "Set timeout_s and torque_max_nm" in real((4, 2), **MOTOR).preflight(emulator_only=False)[0].detail
    assert real((4, 2), **MOTOR, timeout_s=0.2, torque_max_nm=20.0).preflight(emulator_only=False) == []


def test_an_unknown_configuration_layout_is_not_believed():
    bench = vesc()
    describe = bench.device._describe
    bench.device._describe = lambda drive, packet: b"\xff" * (packet == 17) + describe(drive, packet)
    assert "layout that hil does not know" in bench.preflight()[0].detail


def test_listening_only_polls():
    bench = vesc()
    for _ in range(2):
        bench.host.poll(bench.time)
        bench.sleep(0.01)
        bench.host.read(bench.time)
    assert [frame_id for frame_id, _ in bench.host_link.sent] == [
        packets.FW_VERSION,
        packets.GET_VALUES_SELECTIVE,
    ]
    assert bench.host.feedback[Feedback.DC_VOLTAGE] == 48


def test_can_is_refused(tmp_path):
    with pytest.raises(SetupError, match="does not run over CAN"):
        registry.open_drives("can0", {"protocol": "vesc"}, ("motor",), tmp_path)
