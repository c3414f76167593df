"""One machine on a shaft, under a speed loop over torque. It needs nothing but a torque command."""

from math import copysign
from typing import Any

from pydantic import Field

from firmware_bridge.drives import Array
from hil.rigs.drivetrain import common, values
from hil.rigs.drivetrain.common import clip, derive_motion, integrate
from hil.rigs.drivetrain.values import Load, Machine, Shaft, flux_ceiling
from hil.rigs.kind import Level, RigKind, Signal
from safety.core.records import Record
from safety.limits import NonNegative, Number, Positive, Table

PREVIEW_S = (0.1, 0.5, 1.5)
FRICTION_FADE_RAD_S = 0.5


class Model(Table):
    motor: Machine
    load_inertia_kg_m2: Positive
    friction_nm: NonNegative
    viscous_nm_s_rad: NonNegative
    drag_nm_s2_rad2: NonNegative
    dc_voltage_v: Positive
    metres_per_radian: Positive  # turns a trace in km/h into shaft speed
    braking_rad_s2: Positive
    load_torque_nm: Number = 0.0
    dc_resistance_ohm: NonNegative = 0.0
    speed_noise_rad_s: NonNegative = 0.0
    shaft: Shaft = Field(default_factory=Shaft)


class Gains(Table):
    kp_nm_s_rad: NonNegative
    ki_nm_rad: NonNegative
    torque_max_nm: Positive
    # Feedforward from the reference's acceleration, its direction, and its speed.
    inertia_kg_m2: NonNegative = 0.0
    friction_nm: NonNegative = 0.0
    viscous_nm_s_rad: NonNegative = 0.0


def constants(model: Model) -> dict[str, Any]:
    load = Load(
        mass=model.load_inertia_kg_m2,
        ratio=(1.0,),
        friction=model.friction_nm,
        friction_fade=FRICTION_FADE_RAD_S,
        viscous=model.viscous_nm_s_rad,
        drag=model.drag_nm_s2_rad2,
        constant=model.load_torque_nm,
        speed_noise=model.speed_noise_rad_s,
    )
    return values.constants((model.motor,), load, model.dc_voltage_v)


def unlimited_torque(p: Record, x: Record, m: Record) -> float:
    gains, reference = p.gains, x.reference[0]
    load = gains.friction_nm * clip(reference / FRICTION_FADE_RAD_S, 1.0) + gains.viscous_nm_s_rad * reference
    ahead = gains.inertia_kg_m2 * x.reference_rate[0] + load
    return float(gains.kp_nm_s_rad * (reference - x.output[0]) + m.integral + ahead)


def speed_law(p: Record, x: Record, m: Record, u: Array, base: Array) -> None:
    base[0] = clip(unlimited_torque(p, x, m), p.gains.torque_max_nm)


def update(p: Record, x: Record, m: Record, u: Array) -> None:
    step = p.gains.ki_nm_rad * (x.reference[0] - x.output[0]) * x.dt
    m.integral = integrate(m.integral, step, unlimited_torque(p, x, m), p.gains.torque_max_nm)
    m.torque = u[0]


def to_commands(p: Record, x: Record, u: Array, command: Record) -> None:
    command.torque[0] = u[0]
    command.flux[0] = flux_ceiling(p.fixed, 0, x.output[0])


def observe(p: Record, x: Record, m: Record, observation: Array) -> None:
    observation[0] = m.torque
    observation[1] = x.output[0]
    observation[2] = x.reference[0] - x.output[0]
    observation[3] = m.integral
    for index in range(len(PREVIEW_S)):
        observation[4 + index] = (x.preview[index, 0] - x.reference[0]) / PREVIEW_S[index]


def brake(p: Record, x: Record, command: Record) -> None:
    """A constant deceleration that tapers off near rest."""
    speed = x.output[0]
    command.torque[0] = (
        -copysign(min(2.0 * abs(speed) + 0.5, p.model.braking_rad_s2), speed) / p.fixed.per_mass
    )
    command.flux[0] = flux_ceiling(p.fixed, 0, speed)


KIND = RigKind(
    name="single-drive",
    model=Model,
    gains=Gains,
    drives=("motor",),
    outputs=(Signal("speed", "rad/s", 100),),
    levels=(Level("speed", (Signal("torque", "N·m", 20),), speed_law),),
    observation=(
        Signal("previous_torque", "N·m", 10),
        Signal("speed", "rad/s", 100),
        Signal("error", "rad/s", 2),
        Signal("integral", "N·m", 5),
        *(Signal(f"slope_{round(1000 * ahead)}ms", "rad/s²", 5) for ahead in PREVIEW_S),
    ),
    memory=(Signal("integral", "N·m"), Signal("torque", "N·m")),
    preview_s=PREVIEW_S,
    constants=constants,
    derive=derive_motion,
    observe=observe,
    update=update,
    to_commands=to_commands,
    brake=brake,
    plants=common.plants(1, constants),
    reference=common.speed_reference,
    metres_per_radian=lambda model: model.metres_per_radian,
    training_reference=common.holds_and_ramps,
    reachable_rate=common.reachable_rate,
    review=common.review,
)
