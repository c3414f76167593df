"""Frames put together from the DBC by cantools, and sealed by crccheck."""

import cantools
from crccheck.crc import Crc16Ibm3740

from firmware_bridge.drives import Feedback
from firmware_bridge.native.messages import DBC
from tests.support.bench import Case

DATABASE = cantools.database.load_file(DBC)


def sealed(name, counter, node=0, **signals):
    message = DATABASE.get_message_by_name(name)
    frame_id = message.frame_id + node
    body = message.encode({**signals, "Counter": counter, "Crc": 0})[:6]
    return frame_id, body + Crc16Ibm3740.calc(frame_id.to_bytes(2, "little") + body).to_bytes(2, "little")


CASE = Case(
    link={},
    golden_disable=[sealed("Command", 3, Torque=0, Flux=0, Mode="Disable")],
    golden_run=(-12.5, 0.8, [sealed("Command", 5, Torque=-12.5, Flux=0.8, Mode="Run")]),
    golden_feedback=[
        (
            sealed("Motion", 1, Speed=-157.08, Position=3.1416),
            {Feedback.SPEED: -157.08, Feedback.POSITION: 3.1416},
        ),
        (
            sealed("Currents", 1, CurrentD=30, CurrentQ=-40, Flux=0.95),
            {Feedback.CURRENT_D: 30, Feedback.CURRENT_Q: -40, Feedback.CURRENT: 50, Feedback.FLUX: 0.95},
        ),
        (
            sealed("Supply", 1, DcVoltage=600, Temperature=-12.5),
            {Feedback.DC_VOLTAGE: 600, Feedback.TEMPERATURE: -12.5},
        ),
        (
            sealed("State", 1, Torque=-7.25, State="Faulted", Fault="Overcurrent", Challenge=9),
            {Feedback.TORQUE: -7.25, Feedback.ENABLED: 0, Feedback.FAULT: 2},
        ),
    ],
    refused=[
        ({"bitrate": 500}, "link.bitrate"),
        ({"drives": {"left": {"node": True}}}, "link.drives.left.node"),
        ({"drives": {"left": {"node": 1}}}, "left is node 1 too"),
        ({"drives": {"left": {"node": 16}}}, "link.drives.left.node"),
    ],
    torque_step_nm=0.001,
)
