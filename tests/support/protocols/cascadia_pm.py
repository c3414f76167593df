"""Frames from the vendor's protocol manual, and others checked against the vendor's DBC."""

import math

from firmware_bridge.drives import Feedback
from tests.support.bench import Case

CURRENTS = (0x0A8, bytes.fromhex("C2 01 BA 01 20 03 4B FB"))

CASE = Case(
    link={"protocol": "cascadia-pm"},
    golden_disable=[(0x0C0, bytes.fromhex("00 00 00 00 01 00 00 00"))],
    golden_run=(10.0, 0.0, [(0x0C0, bytes.fromhex("64 00 00 00 01 01 00 00"))]),
    golden_feedback=[
        (CURRENTS, {Feedback.FLUX: 0.442, Feedback.CURRENT_D: 80.0, Feedback.CURRENT_Q: -120.5}),
        ((0x0A5, bytes.fromhex("84 03 24 FA 0C FE 00 00")), {Feedback.SPEED: -1500 * math.tau / 60}),
        ((0x0AA, bytes.fromhex("04 00 09 00 00 00 80 00")), {Feedback.ENABLED: 0}),
        ((0x0AA, bytes.fromhex("06 0C 08 00 00 50 01 01")), {Feedback.ENABLED: 1}),
        ((0x0AB, bytes.fromhex("00 00 00 00 02 08 00 00")), {Feedback.FAULT: 0x802}),
    ],
    refused=[
        ({"drives": {"right": {"can_offset": 0xC0}}}, "at least 0x30 away from that of left"),
        ({"drives": {"right": {"can_offset": 0x7D0}}}, "link.drives.right.can_offset"),
    ],
)
