import math
import random
import struct

import canopen
import durand
import numpy as np
import pytest
from durand.datatypes import DatatypeEnum
from durand.network import NetworkABC

from firmware_bridge import registry
from firmware_bridge.drives import Command, Feedback, SetupError
from firmware_bridge.recipe import stop_drives
from firmware_bridge.vendors.cia402 import profile
from tests.support.bench import Bench

ONE = ("motor",)
SDO_REQUEST = 0x601
TYPES = {2: "INTEGER8", 3: "INTEGER16", 4: "INTEGER32", 5: "UNSIGNED8", 6: "UNSIGNED16", 7: "UNSIGNED32"}
# Statusword by statusword and controlword, as drive manuals tabulate it.
STEPS = {(0x40, 0x06): 0x21, (0x21, 0x07): 0x23, (0x23, 0x0F): 0x27}


def drive(**settings):
    return Bench({"protocol": "cia402", "drives": {"motor": settings}}, ONE)


class Durand(NetworkABC):
    """A device whose CANopen stack is durand's, and whose drive objects are those of an EDS file."""

    def __init__(self, link, eds):
        self.link, self.subscriptions = link, {}
        self.applied = np.zeros((len(Command), 1))
        self.objects = durand.MinimalNode(self, 1).object_dictionary
        for index, entry in canopen.import_od(str(eds), 1).items():
            if index >= 0x6000 and getattr(entry, "data_type", None) in TYPES:
                access = "rw" if entry.writable else "ro"
                self.objects[index] = durand.Variable(
                    DatatypeEnum[TYPES[entry.data_type]], access, entry.default or 0
                )
        self.objects.write(0x6041, 0, 0x40)
        self.objects.update_callbacks[0x6040, 0].add(self.obey)
        self.objects.update_callbacks[0x6060, 0].add(lambda mode: self.objects.write(0x6061, 0, mode))

    def add_subscription(self, cob_id, callback):
        self.subscriptions[cob_id] = callback

    def remove_subscription(self, cob_id):
        del self.subscriptions[cob_id]

    def send(self, cob_id, msg):
        self.link.send([(cob_id, bytes(msg))])

    def obey(self, controlword):
        status = self.objects.read(0x6041, 0)
        self.objects.write(0x6041, 0, STEPS.get((status, controlword), status) if controlword else 0x40)

    def step(self, now):
        for frame_id, data in self.link.receive():
            if frame_id in self.subscriptions:
                self.subscriptions[frame_id](frame_id, data)
        if self.objects.read(0x6041, 0) == 0x27:
            self.objects.write(0x6077, 0, share := self.objects.read(0x6071, 0))
            self.applied[Command.TORQUE] = share * self.objects.read(0x6076, 0) / 1e6
        else:
            self.applied[:] = 0


def on_durand(eds, /, **settings):
    bench = drive(velocity_per_rev_s=2000, **settings)
    bench.device = Durand(bench.device_link, eds)
    return bench


@pytest.fixture
def e35(shared):
    def make(**settings):
        bench = on_durand(shared / "drives/e35.eds", eds=str(shared / "drives/e35.eds"), **settings)
        bench.device.objects.write(0x6079, 0, 48_000)
        return bench

    return make


SMALL_MOTOR = {"torque_max_nm": (0.3,), "emulator_only": False}


@pytest.mark.parametrize(("mode", "number"), [(None, 10), ("profile", 4)])
def test_durand_is_set_up_run_and_stopped(e35, mode, number):
    bench = e35(timeout_s=0.2, mode=mode, position_per_rev=2000)
    objects = bench.device.objects
    assert bench.preflight(**SMALL_MOTOR) == []
    assert objects.read(0x6061, 0) == number
    assert objects.read(0x6087, 0) == (100_000 if mode else 10_000)
    for index, value in {0x606C: -3000, 0x6064: 500, 0x6078: -500}.items():
        objects.write(index, 0, value)
    bench.run(0.2, torque=-0.155)
    assert bench.device.applied[Command.TORQUE] == pytest.approx(-0.155)
    expected = {
        Feedback.SPEED: -1.5 * math.tau,
        Feedback.POSITION: math.tau / 4,
        Feedback.TORQUE: -0.155,
        Feedback.CURRENT: 1.5,
        Feedback.DC_VOLTAGE: 48,
        Feedback.ENABLED: 1,
        Feedback.AGE: 0,
    }
    assert {row: bench.host.feedback[row, 0] for row in expected} == pytest.approx(expected)
    stop_drives(bench.host_link, {"motor": bench.host.stop_plan(0)}, bench, patience_s=0.2)
    assert objects.read(0x6041, 0) == 0x40
    assert bench.preflight(**SMALL_MOTOR) == []


