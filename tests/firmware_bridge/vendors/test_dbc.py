"""A user's own DBC and signal map."""

import math
import random

import pytest

from firmware_bridge import registry
from firmware_bridge.drives import Command, Feedback, SetupError
from firmware_bridge.links.link import EXTENDED
from firmware_bridge.vendors.dbc.signal_map import BUNDLED
from tests.support.bench import Bench
from tests.support.protocols.dbc import frame

DBC = (BUNDLED / "example.dbc").read_text()
MAP = (BUNDLED / "example.toml").read_text()
ONE = ("motor",)
SPEED = 'speed = "Motion.Speed"'


def edited(text, change):
    assert change[0] in text
    return text.replace(*change)


@pytest.fixture
def link(tmp_path):
    def write(map_change=("", ""), dbc_change=("", ""), encoding="utf-8", **drive):
        (tmp_path / "my.dbc").write_text(edited(DBC, dbc_change), encoding)
        (tmp_path / "my.toml").write_text(edited(MAP, map_change))
        return {"protocol": "dbc", "dbc": "my.dbc", "map": "my.toml", "drives": {"motor": drive}}

    return write


def as_real(bench):
    bench.device.beacon = lambda *_: None
    return bench


def reading(bench, *frames):
    bench.host_link.inbox = list(frames)
    bench.host.read(bench.time)
    return bench.host.feedback[:, 0]


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (("version = 1", "version = 2"), "version: "),
        ((SPEED, ""), "feedback.speed: missing"),
        ((SPEED, 'sped = "Motion.Speed"'), "feedback.sped: unknown key"),
        ((SPEED, 'speed = "Speed"'), "Did you mean Motion.Speed?"),
        ((SPEED, 'speed = "Motoin.Speed"'), "no message Motoin. Did you mean Motion?"),
        ((SPEED, 'speed = "Motion.speed"'), "Motion has no signal speed. Did you mean Speed?"),
        ((SPEED, 'speed = "Motion.Torque"'), "feedback.speed: Motion.Torque has the unit 'Nm'"),
        ((SPEED, 'speed = { signal = "Motion.Speed", gain = 0 }'), "gain other than 0"),
        ((SPEED, 'speed = { signal = "Command.Torque", gain = 1 }'), "Command is both sent and read"),
        (('"Command.Torque"', '{ signal = "Command.Flux", gain = 1 }'), "must hold both signs"),
        (('"Command.Torque"', '{ signal = "Command.Torque", offset = 0.01 }'), "nearest to 0 at 0.01"),
        (('Request = "Off"', 'Request = "Run"'), "send.disabled: give the signal that disables"),
        (('disabled = { Command.Request = "Off" }', "disabled = {}"), "send.disabled"),
        (('Request = "Clear"', 'Request = "Run"'), "would enable the drive"),
        (('Request = "Off"', 'Request = "Of"'), "no value named 'Of'. Did you mean Off?"),
        (('Request = "Off"', 'Request = "STOP"'), "It has Off, Run, Clear."),
        (('Request = "Off"', "Request = 4"), "cannot hold 4"),
        (
            ('Request = "Off"', 'Request = "Off", Command.Torque = 5'),
            "overlaps a signal that hil already fills",
        ),
        (('Command.Request = "Off"', "Request = 0"), "write Request as Message.Signal"),
        (('disabled = "Off"', "disabled = [0, 2]"), "an enabled state lies among these"),
        (("Status = { period_s = 0.05 }", ""), "messages.Status.period_s: missing"),
        (("Status = {", "Stat = {"), "messages.Stat: the DBC has no message"),
        (("crc8-sae-j1850", "crc32"), "choose from xor8"),
        (('signal = "Crc"', 'signal = "Counter"'), "one whole byte"),
        (('counter = "Counter"', 'counter = "Torque"'), "at most 8 bits"),
    ],
)
def test_a_wrong_map_is_refused_with_its_place(link, tmp_path, change, text):
    with pytest.raises(SetupError, match=r"my\.toml: ") as refusal:
        registry.validate_link(link(change), ONE, tmp_path)
    assert text in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (("Motion: 8", "Motion: 64"), "CAN FD"),
        (("Status: 4", "Status: 3"), "Status.Winding does not fit in 3 bytes"),
        (("(0.01,0) [0|0]", "(0,0) [0|1]"), "scale of 0"),
        (("SG_ Id : 7", 'SG_ Page M : 7|1@0+ (1,0) [0|0] "" Host\n SG_ Id m1 : 7'), "is multiplexed"),
    ],
)
def test_a_dbc_that_cannot_work_is_refused(link, tmp_path, change, text):
    with pytest.raises(SetupError, match=text):
        registry.validate_link(link(dbc_change=change), ONE, tmp_path)


