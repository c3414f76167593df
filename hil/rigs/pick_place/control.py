"""Computed-torque control as a cascade of two levels, and what the supervisor and the actor see of the arm.

    reference velocity  v = r' + kp (r - q)
    torque                = M(q) (r'' + kv (v - q')) + c(q, q') + friction(r')

With an exact model the error obeys e'' + kv e' + kv kp e = 0. The base assumes the nominal payload whenever
the gripper holds a part; the estimate is for the actor alone.
"""

from firmware_bridge.drives import Array
from hil.rigs.kind import Signal
from hil.rigs.pick_place import estimate
from hil.rigs.pick_place.arm import (
    accelerate,
    direction,
    friction,
    grips,
    rigid_torque,
    tip_motion,
    torque_per_kg,
)
from hil.rigs.pick_place.estimate import update_estimates
from safety.core.records import Record
from safety.limits import Positive, Table

JOINTS = ("shoulder", "elbow")
# The brake's deceleration tapers off with this time constant.
BRAKE_TAPER_S = 0.04


class Gains(Table):
    kp_per_s: Positive
    kv_per_s: Positive


def per_joint(name: str, unit: str, shoulder: float, elbow: float) -> tuple[Signal, Signal]:
    return Signal(f"shoulder_{name}", unit, shoulder), Signal(f"elbow_{name}", unit, elbow)


MEMORY = (Signal("holding"), *per_joint("torque", "N·m", 1, 1), *estimate.MEMORY)
OBSERVATION = (
    *per_joint("angle", "rad", 1, 1),
    *per_joint("speed", "rad/s", 2, 2),
    *per_joint("error", "rad", 0.01, 0.01),
    *per_joint("speed_error", "rad/s", 0.1, 0.1),
    *per_joint("previous_torque", "N·m", 20, 8),
    *per_joint("reference_acceleration", "rad/s²", 6, 6),
    *per_joint("missing_torque", "N·m", 4, 2),
    Signal("payload_estimate", "kg", 2),
)


def velocity_law(p: Record, x: Record, m: Record, u: Array, base: Array) -> None:
    for joint in range(2):
        base[joint] = x.reference_rate[joint] + p.gains.kp_per_s * (x.reference[joint] - x.output[joint])


def torque_law(p: Record, x: Record, m: Record, u: Array, base: Array) -> None:
    speed, kv = (x.output_rate[0], x.output_rate[1]), p.gains.kv_per_s
    wanted = (
        x.reference_acceleration[0] + kv * (u[0] - speed[0]),
        x.reference_acceleration[1] + kv * (u[1] - speed[1]),
    )
    torque = rigid_torque(p.fixed, m.holding * p.model.payload_kg, x.output[1], speed, wanted)
    for joint in range(2):
        base[2 + joint] = torque[joint] + friction(p, joint, x.reference_rate[joint])


def update(p: Record, x: Record, m: Record, u: Array) -> None:
    update_estimates(p, x, m)
    holding = grips(p, x.output, x.output_rate, m.holding)
    if holding != m.holding:
        m.holding, m.payload, m.payload_weight = holding, holding * p.model.payload_kg, 0.0
    m.shoulder_torque, m.elbow_torque = u[2], u[3]


def to_commands(p: Record, x: Record, u: Array, command: Record) -> None:
    for joint in range(2):
        command.torque[joint], command.flux[joint] = u[2 + joint], 0.0


def observe(p: Record, x: Record, m: Record, observation: Array) -> None:
    """`missing_torque` is what the estimates say that the base lacks along the reference."""
    rate, acceleration = x.reference_rate, x.reference_acceleration
    per_kg = torque_per_kg(p.fixed, x.reference[1], (rate[0], rate[1]), (acceleration[0], acceleration[1]))
    surplus = m.payload - m.holding * p.model.payload_kg
    previous, more_friction = (m.shoulder_torque, m.elbow_torque), (m.shoulder_friction, m.elbow_friction)
    for joint in range(2):
        observation[joint] = x.output[joint]
        observation[2 + joint] = x.output_rate[joint]
        observation[4 + joint] = x.reference[joint] - x.output[joint]
        observation[6 + joint] = rate[joint] - x.output_rate[joint]
        observation[8 + joint] = previous[joint]
        observation[10 + joint] = acceleration[joint]
        observation[12 + joint] = surplus * per_kg[joint] + more_friction[joint] * direction(p, rate[joint])
    observation[14] = m.payload


def derive(p: Record, x: Record) -> None:
    k, d = p.fixed, x.drives
    rubbing = (friction(p, 0, d.speed[0]), friction(p, 1, d.speed[1]))
    # The supervisor does not know the gripper's state. An empty arm is the quicker to reach a limit.
    net = (d.torque[0] - rubbing[0], d.torque[1] - rubbing[1])
    expected = accelerate(k, 0.0, d.position[1], (d.speed[0], d.speed[1]), net)
    x.loss_w = 0.0
    for joint in range(2):
        x.output[joint], x.output_rate[joint] = d.position[joint], d.speed[joint]
        x.expected_acceleration[joint] = expected[joint]
        current = d.torque[joint] / k.torque_constant_nm_a[joint]
        x.loss_w += 1.5 * k.resistance_ohm[joint] * current * current + rubbing[joint] * d.speed[joint]
    tip = tip_motion(k, d.position, d.speed)
    for axis in range(2):
        x.derived[axis] = tip[axis]
        x.derived_ahead[axis] = tip[axis] + tip[2 + axis] * p.model.workspace_look_ahead_s


def brake(p: Record, x: Record, command: Record) -> None:
    """Slow both joints in proportion, so that the arm keeps to its path."""
    speed = (x.drives.speed[0], x.drives.speed[1])
    rate = 1.0 / max(BRAKE_TAPER_S, max(abs(speed[0]), abs(speed[1])) / p.model.braking_rad_s2)
    slowing = (-rate * speed[0], -rate * speed[1])
    torque = rigid_torque(p.fixed, 0.5 * p.model.payload_kg, x.drives.position[1], speed, slowing)
    for joint in range(2):
        command.torque[joint], command.flux[joint] = torque[joint], 0.0
