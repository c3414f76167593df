"""The values that describe a drivetrain, and the constants that its laws and plants share."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from safety.core.records import Record
from safety.limits import NonNegative, Positive, Table

# The flux ceiling leaves this share of the inverter's voltage to the back-EMF.
VOLTAGE_SHARE = 0.9


class Machine(Table):
    """An induction machine's T-equivalent circuit, and its inverter. Space vectors are peak-valued."""

    rs_ohm: Positive
    rr_ohm: Positive
    rm_ohm: Positive
    lm_h: Positive
    ls_h: Positive
    lr_h: Positive
    pole_pairs: Positive
    inertia_kg_m2: Positive
    current_max_a: Positive
    flux_max_vs: Positive
    thermal_k_w: NonNegative = 0.04
    thermal_time_s: Positive = 600.0

    @model_validator(mode="after")
    def _has_leakage(self) -> Self:
        if self.lm_h >= min(self.ls_h, self.lr_h):
            raise ValueError("lm_h must be below ls_h and lr_h, which include it")
        return self


class Shaft(Table):
    """Elasticity and backlash between the machines and the load, at the first machine. No stiffness is rigid."""

    stiffness_nm_rad: NonNegative = 0.0
    damping_nm_s_rad: NonNegative = 0.0
    backlash_rad: NonNegative = 0.0

    @model_validator(mode="after")
    def _backlash_needs_stiffness(self) -> Self:
        if self.backlash_rad and not self.stiffness_nm_rad:
            raise ValueError("backlash_rad needs a stiffness_nm_rad")
        return self


@dataclass(frozen=True)
class Load:
    """In the units of the rig's output: kg and N for a vehicle, kg m² and N·m for a shaft."""

    mass: float  # without the machines' own inertia
    ratio: Sequence[float]  # each machine's speed per unit of output
    friction: float
    friction_fade: float  # the speed over which friction changes sign
    viscous: float = 0.0
    friction_square: float = 0.0
    drag: float = 0.0
    constant: float = 0.0
    speed_noise: float = 0.0


def constants(machines: Sequence[Machine], load: Load, dc_voltage_v: float) -> dict[str, Any]:
    def each(name: str) -> Any:
        return np.array([getattr(machine, name) for machine in machines])

    rs, rr, rm, lm, ls, lr = map(each, ("rs_ohm", "rr_ohm", "rm_ohm", "lm_h", "ls_h", "lr_h"))
    pairs, coupling, ratio = each("pole_pairs"), lm / lr, np.array(load.ratio)
    rotor_mass = float(each("inertia_kg_m2") @ ratio**2)
    return vars(load) | {
        "ratio": ratio,
        "per_ratio": 1 / ratio,
        "rotor_mass": rotor_mass,
        "per_mass": 1 / (load.mass + rotor_mass),
        "rs": rs,
        "lm": lm,
        "per_lm": 1 / lm,
        "pairs": pairs,
        "coupling": coupling,
        "leakage": ls - coupling * lm,
        "rotor_rate": rr / lr,
        "rotor_loss": rr * coupling**2,
        "iron_loss": (pairs * coupling) ** 2 / rm,
        "torque_factor": 1.5 * pairs * coupling,
        "current_max": each("current_max_a"),
        "flux_max": each("flux_max_vs"),
        "flux_speed_max": VOLTAGE_SHARE * dc_voltage_v / sqrt(3) * coupling / pairs,
        "thermal_gain": each("thermal_k_w"),
        "thermal_rate": 1 / each("thermal_time_s"),
    }


def flux_ceiling(k: Record, machine: int, speed: float) -> float:
    """The rated flux, or less where the voltage would not suffice."""
    if abs(speed) * k.flux_max[machine] <= k.flux_speed_max[machine]:
        return float(k.flux_max[machine])
    return float(k.flux_speed_max[machine] / abs(speed))


def machine_loss(k: Record, machine: int, i_d: float, i_q: float, flux: float, speed: float) -> float:
    """1.5 (Rs (i_d² + i_q²) + Rr (i_q Lm/Lr)² + (Np ω ψ Lm/Lr)² / Rm)"""
    copper = k.rs[machine] * (i_d * i_d + i_q * i_q) + k.rotor_loss[machine] * i_q * i_q
    return float(1.5 * (copper + k.iron_loss[machine] * (speed * flux) ** 2))
