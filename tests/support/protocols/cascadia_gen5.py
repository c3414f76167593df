"""As the PM's, but where that has flux, Gen5 has a voltage, which must not be taken for it."""

from dataclasses import replace

from firmware_bridge.drives import Feedback
from tests.support.protocols import cascadia_pm

CASE = replace(
    cascadia_pm.CASE,
    link={"protocol": "cascadia-gen5"},
    golden_feedback=[
        (cascadia_pm.CURRENTS, {Feedback.FLUX: 0.0, Feedback.CURRENT_D: 80.0, Feedback.CURRENT_Q: -120.5}),
        *cascadia_pm.CASE.golden_feedback[1:],
    ],
)
