"""What learners maximise. The functions take scalars or arrays, and can be called from compiled code."""

from typing import NamedTuple, TypeVar

from firmware_bridge.drives import Array
from hil.rigs.rig import Rig

Value = TypeVar("Value", float, Array)

# A torque step of this share of the command limit, every tick, costs as much as an error of `error_scale`.
ROUGHNESS_SCALE = 0.01


class Weights(NamedTuple):
    """The rig's [reward] weights, each already divided by its scale."""

    error: float
    loss: float
    roughness: float
    intervention: float
    tripped: float  # the cost of each hold that a trip forfeits


def reward_weights(rig: Rig) -> Weights:
    settings = rig.config.reward
    error = settings.tracking / settings.error_scale
    # No run goes on beyond its following error, so a tripped hold costs more than any tracking can.
    worst_error = max(limits.following_error for limits in rig.limits.outputs.values())
    others = settings.energy + settings.smoothness + settings.interventions
    return Weights(
        error=error,
        loss=settings.energy / settings.loss_scale_w,
        roughness=settings.smoothness / ROUGHNESS_SCALE,
        intervention=settings.interventions,
        tripped=(error + others / settings.error_scale) * worst_error + 1.0,
    )


def hold_reward(
    weights: Weights, ticks: Value, error: Value, loss_w: Value, roughness: Value, interventions: Value
) -> Value:
    """From how much the fields of `hil.totals` and the guard's `interventions` grew over one hold.

    It is the negative mean cost of a tick: about -1 at an error of `error_scale`, whatever the hold and rate.
    """
    summed = weights.error * error + weights.loss * loss_w + weights.roughness * roughness
    reward: Value = -summed / (ticks + (ticks == 0)) - weights.intervention * interventions
    return reward


def trip_reward(weights: Weights, holds_ahead: float) -> float:
    """To add to the hold in which the supervisor stops the rig, or ending early would pay.

    `holds_ahead` is what the learner still counts: the rest of the episode, or 1 / (1 - discount).
    """
    return -weights.tripped * max(holds_ahead, 1.0)
