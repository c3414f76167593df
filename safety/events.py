"""The core's events in words."""

from dataclasses import dataclass

from safety.core.codes import NO_INDEX, SLOTS_PER_DRIVE, Cause, Reaction
from safety.messages import Message

_WORDS = {
    Cause.CURRENT: "overcurrent",
    Cause.TORQUE: "measured torque over its limit",
    Cause.SPEED: "overspeed",
    Cause.POSITION: "position out of range",
    Cause.DC_VOLTAGE: "DC voltage out of range",
    Cause.TEMPERATURE: "overtemperature",
    Cause.I2T: "I²t overload",
    Cause.FEEDBACK_JUMP: "speed feedback jumped",
    Cause.FEEDBACK_FROZEN: "speed feedback is frozen, or the shaft is blocked",
    Cause.FEEDBACK_SIGN: "motion opposes torque: a wrong sign, or an outside force",
    Cause.FEEDBACK_STALE: "feedback is stale",
    Cause.DRIVE_FAULT: "the drive reports a fault",
    Cause.DRIVE_DISABLED: "the drive disabled itself",
    Cause.FOLLOWING_ERROR: "following error",
    Cause.RIG_LIMIT: "a limit of the rig was passed",
    Cause.FEEDBACK_INVALID: "feedback is not a finite number",
    Cause.LINK: "the link to the drives failed",
    Cause.LOOP_LOST: "the loop stopped answering",
    Cause.BASE_FAILED: "the base controller failed",
    Cause.SUPERVISOR_LATE: "the supervisor was held up",
    Cause.ARMING_FAILED: "the drives did not enable in time",
    Cause.BRAKING_FAILED: "braking did not bring the rig to rest",
    Cause.EMERGENCY_STOP: "emergency stop",
    Cause.ACTOR_FAILED: "the actor failed, gave NaN or was too slow",
    Cause.OUT_OF_BOUNDS: "the residual was out of bounds",
    Cause.COMMAND_MISMATCH: "the drive command did not follow from the levels",
    Cause.LOOK_AHEAD: "heading for a limit",
    Cause.UNFAMILIAR: "outside the policy's training range",
    Cause.TRACKING: "tracking error outside its band",
    Cause.TORQUE_CLIPPED: "torque command clipped",
    Cause.SLEW_CLIPPED: "torque command slewed",
    Cause.REPEATED_FALLBACKS: "repeated fallbacks keep the residual off until `hil reset` or a rollback",
}
_SLOT_SIGNALS = (
    "current_{}_a",
    "torque_{}_nm",
    "speed_{}_rad_s",
    "position_{}_rad",
    "dc_voltage_{}_v",
    "temperature_{}_c",
    "i2t_{}",
    "speed_step_{}_rad_s",
    "unseen_speed_change_{}_rad_s",
    "opposing_acceleration_{}_rad_s2",
    "age_{}_s",
    "fault_{}",
    "disabled_{}",
)
_BY_DRIVE = {
    Cause.FEEDBACK_INVALID: "feedback_{}",
    Cause.BRAKING_FAILED: "speed_{}_rad_s",
    Cause.COMMAND_MISMATCH: "asked_torque_{}_nm",
    Cause.TORQUE_CLIPPED: "asked_torque_{}_nm",
    Cause.SLEW_CLIPPED: "asked_slew_{}_nm_s",
}
_WITHOUT_INDEX = {
    Cause.LOOP_LOST: "silence_s",
    Cause.SUPERVISOR_LATE: "silence_s",
    Cause.ARMING_FAILED: "arming_s",
    Cause.BRAKING_FAILED: "braking_s",
    Cause.REPEATED_FALLBACKS: "fallbacks",
}


@dataclass(frozen=True)
class Names:
    """A rig's signals, each with its unit."""

    drives: tuple[str, ...]
    outputs: tuple[str, ...]
    derived: tuple[str, ...]
    level_outputs: tuple[str, ...]
    observations: tuple[str, ...]

    def signal(self, cause: Cause, index: int) -> str:
        if index == NO_INDEX:
            return _WITHOUT_INDEX.get(cause, "")
        if cause in _BY_DRIVE:
            return _BY_DRIVE[cause].format(self.drives[index])
        if cause == Cause.OUT_OF_BOUNDS:
            return f"residual_{self.level_outputs[index]}"
        if cause == Cause.UNFAMILIAR:
            return f"observation_{self.observations[index]}"
        drive, kind = divmod(index, SLOTS_PER_DRIVE)
        if drive < len(self.drives):
            return _SLOT_SIGNALS[kind].format(self.drives[drive])
        others = (*(f"error_{output}" for output in self.outputs), *self.derived)
        return others[index - len(self.drives) * SLOTS_PER_DRIVE]

    def violation(self, cause: int, slot: int) -> str:
        signal = self.signal(Cause(cause), slot) if slot != NO_INDEX else ""
        return _WORDS[Cause(cause)] + (f" ({signal})" if signal else "")

    def intervention(
        self, cause: float, reaction: float, index: float, value: float, limit: float
    ) -> Message:
        """One row of the guard's events."""
        known = Cause(int(cause))
        signal = self.signal(known, int(index))
        figures = f": {signal} = {value:.4g}, limit {limit:.4g}" if value != limit else f" ({signal})"
        return {
            "kind": "intervention",
            "cause": known.name.lower(),
            "reaction": Reaction(int(reaction)).name.lower(),
            "signal": signal,
            "value": value,
            "limit": limit,
            "text": _WORDS[known] + (figures if signal else ""),
        }
