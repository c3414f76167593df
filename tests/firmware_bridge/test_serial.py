"""Serial framing, and real pseudo-terminals."""

import os
import random
import tty
from contextlib import closing, suppress
from pathlib import Path

import can
import pytest
import serial

from firmware_bridge.drives import Command, Feedback, LinkError
from firmware_bridge.errors import Congested
from firmware_bridge.links import serial_port
from firmware_bridge.links.framing import SlcanFraming, SlipFraming
from firmware_bridge.links.link import EXTENDED, REMOTE
from firmware_bridge.links.serial_port import PtyLink, SerialLink
from firmware_bridge.registry import open_drives
from tests.support.bench import NAMES, Bench, demands_for
from tests.support.emulated import drive_at, emulated, tick, wait_for

SLOW = demands_for(rate_hz=2.0)
FRAMES = [(0x1C0 + n % 2 * 0x1B, bytes([0xC0, 0xDB, 0xDC, 0xDD, n, 0xDB, 0xDD, 0xC0])) for n in range(4)]


def opened(target, **link):
    return closing(open_drives(target, link, NAMES, Path()))


def failures(drives, demands=SLOW):
    return [finding for finding in drives.preflight(demands) if not finding.passed]


def stream_of(framing, frames=FRAMES):
    return b"".join(framing.encode(*frame) for frame in frames)


@pytest.mark.parametrize("prefix", ["", "slcan:"])
def test_a_run_over_a_pseudo_terminal(prefix):
    with emulated(f"{prefix}pty") as emulator, opened(prefix + emulator.name) as drives:
        assert failures(drives) == []
        drive_at(drives, -3.0)
        assert emulator.device.applied[Command.TORQUE] == pytest.approx(-3.0)
        wait_for(lambda: not tick(drives, enable=0)[Feedback.ENABLED].any())
        assert not emulator.device.applied.any()


@pytest.mark.parametrize("kind", [SlipFraming, SlcanFraming])
def test_u4_a_stream_split_anywhere_gives_the_same_frames(kind):
    stream = stream_of(kind())
    for cut in range(len(stream)):
        framing = kind()
        assert framing.decode(stream[:cut]) + framing.decode(stream[cut:]) == FRAMES
        assert framing.garbled == 0


def test_u4_a_byte_added_removed_or_changed_costs_one_frame_and_forges_none():
    stream = stream_of(SlipFraming())
    for at in range(len(stream)):
        for removed, added in [
            (1, b""),
            *((n, bytes([byte])) for n in (0, 1) for byte in (0, 0x55, 0xC0, 0xDB)),
        ]:
            frames = SlipFraming().decode(stream[:at] + added + stream[at + removed :])
            assert set(frames) <= set(FRAMES)
            assert len(frames) >= len(FRAMES) - 1


@pytest.mark.parametrize(("kind", "delimiter"), [(SlipFraming, b"\xc0"), (SlcanFraming, b"\r")])
def test_u4_random_bytes_give_no_frame_and_the_parser_recovers(kind, delimiter):
    rng, framing = random.Random(4), kind()
    for _ in range(2000):
        assert framing.decode(rng.randbytes(rng.randint(1, 500))) == []
    framing.decode(b"x" * 100_000)
    assert len(framing._unfinished) < 100
    assert framing.decode(delimiter + stream_of(framing)) == FRAMES
    assert framing.garbled > 1000


def test_c10_garbled_slcan_lines_are_counted_and_acknowledgements_hide_nothing():
    framing = SlcanFraming()
    lines = b"z\r\r\at1\rt12Z0\rt123900\rt1232AB\rtFFF0\r\xff\xfe\rt1231AB\rZ\rt1231CD12EF\r"
    assert framing.decode(lines) == [(0x123, b"\xab"), (0x123, b"\xcd")]
    assert framing.garbled == 6


def test_c10_slcan_agrees_with_python_can():
    frames = [
        (0x0C0, bytes.fromhex("6400000001010000")),
        (EXTENDED | 0x117, b"\x00\x00\xc7\x38"),
        (REMOTE | 9, bytes(8)),
    ]
    with closing(PtyLink(SlcanFraming(), 115_200, 500_000)) as ours:
        options = {"ignore_config": True, "bitrate": 500_000, "sleep_after_open": 0}
        with can.Bus(ours.name, "slcan", **options) as theirs:
            ours.send(frames)
            for _ in frames:
                theirs.send(theirs.recv(30))
            echoed = []
            wait_for(lambda: echoed.extend(ours.receive()) or len(echoed) == len(frames))
        assert echoed == frames
        assert not ours.counts


