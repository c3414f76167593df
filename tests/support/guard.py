"""The safety core on its own, as plain Python, with a clock that the test advances."""

import numpy as np

from hil.plain import plain_record
from safety.core import machine
from safety.core.authority import update_authority
from safety.core.codes import Cause, Reaction, State
from safety.core.commands import decide, publish
from safety.core.monitors import check_feedback, check_tracking
from safety.core.records import Shape, tick_dtype
from safety.limits import Limits, new_guard

# Powers of two, so that sums of periods meet the limits exactly.
DT = 1 / 16
SHAPE = Shape(
    drives=2,
    outputs=2,
    previews=0,
    derived=2,
    level_outputs=2,
    observations=2,
    gains=0,
    memory=np.dtype([("unused", float)]),
)


def drive_limits(scale):
    return {
        "torque_command_nm": 100 * scale,
        "slew_nm_s": 800 * scale,
        "flux_command_vs": 2 * scale,
        "torque_nm": 120 * scale,
        "current_a": 80 * scale,
        "speed_rad_s": 300 * scale,
        "position_rad": (-1000 * scale, 2000 * scale),
        "dc_voltage_v": (400, 800 * scale),
        "temperature_c": 128 * scale,
        "continuous_current_a": 40 * scale,
        "thermal_time_s": 600,
        "standstill_rad_s": 0.5 * scale,
        "speed_jump_rad_s": 1000 * scale,
        "frozen_speed_rad_s": 2 * scale,
        "opposing_acceleration_rad_s2": 8 * scale,
    }


def limits(**changes):
    output = {"reference": (-9, 9), "tracking_band": 2, "following_error": 8, "following_time_s": 0.25}
    values = {
        "hold_s": 0.25,
        "feedback_age_s": 0.125,
        "arming_s": 0.5,
        "persist_s": 0.125,
        "drives": {"a": drive_limits(1), "b": drive_limits(2)},
        "outputs": {"x": output, "y": output | {"following_error": 16}},
        "derived": {"p": {"range": (-4, 4), "persist_s": 0.125}, "q": {"range": (-6, 10), "persist_s": 0}},
        "authority": {
            "look_ahead_s": 0.5,
            "margin": 0.125,
            "fade_s": 0.25,
            "calm_s": 0.5,
            "return_s": 0.5,
            "fallbacks_max": 2,
            "fallback_memory_s": 64,
        },
        "stop": {"brake_on": ["speed"], "onset_s": 0.25, "deadline_s": 2},
    }
    return Limits(**values | changes)


class Core:
    """Two healthy drives at rest, which enable when they are told to, and a loop that answers."""

    def __init__(self, **changes):
        guard = new_guard(SHAPE, limits(**changes))
        tick = plain_record(np.zeros(1, tick_dtype(SHAPE)))
        self.g, self.x, self.answer, self.result = (
            plain_record(guard.base),
            tick.sensed,
            tick.answer,
            tick.result,
        )
        self.drives, self.sent = self.x.drives, self.result.command
        self.x.dt, self.x.beta, self.drives.dc_voltage = DT, (0.25, 0.5), 600
        self.g.relative, self.g.span, self.g.feedforward_max = (1, 0), (7, 16), (3, 5)
        self.g.authority_cap = self.answer.policy = 1
        self.obedient = True

    def tick(self, count=1, answered=True):
        for _ in range(count):
            if self.obedient:
                self.drives.enabled = self.sent.enable
            check_feedback(self.g, self.x)
            machine.advance(self.g, self.x)
            check_tracking(self.g, self.x)
            update_authority(self.g, self.x)
            publish(self.g, self.result)
            decide(self.g, self.x, self.answer, self.result, answered)
        return self

    def arm(self, flying=False):
        self.tick()
        assert machine.arm(self.g, self.x, flying)
        self.tick(2)
        assert self.state == State.RUNNING
        return self

    def with_authority(self):
        self.arm().tick(8)
        assert self.x.authority == self.x.feedforward_authority == 1
        return self

    def ask(self, torque, flux=(1, 1), base_torque=(0, 0), base_flux=(0.5, 0.25)):
        self.answer.command.torque = self.g.expected.torque = torque
        self.answer.command.flux = self.g.expected.flux = flux
        self.answer.base_command.torque, self.answer.base_command.flux = base_torque, base_flux
        return self

    @property
    def state(self):
        return State(self.g.state)

    def events(self):
        """Those since the last call."""
        rows, self.g.event_count = self.g.events[: self.g.event_count].tolist(), 0
        return [
            (Cause(int(cause)), Reaction(int(reaction)), int(index), value, limit)
            for cause, reaction, index, value, limit in rows
        ]

    def stops(self):
        return [event for event in self.events() if event[1] >= Reaction.BRAKE]

    @property
    def is_off(self):
        return not (self.sent.enable.any() or self.sent.torque.any() or self.sent.flux.any())
