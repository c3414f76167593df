"""Frames that cantools made from the vendor's DBC, for node 1."""

import math

from firmware_bridge.drives import Feedback
from tests.support.bench import Case

NODES = {"left": {"node": 1}, "right": {"node": 2}}
MEASUREMENTS = [
    (
        (0x029, bytes.fromhex("00 00 20 40 00 00 C8 C1")),
        {Feedback.POSITION: 2.5 * math.tau, Feedback.SPEED: -25 * math.tau},
    ),
    ((0x037, bytes.fromhex("00 00 40 42 00 00 20 40")), {Feedback.DC_VOLTAGE: 48.0}),
]
# The two firmware families read each of these heartbeats differently.
IDLE_WITH_BIT_11 = (0x021, bytes.fromhex("00 08 00 00 01 00 00 00"))
CLOSED_LOOP_WITH_FLAG = (0x021, bytes.fromhex("00 00 00 00 08 00 01 00"))

CASE = Case(
    link={"protocol": "odrive-0.6", "drives": NODES},
    golden_disable=[(0x027, bytes.fromhex("01 00 00 00 00 00 00 00")), (0x02E, bytes(8))],
    golden_run=(
        1.5,
        0.0,
        [
            (0x02B, bytes.fromhex("01 00 00 00 01 00 00 00")),
            (0x027, bytes.fromhex("08 00 00 00 00 00 00 00")),
            (0x02E, bytes.fromhex("00 00 C0 3F 00 00 00 00")),
        ],
    ),
    golden_feedback=[
        *MEASUREMENTS,
        (IDLE_WITH_BIT_11, {Feedback.ENABLED: 0, Feedback.FAULT: 0x800}),
        (CLOSED_LOOP_WITH_FLAG, {Feedback.ENABLED: 1, Feedback.FAULT: 0}),
    ],
    refused=[
        ({"drives": {"right": {"node": 1}}}, "link.drives.right.node: it shares the identifier"),
        ({"drives": {"right": {"node": 63}}}, "link.drives.right.node"),
    ],
    torque_step_nm=1e-5,
)
