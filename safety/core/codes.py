"""The vocabulary of states, causes and reactions. Run logs store these numbers: never renumber them."""

from enum import IntEnum


class State(IntEnum):
    DISARMED = 0
    ARMING = 1  # enabling the drives at zero torque
    RUNNING = 2
    STOPPING = 3  # on the braking ramp
    STOPPED = 4  # torque off and latched


class Reaction(IntEnum):
    NOTE = 0
    FADE = 1  # the residual's authority fades out
    BASE_ONLY = 2  # it is withdrawn at once
    BRAKE = 3
    TORQUE_OFF = 4


class Cause(IntEnum):
    NONE = 0
    # Watched on each drive, in the order of their slots.
    CURRENT = 1
    TORQUE = 2
    SPEED = 3
    POSITION = 4
    DC_VOLTAGE = 5
    TEMPERATURE = 6
    I2T = 7
    FEEDBACK_JUMP = 8
    FEEDBACK_FROZEN = 9
    FEEDBACK_SIGN = 10
    FEEDBACK_STALE = 11
    DRIVE_FAULT = 12
    DRIVE_DISABLED = 13
    # Other stops.
    FOLLOWING_ERROR = 20
    RIG_LIMIT = 21
    FEEDBACK_INVALID = 22
    LINK = 23
    LOOP_LOST = 24
    BASE_FAILED = 25
    SUPERVISOR_LATE = 26
    ARMING_FAILED = 27
    BRAKING_FAILED = 28
    EMERGENCY_STOP = 29
    # The residual loses authority.
    ACTOR_FAILED = 40
    OUT_OF_BOUNDS = 41
    COMMAND_MISMATCH = 42
    LOOK_AHEAD = 43
    UNFAMILIAR = 44
    TRACKING = 45
    # Recorded only.
    TORQUE_CLIPPED = 60
    SLEW_CLIPPED = 61
    REPEATED_FALLBACKS = 62


CAUSE_COUNT = max(Cause) + 1
SLOTS_PER_DRIVE = int(Cause.DRIVE_DISABLED)
NO_INDEX = -1
