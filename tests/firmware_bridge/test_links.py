"""CAN links and targets."""

import errno
import socket
import time
from contextlib import closing
from pathlib import Path

import can
import pytest

from firmware_bridge.clock import Clock
from firmware_bridge.drives import NEVER_HEARD_S, Feedback, LinkError, SetupError
from firmware_bridge.links.link import EXTENDED, REMOTE, Traffic, can_load
from firmware_bridge.links.python_can import PythonCanLink
from firmware_bridge.links.socketcan import BUS_OFF, CAN_FRAME, ERROR_FLAG, SocketCanLink
from firmware_bridge.registry import open_drives, resolve
from tests.support.bench import NAMES, demands_for
from tests.support.emulated import drive_at, emulated
from tests.support.protocols.hil import sealed

MOTION_ID, MOTION = sealed("Motion", 1, Speed=100, Position=0)


@pytest.fixture
def channel(request):
    return request.node.name


@pytest.fixture
def peer(channel):
    with can.Bus(channel, "virtual", ignore_config=True, preserve_timestamps=True) as bus:
        yield bus


@pytest.fixture
def drives(channel):
    with closing(open_drives(f"virtual:{channel}", {}, NAMES, Path())) as opened:
        yield opened


class PairedSocketCan(SocketCanLink):
    """A datagram socket pair stands in for the kernel's CAN stack, which test_socketcan.py uses."""

    def open_socket(self):
        ours, self.kernel = socket.socketpair(type=socket.SOCK_DGRAM)
        ours.setblocking(False)
        return ours

    def close(self):
        self.kernel.close()


class FailingSocket:
    def __init__(self, code):
        self.code, self.attempts = code, 0

    def send(self, _):
        self.attempts += 1
        raise OSError(self.code, "failed")

    recv = send


def test_python_can_carries_a_run(channel, drives):
    with emulated(f"virtual:{channel}"):
        assert all(finding.passed for finding in drives.preflight(demands_for(rate_hz=5.0)))
        drive_at(drives, 3.0)


def test_c4_a_failed_frame_does_not_skip_the_rest(channel):
    link = PairedSocketCan("can0", 500_000)
    link.socket = FailingSocket(errno.ENOBUFS)
    assert link.send([(1, b""), (2, b"")]) is False
    assert link.socket.attempts == 2
    with (
        can.Bus(channel, "virtual", ignore_config=True, rx_queue_size=1),
        closing(PythonCanLink.open("virtual", channel, 500_000)) as link,
    ):
        assert [link.send([(1, b"")]) for _ in range(2)] == [True, False]


def test_c5_error_remote_long_id_and_short_frames_change_nothing(peer, drives):
    frame = {"arbitration_id": MOTION_ID, "data": MOTION, "is_extended_id": False}
    for flaw in (
        {"is_error_frame": True},
        {"is_remote_frame": True},
        {"is_extended_id": True},
        {"data": MOTION[:7]},
    ):
        peer.send(can.Message(**{**frame, **flaw}))
    drives.read(time.monotonic())
    assert drives.feedback[Feedback.SPEED, 0] == 0
    assert drives.feedback[Feedback.AGE, 0] == NEVER_HEARD_S
    assert drives.counts == {"error frames": 1, "short frames": 1}
    peer.send(can.Message(**frame))
    drives.read(time.monotonic())
    assert drives.feedback[Feedback.SPEED, 0] == 100


def test_c5_socketcan_counts_error_frames_and_names_bus_off():
    with closing(PairedSocketCan("can0", 500_000)) as link:
        link.kernel.send(CAN_FRAME.pack(ERROR_FLAG | MOTION_ID, 8, MOTION))
        link.kernel.send(CAN_FRAME.pack(EXTENDED | 5, 2, b"ab"))
        assert link.receive() == [(EXTENDED | 5, b"ab")]
        assert link.counts["error frames"] == 1
        link.kernel.send(CAN_FRAME.pack(ERROR_FLAG | BUS_OFF, 8, bytes(8)))
        with pytest.raises(LinkError, match="can0 went bus-off"):
            link.receive()


