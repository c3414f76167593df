"""Estimates of the payload and of friction, by least squares on the torque that the model leaves unexplained.

The two are told apart by the gripper: friction is fitted while it is empty, and the payload while it holds.
"""

from hil.rigs.kind import Signal
from hil.rigs.pick_place.arm import Pair, direction, friction, rigid_torque, torque_per_kg
from safety.core.records import Record

# The weight of the prior, in the units of the squared regressor times seconds.
PAYLOAD_PRIOR = 0.02
FRICTION_PRIOR = 0.05
# Friction is remembered over this much motion.
FRICTION_MEMORY_S = 3.0

MEMORY = (
    Signal("payload", "kg"),
    Signal("payload_weight"),
    *(Signal(f"{joint}_friction", "N·m") for joint in ("shoulder", "elbow")),
    *(Signal(f"{joint}_friction_weight") for joint in ("shoulder", "elbow")),
    *(Signal(f"{joint}_speed", "rad/s") for joint in ("shoulder", "elbow")),
    Signal("primed"),
)


def fit_friction(value: float, weight: float, sign: float, unexplained: float, dt: float) -> Pair:
    """One step of recursive least squares, which forgets only while the joint moves."""
    weight += sign * sign * dt * (1.0 - weight / FRICTION_MEMORY_S)
    return value + sign * (unexplained - sign * value) * dt / (weight + FRICTION_PRIOR), weight


def update_estimates(p: Record, x: Record, m: Record) -> None:
    """`m.payload` is in kilograms. The friction estimates are what each joint has beyond the model's."""
    k, d, dt = p.fixed, x.drives, x.dt
    if m.primed and dt > 0.0:
        speed = (0.5 * (d.speed[0] + m.shoulder_speed), 0.5 * (d.speed[1] + m.elbow_speed))
        # Differenced speed is noisy, and noise in a regressor biases the fit, so the payload's is weighed
        # by the reference's acceleration: an instrumental variable.
        measured = ((d.speed[0] - m.shoulder_speed) / dt, (d.speed[1] - m.elbow_speed) / dt)
        explained = rigid_torque(k, m.payload, d.position[1], speed, measured)
        shoulder = d.torque[0] - explained[0] - friction(p, 0, speed[0])
        elbow = d.torque[1] - explained[1] - friction(p, 1, speed[1])
        signs = (direction(p, speed[0]), direction(p, speed[1]))
        if m.holding:
            planned = (x.reference_acceleration[0], x.reference_acceleration[1])
            per_kg = torque_per_kg(k, d.position[1], speed, planned)
            shoulder -= signs[0] * m.shoulder_friction
            elbow -= signs[1] * m.elbow_friction
            m.payload_weight += (per_kg[0] ** 2 + per_kg[1] ** 2) * dt
            step = (per_kg[0] * shoulder + per_kg[1] * elbow) * dt / (m.payload_weight + PAYLOAD_PRIOR)
            m.payload = max(0.0, m.payload + step)
        else:
            m.shoulder_friction, m.shoulder_friction_weight = fit_friction(
                m.shoulder_friction, m.shoulder_friction_weight, signs[0], shoulder, dt
            )
            m.elbow_friction, m.elbow_friction_weight = fit_friction(
                m.elbow_friction, m.elbow_friction_weight, signs[1], elbow, dt
            )
    m.shoulder_speed, m.elbow_speed, m.primed = d.speed[0], d.speed[1], 1.0