def test_damaged_files_are_refused_or_read_but_never_crash(link, tmp_path):
    rng, refused = random.Random(4), 0
    for _ in range(120):
        table = link()
        path = tmp_path / rng.choice(["my.dbc", "my.toml"])
        text = path.read_text()
        at = rng.randrange(len(text))
        path.write_text(text[:at] + rng.choice(["", "0", "99", "-", ".", '"', "\n", "|"]) + text[at + 1 :])
        try:
            registry.validate_link(table, ONE, tmp_path)
        except SetupError:
            refused += 1
    assert refused > 40


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig"])
def test_dbc_as_windows_tools_save_it(link, tmp_path, encoding):
    bench = Bench(link(dbc_change=('"degC"', '"°C"'), encoding=encoding), ONE, tmp_path)
    status = frame("Status", State="Off", Ready=1, Faults=0, Winding=55)
    assert reading(bench, status)[Feedback.TEMPERATURE] == 55


@pytest.mark.parametrize(
    ("quantity", "expected"),
    [('unit = "rev/s"', 30 * math.tau), ("gain = -2", -60), ("gain = 1, offset = 5", 35)],
)
def test_a_unit_or_gain_overrides_the_dbc(link, tmp_path, quantity, expected):
    bench = Bench(link((SPEED, f'speed = {{ signal = "Motion.Speed", {quantity} }}')), ONE, tmp_path)
    motion = frame("Motion", Speed=30, Torque=0, Counter=1)
    assert reading(bench, motion)[Feedback.SPEED] == pytest.approx(expected)


def test_quoted_names_mean_the_same(link, tmp_path):
    bench = Bench(link(("Command.Request =", '"Command.Request" =')), ONE, tmp_path)
    bench.arm().run(0.1, torque=3.0)
    assert bench.device.applied[Command.TORQUE] == pytest.approx(3.0)


def test_a_signal_that_the_map_leaves_out_is_physically_zero(link, tmp_path):
    second_torque = (
        'Flux : 23|16@0+ (0.0001,0) [0|0] "Wb" Drive',
        'Flux : 23|16@0+ (1,-3000) [0|0] "Nm" Drive',
    )
    bench = Bench(link(('flux = "Command.Flux"', ""), second_torque), ONE, tmp_path)
    bench.run(0, enable=0)
    assert int.from_bytes(bench.host_link.sent[0][1][2:4]) == 3000
    assert not bench.host.capabilities.flux_command


def test_c11_identifier_width_comes_from_the_dbc(link, tmp_path):
    bench = Bench(link(dbc_change=("BO_ 513 ", f"BO_ {2**31 + 513} ")), ONE, tmp_path)
    frame_id, data = frame("Motion", Speed=60, Torque=0, Counter=1)
    assert reading(bench, (frame_id, data))[Feedback.SPEED] == 0
    assert reading(bench, (frame_id | EXTENDED, data))[Feedback.SPEED] == pytest.approx(math.tau)


def test_s8_repeated_and_corrupted_frames_are_not_fresh(link, tmp_path):
    bench = Bench(link(), ONE, tmp_path).arm()
    frame_id, good = frame("Motion", Speed=60, Torque=0, Counter=9)
    reading(bench, frame("Motion", Speed=0, Torque=0, Counter=8), (frame_id, good))
    bench.time += 0.02
    word = int.from_bytes(frame("Motion", Speed=900, Torque=0, Counter=10)[1])
    flipped = [(frame_id, (word ^ 1 << bit).to_bytes(8)) for bit in range(64)]
    feedback = reading(bench, (frame_id, good), *flipped, (frame_id, good[:7]))
    assert feedback[Feedback.SPEED] == pytest.approx(math.tau)
    assert feedback[Feedback.AGE] == pytest.approx(0.02)
    assert bench.host.counts == {"repeated frames": 1, "bad checksums": 64, "short frames": 1}


