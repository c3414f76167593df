"""As firmware 0.6, with the older heartbeat."""

from dataclasses import replace

from firmware_bridge.drives import Feedback
from tests.support.protocols import odrive_0_6

CASE = replace(
    odrive_0_6.CASE,
    link={
        "protocol": "odrive-0.5.6",
        "drives": {
            name: {**axis, "torque_constant_nm_per_a": 0.5} for name, axis in odrive_0_6.NODES.items()
        },
    },
    golden_feedback=[
        *odrive_0_6.MEASUREMENTS,
        (odrive_0_6.IDLE_WITH_BIT_11, {Feedback.ENABLED: 0, Feedback.FAULT: 0}),  # the watchdog, between runs
        (odrive_0_6.CLOSED_LOOP_WITH_FLAG, {Feedback.ENABLED: 1, Feedback.FAULT: 1 << 33}),
    ],
)