def test_s1_a_drive_with_no_heartbeat_consumer_needs_a_declared_timeout(e35):
    (failure,) = e35().preflight(**SMALL_MOTOR)
    assert "hil cannot set its object 1016:1" in failure.detail


def test_durand_is_not_taken_for_the_emulator_and_its_rating_is_read(e35):
    failed = e35(timeout_s=0.2).preflight()
    assert [finding.check for finding in failed] == [
        "motor: wire field",
        "motor: torque rating",
        "motor: emulator",
    ]
    assert "rated 0.31" in failed[1].detail


def test_listening_to_durand_only_reads(e35):
    bench = e35()
    for index, value in {0x606C: 2000, 0x6077: 500, 0x6078: 1000, 0x6041: 0x27, 0x6071: 500}.items():
        bench.device.objects.write(index, 0, value)
    for _ in range(30):
        bench.host.poll(bench.time)
        bench.sleep(0.01)
        bench.host.read(bench.time)
    assert {(frame_id, data[0]) for frame_id, data in bench.host_link.sent} == {(SDO_REQUEST, 0x40)}
    rows = [Feedback.SPEED, Feedback.TORQUE, Feedback.CURRENT, Feedback.DC_VOLTAGE, Feedback.ENABLED]
    assert bench.host.feedback[rows, 0] == pytest.approx([math.tau, 0.155, 3, 48, 1])
    assert bench.host.feedback[Feedback.AGE] < 0.02


def test_a_drive_without_torque_objects_is_refused_by_its_eds_and_on_the_wire(shared):
    eds = shared / "drives/cia402_slave.eds"
    with pytest.raises(SetupError, match=r"lacks object 6071 \(target torque\).*torque mode"):
        drive(eds=str(eds))
    failure = on_durand(eds).preflight(emulator_only=False)[0]
    assert "object 6071" in failure.detail and "torque mode" in failure.detail


@pytest.mark.filterwarnings("ignore::DeprecationWarning:canopen")
@pytest.mark.parametrize(
    "text", ["", "not an eds", "[6040]\n", "[6040]\nParameterName=x\nDataType=q\n", "[a]\n[a]\n"]
)
def test_a_file_that_is_no_eds_is_refused(tmp_path, text):
    (tmp_path / "x.eds").write_text(text)
    with pytest.raises(SetupError, match=r"link\.drives\.motor\.eds: "):
        registry.validate_link({"protocol": "cia402", "drives": {"motor": {"eds": "x.eds"}}}, ONE, tmp_path)


def test_the_emulator_holds_its_torque_unless_it_was_told_to_supervise():
    bench = drive().arm()
    bench.run(0.1, torque=4.0)
    bench.host_link.send([(SDO_REQUEST, profile.ON_LOST_CONNECTION.write_request(0))])
    bench.sleep(1.0)
    assert bench.device.applied[Command.TORQUE] == 4


def test_a_lost_heartbeat_faults_and_ends_the_pdos_but_a_stop_is_still_confirmed():
    bench = drive().arm()
    bench.run(0.1, torque=4.0)
    bench.sleep(0.3)
    assert (0x081, bytes.fromhex("30 81 11 00 00 00 00 00")) in bench.device_link.sent
    stop_drives(bench.host_link, {"motor": bench.host.stop_plan(0)}, bench, patience_s=0.2)
    bench.run(0.3, enable=0)
    assert bench.host.feedback[Feedback.FAULT] == profile.HEARTBEAT_LOST
    bench.arm().run(0.1, torque=2.0)
    assert bench.device.applied[Command.TORQUE] == 2


@pytest.mark.parametrize(
    ("enable", "state"), [(0, profile.State.SWITCH_ON_DISABLED), (1, profile.State.FAULT)]
)
def test_closing_releases_the_supervision_only_of_a_disabled_drive(enable, state):
    bench = drive().arm()
    bench.run(0.1, torque=4.0, enable=enable)
    bench.host.close()
    bench.sleep(0.3)
    assert bench.device.nodes[0].state is state


