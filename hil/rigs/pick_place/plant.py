"""The simulated robot: current loops with a lag, the arm, a gripper whose parts vary, and encoders."""

from math import ceil, exp, floor
from typing import Any

from firmware_bridge.drives import Array
from hil.rigs.kind import PlantModel
from hil.rigs.noise import normal, uniform
from hil.rigs.pick_place import arm
from hil.rigs.pick_place.arm import Model, Pair, accelerate, friction, grips
from safety.core.records import Record

AMBIENT_C = 25.0
STEP_MAX_S = 0.0025


def state(model: Model) -> dict[str, Any]:
    """Empty and at rest at the place station, where a cycle ends."""
    still = {"speed": [0.0, 0.0], "current": [0.0, 0.0]}
    return still | {"angle": arm.pose_at(model, model.place_m), "holding": 0.0, "payload": 0.0}


def constants(model: Model) -> dict[str, Any]:
    """Near rest, friction is a stiff damper, which limits the step."""
    k = arm.constants(model)
    damping = k["friction_nm"] / model.friction_fade_rad_s + k["viscous_nm_s_rad"]
    fastest = float(max(damping / (k["inertia_kg_m2"] + k["rotor_inertia_kg_m2"])))
    return k | {"step_s": 1 / max(1 / STEP_MAX_S, fastest)}


def acceleration_of(q: Record, z: Record, elbow: float, speed: Pair, torque: Pair) -> Pair:
    net = (torque[0] - friction(q, 0, speed[0]), torque[1] - friction(q, 1, speed[1]))
    return accelerate(q.fixed, z.payload, elbow, speed, net)


def drive_joint(q: Record, z: Record, joint: int, wanted_nm: float, decay: float, dt: float) -> float:
    """Advance one current loop, and return its mean torque over the step."""
    k = q.fixed
    limit = k.current_max_a[joint]
    wanted = min(max(wanted_nm / k.torque_constant_nm_a[joint], -limit), limit)
    gap = z.current[joint] - wanted
    mean = wanted + gap * (1.0 - decay) * q.model.current_lag_s / dt
    z.current[joint] = wanted + gap * decay if abs(gap) > 1e-12 else wanted
    z.loss_j += 1.5 * k.resistance_ohm[joint] * mean * mean * dt
    return float(mean * k.torque_constant_nm_a[joint])


def step(q: Record, z: Record, command: Record, dt: float) -> None:
    """The explicit midpoint rule."""
    steps = ceil(dt / q.fixed.step_s - 1e-9)
    if steps == 0:
        return
    dt /= steps
    decay = exp(-dt / q.model.current_lag_s)
    for _ in range(steps):
        torque = (
            drive_joint(q, z, 0, command.torque[0], decay, dt),
            drive_joint(q, z, 1, command.torque[1], decay, dt),
        )
        first = acceleration_of(q, z, z.angle[1], (z.speed[0], z.speed[1]), torque)
        speed = (z.speed[0] + 0.5 * dt * first[0], z.speed[1] + 0.5 * dt * first[1])
        middle = acceleration_of(q, z, z.angle[1] + 0.5 * dt * z.speed[1], speed, torque)
        for joint in range(2):
            z.angle[joint] += dt * speed[joint]
            z.speed[joint] += dt * middle[joint]
            # A speed left to decay for ever reaches subnormal numbers, which are slow.
            if abs(z.speed[joint]) < 1e-30:
                z.speed[joint] = 0.0
            z.loss_j += friction(q, joint, speed[joint]) * speed[joint] * dt
    holding = grips(q, z.angle, z.speed, z.holding)
    if holding != z.holding:
        part = q.model.payload_kg + q.model.payload_spread_kg * (2.0 * uniform(z) - 1.0)
        z.holding, z.payload = holding, holding * max(part, 0.0)


def sense(q: Record, z: Record, drives: Record, truth: Array) -> None:
    count = q.model.encoder_step_rad
    for joint in range(2):
        truth[joint] = z.angle[joint]
        drives.position[joint] = count * floor(z.angle[joint] / count + 0.5) if count else z.angle[joint]
        drives.speed[joint] = z.speed[joint] + q.model.speed_noise_rad_s * normal(z)
        drives.torque[joint] = z.current[joint] * q.fixed.torque_constant_nm_a[joint]
        drives.current_q[joint], drives.current[joint] = z.current[joint], abs(z.current[joint])
        drives.dc_voltage[joint], drives.temperature[joint] = q.model.dc_voltage_v, AMBIENT_C


RIGID = PlantModel(state, step, sense, constants)