def test_c6_udp_multicast_is_refused_before_it_opens():
    with pytest.raises(SetupError, match="anyone on the network"):
        open_drives("udp_multicast:239.74.163.2", {}, NAMES, Path())


def test_c6_two_rigs_side_by_side_see_none_of_each_others_frames(channel, drives):
    with (
        emulated(f"virtual:{channel}-other"),
        closing(open_drives(f"virtual:{channel}-other", {}, NAMES, Path())) as other,
    ):
        other.preflight(demands_for(rate_hz=5.0))
        drive_at(other, 1.0)
        assert drives.link.receive() == []


def test_c7_a_receive_error_names_the_interface_and_ages_the_feedback(peer):
    link = PairedSocketCan("can3", 250_000)
    link.socket = FailingSocket(errno.ENETDOWN)
    protocol, setup = resolve({}, NAMES, Path())
    host = protocol.host(link, setup, Clock())
    with pytest.raises(LinkError, match="ip link set can3 up type can bitrate 250000"):
        host.read(0.0)
    assert host.feedback[Feedback.AGE].min() == NEVER_HEARD_S


def test_c7_a_python_can_error_names_the_interface(channel, drives):
    drives.link.bus.shutdown()
    with pytest.raises(LinkError, match=f"virtual:{channel} failed"):
        drives.read(0.0)


@pytest.mark.parametrize("stamp", [lambda n: 0.0, lambda n: time.time() + 3600, lambda n: 1e6 - n])
def test_c9_timestamps_change_no_age(peer, drives, stamp):
    for n in range(3):
        for frame_id, data in (
            sealed("Motion", n, Speed=n, Position=0),
            sealed("State", n, Torque=0, State=0, Fault=0, Challenge=0),
            sealed("Currents", n, CurrentD=0, CurrentQ=0, Flux=0),
            sealed("Supply", n, DcVoltage=48, Temperature=20),
        ):
            peer.send(can.Message(stamp(n), frame_id, is_extended_id=False, data=data))
        drives.read(10.0 + n / 100)
    drives.read(10.1)
    assert drives.feedback[[Feedback.SPEED, Feedback.AGE], 0] == pytest.approx([2, 0.08])


def test_c10_load_counts_stuffing_and_id_width():
    assert can_load([Traffic(1000, 8, True)], 1_000_000) == pytest.approx(0.135)
    assert can_load([Traffic(1000, 4, True, extended=True)], 500_000) == pytest.approx(0.24)


def test_c11_id_width_is_explicit_and_the_environment_redirects_nothing(monkeypatch, channel, peer):
    monkeypatch.setenv("CAN_INTERFACE", "slcan")
    monkeypatch.setenv("CAN_CHANNEL", "elsewhere")
    monkeypatch.setenv("CAN_CONFIG", '{"receive_own_messages": true}')
    with closing(open_drives(f"virtual:{channel}", {}, NAMES, Path())) as drives:
        drives.link.send([(0x123, b"a"), (EXTENDED | 0x123, b"b"), (REMOTE | 0x9, bytes(8))])
        assert drives.link.receive() == []
    seen = [peer.recv(0) for _ in range(3)]
    assert [(m.arbitration_id, m.is_extended_id, m.is_remote_frame, m.dlc) for m in seen] == [
        (0x123, False, False, 1),
        (0x123, True, False, 1),
        (0x9, False, True, 8),
    ]


@pytest.mark.parametrize(
    ("target", "text"),
    [
        ("nocan7", "no CAN interface named nocan7"),
        ("lo", "no CAN interface named lo"),
        ("/dev/ttyNOSUCH", "no such port"),
        ("/dev/null", "that it is a serial port"),
        ("wrong:0", "no interface 'wrong'"),
        ("pcan:", "not a target"),
        ("", "not a target"),
        ("pty", "Only `hil emulate`"),
    ],
)
def test_a_wrong_target_says_what_to_do_and_keeps_no_lock(target, text):
    for _ in range(2):
        with pytest.raises((LinkError, SetupError), match=text):
            open_drives(target, {}, NAMES, Path())
