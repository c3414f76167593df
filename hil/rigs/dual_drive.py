"""Two induction machines geared to one vehicle, under velocity, split and flux control.

Equation numbers are those of Staessens, Lefebvre and Crevecoeur, Machines 11(3) 402, 2023.
"""

from math import copysign, inf, isfinite, sqrt
from typing import Any

import numpy as np
from pydantic import Field

from firmware_bridge.drives import Array
from hil.rigs.drivetrain import common, values
from hil.rigs.drivetrain.common import clip, derive_motion, integrate
from hil.rigs.drivetrain.values import Load, Machine, Shaft, flux_ceiling, machine_loss
from hil.rigs.kind import Level, RigKind, Signal
from safety.core.records import Record
from safety.limits import NonNegative, Number, Positive, Table

GRAVITY_M_S2 = 9.81
TORQUE, SPLIT, FLUX = 0, 1, 2
# Splits in hundredths. Beyond 0 to 100 the idle machine is switched off.
FIRST_ALONE, SECOND_ALONE, NOT_YET_FOUND = 110, -10, 0
SPLIT_TORQUES, SPLIT_SPEEDS = 512, 256
PREVIEW_S = (0.1, 0.5, 1.0, 1.5, 3.0)


class Model(Table):
    m1: Machine
    m2: Machine
    mass_kg: Positive
    wheel_radius_m: Positive
    final_ratio: Positive
    transmission_ratio: Positive
    wheel_inertia_kg_m2: NonNegative
    drivetrain_inertia_kg_m2: NonNegative
    drag_coefficient: NonNegative
    frontal_area_m2: NonNegative
    air_density_kg_m3: NonNegative
    rolling_coefficient: NonNegative
    rolling_coefficient_s2_m2: NonNegative
    dc_voltage_v: Positive
    flux_min_vs: Positive
    split_step_nm: Positive
    split_step_rad_s: Positive
    braking_m_s2: Positive
    grade: Number = 0.0
    dc_resistance_ohm: NonNegative = 0.0
    speed_noise_m_s: NonNegative = 0.0
    shaft: Shaft = Field(default_factory=Shaft)


class Gains(Table):
    kp_nm_s_m: NonNegative
    ki_nm_m: NonNegative
    torque_max_nm: Positive
    # Feedforward from the reference's acceleration, its direction, and its speed squared.
    inertia_nm_s2_m: NonNegative = 0.0
    friction_nm: NonNegative = 0.0
    drag_nm_s2_m2: NonNegative = 0.0


def plant_constants(model: Model) -> dict[str, Any]:
    """Eq. 15-18."""
    ratio, weight = model.final_ratio / model.wheel_radius_m, model.mass_kg * GRAVITY_M_S2
    rotating = model.wheel_inertia_kg_m2 / model.wheel_radius_m**2 + model.drivetrain_inertia_kg_m2 * ratio**2
    load = Load(
        mass=model.mass_kg + rotating,
        ratio=(ratio, ratio * model.transmission_ratio),
        friction=model.rolling_coefficient * weight,
        friction_square=model.rolling_coefficient_s2_m2 * weight,
        friction_fade=0.05,
        drag=0.5 * model.air_density_kg_m3 * model.drag_coefficient * model.frontal_area_m2,
        constant=model.grade * weight,
        speed_noise=model.speed_noise_m_s,
    )
    return values.constants((model.m1, model.m2), load, model.dc_voltage_v)


def controller_constants(model: Model) -> dict[str, Any]:
    k = plant_constants(model)
    return k | {
        # Eq. 21 at rest, and eq. 22.
        "k1": k["rs"] * k["per_lm"] ** 2,
        "k4": (k["rs"] + k["rotor_loss"]) / k["torque_factor"] ** 2,
        "rows_per_nm": 1 / model.split_step_nm,
        "columns_per_rad_s": 1 / model.split_step_rad_s,
        "splits": np.zeros((SPLIT_TORQUES, SPLIT_SPEEDS), np.int8),
    }


