"""Frames captured between the canopen and durand packages, for node 1 and a rated torque of 50 N·m."""

import math

from firmware_bridge.drives import Feedback
from tests.support.bench import Case

DRIVE = {
    "rated_torque_nm": 50.0,
    "velocity_per_rev_s": 600,
    "position_per_rev": 4096,
    "objects": {"temperature": {"index": 0x2010, "subindex": 2, "type": "i16", "gain": 0.1}},
}

CASE = Case(
    link={"protocol": "cia402", "drives": {"left": DRIVE, "right": DRIVE}},
    golden_disable=[
        (0x601, bytes.fromhex("2F 60 60 00 0A 00 00 00")),
        (0x601, bytes.fromhex("23 00 16 02 10 00 71 60")),
        (0x000, bytes.fromhex("01 01")),
        (0x201, bytes(4)),
    ],
    golden_run=(-12.5, 0.0, [(0x201, bytes.fromhex("0F 00 06 FF")), (0x080, b"")]),
    golden_feedback=[
        (
            (0x181, bytes.fromhex("37 02 08 FF DC 05 00 00")),
            {Feedback.ENABLED: 1, Feedback.TORQUE: -12.4, Feedback.SPEED: 2.5 * math.tau},
        ),
    ],
    refused=[
        ({"drives": {"right": {"node": 1}}}, "link.drives.right.node: left has the same"),
        ({"drives": {"right": {"node": 127}}}, "hil's own"),
        ({"drives": {"left": {"eds": "absent.eds"}}}, "link.drives.left.eds: there is no file"),
    ],
    torque_step_nm=0.05,
)
