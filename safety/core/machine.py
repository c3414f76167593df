"""The state machine. Checks call `report`; only the functions here change the state."""

from safety.core.codes import NO_INDEX, Cause, Reaction, State
from safety.core.records import EVENT_CAPACITY, Record


def is_armed(g: Record) -> bool:
    return bool(g.state != State.DISARMED and g.state != State.STOPPED)


def enter(g: Record, state: int) -> None:
    g.state = state
    g.in_state_s = 0.0


def note(g: Record, cause: int, reaction: int, index: int, value: float, limit: float) -> None:
    """Queue an event for the record. `index` is a slot, drive, level output or observation, by cause."""
    # The last row is kept for a stop, because the latch file is written from its event.
    if g.event_count < (EVENT_CAPACITY if reaction >= Reaction.BRAKE else EVENT_CAPACITY - 1):
        g.events[g.event_count, 0] = cause
        g.events[g.event_count, 1] = reaction
        g.events[g.event_count, 2] = index
        g.events[g.event_count, 3] = value
        g.events[g.event_count, 4] = limit
        g.event_count += 1


def report(g: Record, cause: int, index: int, value: float, limit: float) -> None:
    """React to a reason to stop. The first cause is the one latched; a later one can only cut the torque."""
    if not is_armed(g) and cause != Cause.EMERGENCY_STOP:
        return
    brake = g.reaction[cause] == Reaction.BRAKE and g.state != State.ARMING
    if brake and g.latch != Cause.NONE:
        return
    note(g, cause, Reaction.BRAKE if brake else Reaction.TORQUE_OFF, index, value, limit)
    g.interventions += 1
    if g.latch == Cause.NONE:
        g.latch = cause
    if not brake:
        enter(g, State.STOPPED)
    elif g.state == State.RUNNING:
        enter(g, State.STOPPING)


def at_standstill(g: Record, x: Record) -> bool:
    still = g.violation != Cause.FEEDBACK_STALE and g.violation != Cause.FEEDBACK_INVALID
    for drive in range(len(g.standstill)):
        still = still and abs(x.drives.speed[drive]) <= g.standstill[drive]
    return bool(still)


def arm(g: Record, x: Record, flying: bool) -> bool:
    """Begin to enable the drives, if nothing is latched or wrong, and the rig is still or may fly."""
    if g.state != State.DISARMED or g.violation != Cause.NONE or not (flying or at_standstill(g, x)):
        return False
    enter(g, State.ARMING)
    g.primed = 0.0  # the shaft may have been turned by hand
    return True


def stop(g: Record) -> None:
    """Ramp down and disarm, without a latch."""
    if g.state == State.RUNNING:
        enter(g, State.STOPPING)
    elif g.state == State.ARMING:
        disarm(g)


def disarm(g: Record) -> None:
    """Torque off now. A latch that is already set stays."""
    enter(g, State.DISARMED if g.latch == Cause.NONE else State.STOPPED)


def reset(g: Record) -> bool:
    """Clear the latch unless its cause persists, and let a locked-out residual return. Never arms."""
    if g.latch != Cause.NONE:
        if is_armed(g) or g.violation != Cause.NONE:
            return False
        g.latch = Cause.NONE
        disarm(g)
    g.locked_out = 0
    g.fallbacks = 0.0
    return True


def advance(g: Record, x: Record) -> None:
    """Take the transitions that time and feedback bring about."""
    g.in_state_s += x.dt
    if g.state == State.ARMING:
        enabled = True
        for drive in range(len(g.standstill)):
            enabled = enabled and x.drives.enabled[drive] == 1.0
        if enabled:
            enter(g, State.RUNNING)
            x.arming += 1.0
        elif g.in_state_s > g.arming_s:
            report(g, Cause.ARMING_FAILED, NO_INDEX, g.in_state_s, g.arming_s)
    elif g.state == State.STOPPING:
        if at_standstill(g, x):
            disarm(g)
        elif g.in_state_s > g.stop_deadline_s:
            report(g, Cause.BRAKING_FAILED, NO_INDEX, g.in_state_s, g.stop_deadline_s)
    x.running = 1.0 if g.state == State.RUNNING else 0.0