def test_c10_a_rate_that_the_uart_cannot_carry_is_refused():
    with emulated("slcan:pty") as emulator, opened(f"slcan:{emulator.name}", bitrate=1_000_000) as drives:
        (load,) = [f for f in failures(drives, demands_for(rate_hz=200.0)) if f.check == "wire load"]
        assert "link.baud" in load.detail


@pytest.mark.parametrize("kind", [SlipFraming, SlcanFraming])
def test_u1_a_far_end_that_stops_reading_trips_and_gets_no_torn_frame(kind):
    with (
        closing(PtyLink(kind(), 1, 500_000)) as far,
        closing(SerialLink(far.name, kind(), 115_200, 500_000)) as near,
    ):
        with pytest.raises(Congested, match="stopped reading"):
            for _ in range(100_000):
                near.send(FRAMES[:3])
        received = []

        def last_frame_arrives():
            with suppress(Congested):
                near.send(FRAMES[3:])
            received.extend(far.receive())
            return FRAMES[3] in received

        wait_for(last_frame_arrives)
        assert set(received) == set(FRAMES)
        assert kind.checked or not far.counts


def test_u2_a_port_has_one_owner_by_any_name(tmp_path, monkeypatch):
    with emulated() as emulator, opened(emulator.name):
        (tmp_path / "alias").symlink_to(emulator.name)
        for target in (emulator.name, str(tmp_path / "alias"), f"slcan:{emulator.name}"):
            with pytest.raises(LinkError, match="in use by another hil"):
                opened(target)
        monkeypatch.setenv("HIL_WIRES", str(tmp_path / "other"))
        with pytest.raises(LinkError, match="another program is using it"):
            opened(emulator.name)
        with pytest.raises(serial.SerialException):
            serial.Serial(emulator.name, exclusive=True)


def test_u3_unplugging_closes_the_port_and_replugging_finds_it_by_its_stable_name(tmp_path, monkeypatch):
    monkeypatch.setattr(serial_port, "STABLE_NAMES", tmp_path)
    by_id = tmp_path / "usb-inverter"
    with emulated() as replugged:
        with emulated() as first:
            by_id.symlink_to(first.name)
            drives = open_drives(first.name, {}, NAMES, Path())
            assert failures(drives) == []
            drive_at(drives, 2.0)
        with pytest.raises(LinkError, match=f"Lost {first.name}"):
            wait_for(lambda: tick(drives, 2.0) is None)
        assert drives.link.fileno() == -1
        with pytest.raises(LinkError, match="failed earlier"):
            drives.link.send(FRAMES)
        by_id.unlink()
        assert "no such port" in failures(drives)[0].detail
        by_id.symlink_to(replugged.name)
        assert failures(drives) == []
        assert not replugged.device.applied.any()
        drives.close()


def test_u5_a_16_ms_adapter_refuses_500_hz_and_names_the_latency_timer():
    with emulated() as emulator, opened(emulator.name) as drives:
        advice = drives.link.latency_advice
    bench = Bench({}, rate_hz=500.0)
    bench.host_link.latency_advice = advice
    receive, waiting = bench.host_link.receive, []

    def delayed():
        waiting.extend((bench.time + 0.016, frame) for frame in receive())
        ready = [frame for due, frame in waiting if due <= bench.time]
        del waiting[: len(ready)]
        return ready

    bench.host_link.receive = delayed
    (failed,) = bench.preflight()
    assert failed.check == "round trip"
    assert failed.detail.startswith("16.")
    assert "latency_timer" in failed.detail
    assert bench.preflight(rate_hz=50.0) == []


def test_u6_a_board_that_reboots_when_opened_is_waited_for():
    bench = Bench({})
    step, awake_at = bench.device.step, bench.time + 2.0
    bench.device.step = lambda now: step(now) if now > awake_at else bench.device_link.inbox.clear()
    assert bench.preflight() == []


def test_u6_boot_text_is_discarded():
    with emulated() as emulator, opened(emulator.name) as drives:
        os.write(emulator.wire.link.fileno(), b"bootloader 1.2\r\n\x00\xffready\r\n")
        assert failures(drives) == []
        assert drives.counts["garbled"] == 1


def test_opening_a_port_writes_nothing():
    master, slave = os.openpty()
    tty.setraw(slave)
    with opened(os.ttyname(slave)):
        os.write(slave, b"!")
        assert os.read(master, 100) == b"!"
    os.close(master)
    os.close(slave)
