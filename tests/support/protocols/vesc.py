"""Bytes that pyvesc made or read."""

import math

from firmware_bridge.drives import Feedback
from firmware_bridge.vendors.vesc.framing import VescFraming
from tests.support.bench import Case

ZERO_AMPERES = bytes.fromhex("02 05 06 00 00 00 00 CD 85 03")
MINUS_2_5_AMPERES = bytes.fromhex("02 05 06 FF FF F6 3C 07 FD 03")
FULL_REPLY = bytes.fromhex(
    "02 4A 04 01 63 01 A4 00 00 04 D2 00 00 02 30 00 00 00 00 00 00 04 CE 01 C2 00 00 52 08 01 E2"
    "00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 03 E8 00 00 03 E8 00 00 00 00 00 17"
    "01 63 00 00 00 00 00 00 00 00 00 00 00 00 00 1F F7 03"
)
MOTOR = {"pole_pairs": 7, "torque_constant_nm_per_a": 0.5}


def frame(wire_bytes):
    (decoded,) = VescFraming().decode(wire_bytes)
    return decoded


CASE = Case(
    link={"protocol": "vesc", "drives": {"left": MOTOR, "right": {**MOTOR, "can_id": 5}}},
    golden_disable=[frame(ZERO_AMPERES)],
    golden_run=(-1.25, 0.0, [frame(MINUS_2_5_AMPERES)]),
    golden_feedback=[
        (
            frame(FULL_REPLY),
            {
                Feedback.SPEED: 3000 * math.tau / 60,
                Feedback.POSITION: 1000 / 42 * math.tau,
                Feedback.CURRENT_Q: 12.3,
                Feedback.TORQUE: 6.15,
                Feedback.DC_VOLTAGE: 48.2,
                Feedback.TEMPERATURE: 42.0,
            },
        )
    ],
    refused=[
        ({"drives": {"left": {"can_id": 5}}}, "link.drives.right.can_id: left has the same"),
        ({"drives": {"left": {"pole_pairs": 0}}}, "link.drives.left.pole_pairs"),
    ],
    torque_step_nm=0.001,
)
