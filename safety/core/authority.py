"""How much of its bound the residual may use now, from 0 to 1, and likewise the feedforward."""

from safety.core.codes import NO_INDEX, Cause, Reaction, State
from safety.core.machine import note
from safety.core.records import Record


def doubt(g: Record, x: Record, cause: int, index: int, value: float, limit: float) -> None:
    """Take authority away. Doubts that follow each other within `calm_s` are one fallback."""
    if g.state != State.RUNNING:
        return
    reaction = g.reaction[cause]
    if reaction == Reaction.BASE_ONLY:
        x.authority = x.feedforward_authority = 0.0
    # The feedforward is not the actor's work, so the actor's own troubles leave it alone.
    if cause != Cause.ACTOR_FAILED and cause != Cause.UNFAMILIAR:
        g.feedforward_calm_for_s = 0.0
    if g.calm_for_s >= g.calm_s or (reaction == Reaction.BASE_ONLY and g.doubted != cause):
        note(g, cause, reaction, index, value, limit)
        g.doubted = cause
        g.interventions += 1
        g.fallbacks += 1.0
        if g.fallbacks > g.fallbacks_max and not g.locked_out:
            g.locked_out = 1
            note(g, Cause.REPEATED_FALLBACKS, Reaction.FADE, NO_INDEX, g.fallbacks, g.fallbacks_max)
    g.calm_for_s = 0.0


def approach(g: Record, value: float, target: float, dt: float) -> float:
    return float(min(max(target, value - dt / g.fade_s), value + dt / g.return_s))


def update_authority(g: Record, x: Record) -> None:
    """Fade out under doubt, and return only after a calm spell."""
    if g.state != State.RUNNING:
        x.authority = x.feedforward_authority = 0.0
        g.calm_for_s = g.feedforward_calm_for_s = g.calm_s
        return
    allowed = g.calm_for_s >= g.calm_s and not g.locked_out
    for drive in range(len(g.standstill)):
        allowed = allowed and abs(x.smooth_speed[drive]) <= g.speed_share * g.speed_max[drive]
    x.authority = approach(g, x.authority, g.authority_cap if allowed else 0.0, x.dt)
    allowed = g.feedforward_calm_for_s >= g.calm_s and not g.locked_out
    x.feedforward_authority = approach(
        g, x.feedforward_authority, g.feedforward_cap if allowed else 0.0, x.dt
    )
    g.calm_for_s += x.dt
    g.feedforward_calm_for_s += x.dt
    g.fallbacks = max(0.0, g.fallbacks - x.dt / g.fallback_memory_s)


def check_actor(g: Record, x: Record, answer: Record) -> None:
    """The observation is that of the last decision, so a doubt lasts as long as its action is held."""
    if answer.policy == 0.0:
        return
    if answer.actor_failed != 0.0:
        doubt(g, x, Cause.ACTOR_FAILED, NO_INDEX, answer.actor_failed, 0.0)
    for index in range(len(g.familiar_low)):
        value = answer.observation[index]
        if not g.familiar_low[index] <= value <= g.familiar_high[index]:
            limit = g.familiar_low[index] if value < g.familiar_low[index] else g.familiar_high[index]
            doubt(g, x, Cause.UNFAMILIAR, index, value, limit)