def unlimited_torque(p: Record, x: Record, m: Record) -> float:
    gains, reference = p.gains, x.reference[0]
    road = gains.friction_nm * clip(reference * 20.0, 1.0) + gains.drag_nm_s2_m2 * reference * abs(reference)
    ahead = gains.inertia_nm_s2_m * x.reference_rate[0] + road
    return float(gains.kp_nm_s_m * (reference - x.output[0]) + (m.integral + ahead))


def velocity_law(p: Record, x: Record, m: Record, u: Array, base: Array) -> None:
    base[TORQUE] = clip(unlimited_torque(p, x, m), p.gains.torque_max_nm)


def best_flux(p: Record, n: int, torque: float, speed: float) -> float:
    """Eq. 23, which is sqrt(|T|) (k4/k1)^(1/4) with eq. 21 and 22, between the floor and the ceiling."""
    k = p.fixed
    k1 = k.k1[n] + k.iron_loss[n] * speed * speed
    return min(max(sqrt(abs(torque) * sqrt(k.k4[n] / k1)), p.model.flux_min_vs), flux_ceiling(k, n, speed))


def best_split(p: Record, torque: float, speed: float) -> int:
    """The split with the least loss (eq. 20) within both current limits, or else with the least overload."""
    k = p.fixed
    best, best_overload, best_loss = FIRST_ALONE, inf, inf
    for percent in range(101):
        loss, overload = 0.0, 1.0
        for n in range(2):
            share = percent if n == 0 else 100 - percent
            if share > 0:
                machine_torque, machine_speed = torque * share / 100, speed * k.ratio[n] / k.ratio[0]
                flux = best_flux(p, n, machine_torque, machine_speed)
                i_d, i_q = flux * k.per_lm[n], machine_torque / (k.torque_factor[n] * flux)
                loss += machine_loss(k, n, i_d, i_q, flux, machine_speed)
                overload = max(overload, (i_d * i_d + i_q * i_q) / k.current_max[n] ** 2)
        if overload < best_overload or (overload == best_overload and loss < best_loss):
            best, best_overload, best_loss = percent, overload, loss
    return SECOND_ALONE if best == 0 else FIRST_ALONE if best == 100 else best


def split_law(p: Record, x: Record, m: Record, u: Array, base: Array) -> None:
    """A table over torque and speed, whose entries are worked out when first needed."""
    row = abs(u[TORQUE]) * p.fixed.rows_per_nm + 0.5
    column = abs(x.drives.speed[0]) * p.fixed.columns_per_rad_s + 0.5
    if row < SPLIT_TORQUES and column < SPLIT_SPEEDS:
        i, j = int(row), int(column)
        if p.fixed.splits[i, j] == NOT_YET_FOUND:
            p.fixed.splits[i, j] = best_split(p, i * p.model.split_step_nm, j * p.model.split_step_rad_s)
        base[SPLIT] = 0.01 * p.fixed.splits[i, j]
    else:
        finite = isfinite(row + column)
        base[SPLIT] = 0.01 * best_split(p, abs(u[TORQUE]), abs(x.drives.speed[0])) if finite else row + column


def torque_share(split: float, n: int) -> float:
    first = 0.0 if split < 0.0 else 1.0 if split > 1.0 else split
    return first if n == 0 else 1.0 - first


def is_off(split: float, n: int) -> bool:
    return split < 0.0 if n == 0 else split > 1.0


def flux_law(p: Record, x: Record, m: Record, u: Array, base: Array) -> None:
    for n in range(2):
        base[FLUX + n] = best_flux(p, n, u[TORQUE] * torque_share(u[SPLIT], n), x.drives.speed[n])