def test_a_reaction_that_is_fixed_at_nothing_is_refused_whatever_is_declared():
    bench = drive(timeout_s=0.2)
    bench.device.nodes[0].writable.remove(profile.ON_LOST_CONNECTION[:2])
    (failure,) = bench.preflight()
    assert "time-out is off" in failure.detail


def test_no_pdo_is_sent_before_the_map_is_known():
    bench = drive()
    bench.run(0.1, torque=4.0)
    writes = {(frame_id, data) for frame_id, data in bench.host_link.sent if data[0] != 0x40}
    assert writes == {(SDO_REQUEST, bytes.fromhex("2B 40 60 00 00 00 00 00"))}


def test_a_new_host_disables_a_running_drive_and_sees_that_before_any_set_up():
    bench = drive(timeout_s=5.0).arm()
    bench.run(0.1, torque=4.0)
    bench.host = drive().host
    bench.host.link = bench.host_link
    bench.run(0.1, enable=0)
    assert not bench.device.applied.any()
    assert bench.host.feedback[Feedback.AGE] < 0.05
    assert bench.host.feedback[Feedback.SPEED] > 1


def test_fixed_maps_and_missing_objects_and_modes_are_named():
    bench = drive()
    bench.device.nodes[0].writable.remove((0x1600, 0))
    assert "PDOs can be mapped freely" in bench.preflight()[0].detail
    for without, failures in (([], 1), (["dc_voltage"], 0)):
        bench = drive(without=without)
        del bench.device.nodes[0].objects[profile.DC_VOLTAGE[:2]]
        bench.device._sample = lambda drive: None
        assert ['without = ["dc_voltage"]' in f.detail for f in bench.preflight()] == [True] * failures
    bench = drive()
    bench.device.nodes[0].set(profile.SUPPORTED_MODES, 0xA5)
    assert "no cyclic or profile torque mode" in bench.preflight()[0].detail


@pytest.mark.parametrize(
    ("rate_hz", "cycle"), [(50, (20, -3)), (400, (25, -4)), (300, (33, -4)), (2, (50, -2))]
)
def test_the_cycle_time_is_written(rate_hz, cycle):
    bench = drive()
    assert bench.preflight(rate_hz=float(rate_hz)) == []
    node = bench.device.nodes[0]
    assert (node.get(profile.CYCLE_TIME), node.get(profile.CYCLE_EXPONENT)) == cycle


def test_position_counts_on_where_32_bits_wrap():
    bench = drive(position_per_rev=2**24).arm()
    bench.plant.feedback[Feedback.POSITION] = 120 * math.tau
    bench.run(0.02)
    bench.plant.feedback[Feedback.POSITION] = 130 * math.tau
    bench.run(0.02)
    assert bench.host.feedback[Feedback.POSITION] == pytest.approx(130 * math.tau)


def test_a_real_drive_needs_its_speed_unit_even_to_listen():
    bench = drive()
    bench.device.nodes[0].objects[profile.DEVICE_NAME[:2]] = b"servo"
    (failure,) = bench.preflight(emulator_only=False)
    assert "velocity_per_rev_s" in failure.detail
    bench.device.nodes[0].set(profile.PRODUCT, 7)
    bench.host.poll(bench.time)
    bench.sleep(0.01)
    bench.host.read(bench.time)
    with pytest.raises(SetupError, match="velocity_per_rev_s"):
        bench.host.poll(bench.time)


def test_random_sdo_replies_fail_the_check_without_a_crash():
    for seed in range(25):
        rng, bench = random.Random(seed), drive()
        serve = bench.device.nodes[0]._serve

        def garble(request, rng=rng, serve=serve):
            reply = serve(request)
            command = reply[0] ^ rng.getrandbits(5) if rng.random() < 0.1 else reply[0]
            return struct.pack("B3s4s", command, reply[1:4], rng.randbytes(4))

        bench.device.nodes[0]._serve = garble
        assert bench.preflight()
        assert bench.peak_torque == 0


@pytest.mark.parametrize(
    ("statusword", "confirms"), [(0x40, True), (0x08, True), (0x07, False), (0x0F, False)]
)
def test_a_quick_stop_or_a_fault_reaction_confirms_no_stop(statusword, confirms):
    bench = drive().arm()
    bench.host_link.inbox = [(0x181, profile.STATUS.pack(statusword, 0, 0))]
    bench.host.read(bench.time)
    assert bench.host.all_disabled() == confirms
