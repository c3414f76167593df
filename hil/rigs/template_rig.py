"""Your rig: its plant and its base laws. As written, one servo that turns a flywheel under a PI speed loop.

Each law fills in its results and returns nothing. The arguments are records, with a field for each name:

    p   what the controller believes: p.model and p.gains, from the rig file
    x   this tick: x.dt, x.reference, x.reference_rate, x.output, and x.drives.speed, .position, .torque, ...
    m   the controller's memory, zero at each arming
    u   the outputs of all levels, top level first, with the residual and the feedforward added
    q   the simulated plant's true values: q.model, which is [model] with [plant.model] on top
    z   the simulated plant's state
"""

from math import tanh
from typing import Any

from firmware_bridge.drives import Array
from hil.rigs import moves
from hil.rigs.kind import Level, PlantModel, RigKind, Signal
from hil.rigs.noise import normal
from safety.core.records import Record
from safety.limits import NonNegative, Positive, Table


class Model(Table):
    """The keys of [model] in the rig file."""

    inertia_kg_m2: Positive
    friction_nm: NonNegative
    torque_constant_nm_a: Positive
    resistance_ohm: Positive
    dc_voltage_v: Positive
    speed_noise_rad_s: NonNegative = 0.0


class Gains(Table):
    """The keys of [gains]. A policy fits only the gains that it was trained with."""

    kp_nm_s_rad: Positive
    ki_nm_rad: NonNegative
    torque_max_nm: Positive
    braking_nm: Positive


def acceleration(model: Record, speed: float, torque: float) -> float:
    return float((torque - model.friction_nm * tanh(speed)) / model.inertia_kg_m2)


def loss_w(model: Record, torque: float) -> float:
    return float(1.5 * model.resistance_ohm * (torque / model.torque_constant_nm_a) ** 2)


def state(model: Model) -> dict[str, Any]:
    """The fields of z, each with its first value."""
    return {"angle": 0.0, "speed": 0.0, "torque": 0.0}


def step(q: Record, z: Record, command: Record, dt: float) -> None:
    """Advance the plant by dt. Take several smaller steps if it has anything faster than a tick."""
    z.torque = command.torque[0]
    z.speed += acceleration(q.model, z.speed, z.torque) * dt
    z.angle += z.speed * dt
    z.loss_j += loss_w(q.model, z.torque) * dt


def sense(q: Record, z: Record, drives: Record, truth: Array) -> None:
    """What each drive reports, and the true outputs, which only the scores see."""
    truth[0] = z.speed
    drives.speed[0] = z.speed + q.model.speed_noise_rad_s * normal(z)
    drives.position[0], drives.torque[0] = z.angle, z.torque
    drives.current[0] = abs(z.torque) / q.model.torque_constant_nm_a
    drives.dc_voltage[0], drives.temperature[0] = q.model.dc_voltage_v, 25.0


def derive(p: Record, x: Record) -> None:
    """From the drives' feedback to the outputs. The supervisor checks the speed against the acceleration."""
    x.output[0] = x.drives.speed[0]
    x.output_rate[0] = x.expected_acceleration[0] = acceleration(p.model, x.output[0], x.drives.torque[0])
    x.loss_w = loss_w(p.model, x.drives.torque[0])


def speed_law(p: Record, x: Record, m: Record, u: Array, base: Array) -> None:
    """One level of the cascade. It runs twice a tick, so it must leave m alone."""
    torque = p.gains.kp_nm_s_rad * (x.reference[0] - x.output[0]) + m.integral
    base[0] = min(max(torque, -p.gains.torque_max_nm), p.gains.torque_max_nm)


def update(p: Record, x: Record, m: Record, u: Array) -> None:
    """Advance the memory, once a tick."""
    integral = m.integral + p.gains.ki_nm_rad * (x.reference[0] - x.output[0]) * x.dt
    m.integral = min(max(integral, -p.gains.torque_max_nm), p.gains.torque_max_nm)


def to_commands(p: Record, x: Record, u: Array, command: Record) -> None:
    """From the levels to each drive. An induction machine also needs a command.flux, or it stays off."""
    command.torque[0] = u[0]


def brake(p: Record, x: Record, command: Record) -> None:
    """The supervisor's way to a standstill, from feedback alone."""
    command.torque[0] = -p.gains.braking_nm * tanh(x.drives.speed[0] / 5.0)


def observe(p: Record, x: Record, m: Record, observation: Array) -> None:
    """What the actor sees: one value for each signal of `observation` below."""
    observation[0] = x.output[0]
    observation[1] = x.reference[0] - x.output[0]
    observation[2] = x.reference_rate[0]
    observation[3] = m.integral


# A signal is a name, a unit and its usual size. An absolute β is a share of a level output's size.
KIND = RigKind(
    name="my-rig",
    model=Model,
    gains=Gains,
    drives=("motor",),
    outputs=(Signal("speed", "rad/s", 100),),
    levels=(Level("speed", (Signal("torque", "N·m", 5),), speed_law),),
    observation=(
        Signal("speed", "rad/s", 100),
        Signal("error", "rad/s", 3),
        Signal("reference_rate", "rad/s²", 20),
        Signal("integral", "N·m", 1),
    ),
    memory=(Signal("integral", "N·m"),),
    derive=derive,
    observe=observe,
    update=update,
    to_commands=to_commands,
    brake=brake,
    plants={"simple": PlantModel(state, step, sense)},
    reference=moves.load_moves,
    training_reference=moves.random_moves,
    # True compiles the laws with numba. False runs them as they are: far slower, but with any Python in them.
    compiled=True,
)