def to_commands(p: Record, x: Record, u: Array, command: Record) -> None:
    for n in range(2):
        command.torque[n] = u[TORQUE] * torque_share(u[SPLIT], n)
        flux = clip(u[FLUX + n], flux_ceiling(p.fixed, n, x.drives.speed[n]))
        command.flux[n] = 0.0 if is_off(u[SPLIT], n) else flux


def update(p: Record, x: Record, m: Record, u: Array) -> None:
    step = p.gains.ki_nm_m * (x.reference[0] - x.output[0]) * x.dt
    m.integral = integrate(m.integral, step, unlimited_torque(p, x, m), p.gains.torque_max_nm)
    m.torque, m.split = u[TORQUE], u[SPLIT]


def derive(p: Record, x: Record) -> None:
    derive_motion(p, x)
    x.derived[0] = x.smooth_speed[0] / p.fixed.ratio[0] - x.smooth_speed[1] / p.fixed.ratio[1]


def observe(p: Record, x: Record, m: Record, observation: Array) -> None:
    observation[0] = m.torque
    for n in range(2):
        observation[1 + n] = m.torque * torque_share(m.split, n)
        observation[3 + n] = 0.0 if is_off(m.split, n) else 1.0
        observation[5 + n] = x.drives.flux[n]
    observation[7] = x.output[0]
    observation[8] = x.reference[0]
    observation[9] = x.reference[0] - x.output[0]
    observation[10] = m.integral
    for index in range(len(PREVIEW_S)):
        observation[11 + index] = (x.preview[index, 0] - x.reference[0]) / PREVIEW_S[index]


def brake(p: Record, x: Record, command: Record) -> None:
    """A constant deceleration, shared by current rating, that tapers off over the last second."""
    k, speed = p.fixed, x.output[0]
    force = -copysign(min(abs(speed) + 0.05, p.model.braking_m_s2), speed) / k.per_mass
    for n in range(2):
        command.torque[n] = force * k.current_max[n] / (k.current_max[0] + k.current_max[1]) / k.ratio[n]
        command.flux[n] = best_flux(p, n, command.torque[n], x.drives.speed[n])


_PLAIN = (
    Signal("previous_torque", "N·m", 100),
    *(Signal(f"previous_torque_{name}", "N·m", 100) for name in ("m1", "m2")),
    *(Signal(f"on_{name}") for name in ("m1", "m2")),
    *(Signal(f"flux_{name}", "Vs") for name in ("m1", "m2")),
    Signal("speed", "m/s", 20),
    Signal("reference", "m/s", 20),
)

KIND = RigKind(
    name="dual-drive",
    model=Model,
    gains=Gains,
    drives=("m1", "m2"),
    outputs=(Signal("speed", "m/s", 20),),
    levels=(
        Level("velocity", (Signal("torque", "N·m", 280),), velocity_law),
        Level("split", (Signal("split"),), split_law),
        Level("flux", (Signal("flux_m1", "Vs"), Signal("flux_m2", "Vs")), flux_law, needs_flux_command=True),
    ),
    observation=(
        *_PLAIN,
        Signal("error", "m/s", 0.5),
        Signal("integral", "N·m", 50),
        *(Signal(f"slope_{round(1000 * ahead)}ms", "m/s²") for ahead in PREVIEW_S),
    ),
    plain_observation=tuple(signal.name for signal in _PLAIN),
    memory=(Signal("integral", "N·m"), Signal("torque", "N·m"), Signal("split")),
    derived=(Signal("speed_disagreement", "m/s"),),
    preview_s=PREVIEW_S,
    constants=controller_constants,
    derive=derive,
    observe=observe,
    update=update,
    to_commands=to_commands,
    brake=brake,
    plants=common.plants(2, plant_constants),
    reference=common.speed_reference,
    metres_per_radian=lambda model: model.wheel_radius_m / model.final_ratio,
    training_reference=common.holds_and_ramps,
    reachable_rate=common.reachable_rate,
    review=common.review,
)