def test_a_slow_message_ages_only_beyond_three_periods(link, tmp_path):
    bench = Bench(link(), ONE, tmp_path).arm()
    send = bench.device_link.send
    bench.device_link.send = lambda frames: send([f for f in frames if f[0] != 515])
    bench.run(0.09)
    assert bench.host.feedback[Feedback.AGE] == 0
    bench.run(0.11)
    assert bench.host.feedback[Feedback.AGE] > 0.04


def test_s1_a_real_drive_needs_its_timeout_and_rating_declared(link, tmp_path):
    failed = as_real(Bench(link(), ONE, tmp_path)).preflight(emulator_only=False)
    assert [finding.check for finding in failed] == ["motor: declared", "motor: time-out"]
    assert "Set timeout_s and torque_max_nm under [link.drives.motor]" in failed[0].detail
    declared = link(timeout_s=0.2, torque_max_nm=20.0)
    assert as_real(Bench(declared, ONE, tmp_path)).preflight(emulator_only=False) == []
    assert [f.check for f in as_real(Bench(declared, ONE, tmp_path)).preflight()] == ["motor: emulator"]


def test_an_emulator_that_left_or_plays_another_drive_does_not_vouch_for_a_real_one():
    bench = Bench({"protocol": "dbc"})
    assert bench.preflight() == []
    beacon = bench.device.beacon
    bench.device.beacon = lambda address, now: address & 0xFFFF == 0x200 and beacon(address, now)
    failed = {finding.check for finding in bench.preflight()}
    assert "right: emulator" in failed and "left: emulator" not in failed
    assert not bench.host.emulated


def test_preflight_measures_the_feedback_rate_and_names_a_missing_message(link, tmp_path):
    (slow,) = Bench(link(), ONE, tmp_path).preflight(rate_hz=500.0)
    assert "for a loop at 500 Hz" in slow.detail
    bench = Bench(link(), ONE, tmp_path)
    send = bench.device_link.send
    bench.device_link.send = lambda frames: send([f for f in frames if f[0] != 514])
    assert "no valid Electrical (0x202, 8 bytes) arrives" in " ".join(f.detail for f in bench.preflight())


def test_other_devices_count_towards_the_bus_load(link, tmp_path):
    bench = Bench(link(), ONE, tmp_path)
    update = bench.device.update
    bench.device.update = lambda now: (update(now), [bench.device.send(0x700, bytes(8)) for _ in range(7)])
    assert [finding.check for finding in bench.preflight()] == ["wire load"]


def test_a_timeout_is_a_fault_only_if_it_cut_a_run_short(link, tmp_path):
    bench = Bench(link(), ONE, tmp_path)
    bench.sleep(0.5)
    assert bench.device.units[0].fault == 1
    bench.arm().run(0.1, torque=2.0)
    bench.sleep(0.3)
    bench.run(0.1, torque=2.0)
    bench.run(0.2, enable=0)
    assert "command time-out" in bench.preflight()[0].detail
    bench.run(0.3, torque=2.0)
    assert not bench.device.applied.any()


@pytest.mark.parametrize(
    ("state", "faults", "confirms"), [(0, 0, True), (2, 0, False), (2, 2, True), (1, 2, False)]
)
def test_a_state_between_enabled_and_disabled_confirms_no_stop(state, faults, confirms):
    bench = Bench({"protocol": "dbc"}, ONE)
    reading(bench, frame("Status", State=state, Ready=1, Faults=faults, Winding=20))
    assert bench.host.all_disabled() == confirms


def test_a_state_from_before_the_enable_frames_confirms_no_stop():
    bench = Bench({"protocol": "dbc"}, ONE).arm()
    bench.run(0.2, enable=0)
    assert bench.host.all_disabled()
    bench.device_link.cut = True
    bench.run(0.02)
    assert bench.device.applied[Command.ENABLE].all()
    assert not bench.host.all_disabled()
