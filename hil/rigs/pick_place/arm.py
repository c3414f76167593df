"""A two-link arm in the horizontal plane, with a point payload at its tip.

    M(q) q'' + c(q, q') + friction(q') = torque

The controller and the plant use these same functions, each with its own values. Joint 0 is the shoulder,
measured from the x axis; joint 1 is the elbow, measured from the upper arm.
"""

from math import cos, sin, tanh
from typing import Any

import numpy as np

from firmware_bridge.drives import Array
from safety.core.records import Record
from safety.limits import NonNegative, Number, Positive, Table

Pair = tuple[float, float]


class Joint(Table):
    """A geared servo, seen from its output, and the link that it turns."""

    length_m: Positive
    mass_kg: Positive
    centre_m: NonNegative  # from the joint to the link's centre of mass
    inertia_kg_m2: Positive  # about that centre
    rotor_inertia_kg_m2: NonNegative
    friction_nm: NonNegative
    viscous_nm_s_rad: NonNegative
    torque_constant_nm_a: Positive
    resistance_ohm: Positive
    current_max_a: Positive


class Model(Table):
    shoulder: Joint
    elbow: Joint
    payload_kg: NonNegative
    payload_spread_kg: NonNegative = 0.0  # each part is up to this much lighter or heavier
    pick_m: tuple[Number, Number]
    place_m: tuple[Number, Number]
    # The gripper acts once the tip is this near a station and this slow.
    grip_radius_m: Positive
    grip_speed_m_s: Positive
    friction_fade_rad_s: Positive
    current_lag_s: Positive
    dc_voltage_v: Positive
    braking_rad_s2: Positive
    workspace_look_ahead_s: NonNegative
    encoder_step_rad: NonNegative = 0.0
    speed_noise_rad_s: NonNegative = 0.0


def constants(model: Model) -> dict[str, Any]:
    upper, fore = model.shoulder, model.elbow
    each = {key: np.array([getattr(upper, key), getattr(fore, key)]) for key in Joint.model_fields}
    own = each["inertia_kg_m2"] + each["mass_kg"] * each["centre_m"] ** 2
    return each | {
        "upper_inertia": own[0] + fore.mass_kg * upper.length_m**2,
        "fore_inertia": own[1],
        "coupling": fore.mass_kg * upper.length_m * fore.centre_m,
    }


def inertia(k: Record, payload: float, elbow: float) -> tuple[float, float, float, float]:
    """M11, M12 and M22, and the factor h of the Coriolis terms."""
    fore = k.fore_inertia + payload * k.length_m[1] ** 2
    upper = k.upper_inertia + payload * k.length_m[0] ** 2
    coupling = k.coupling + payload * k.length_m[0] * k.length_m[1]
    along = coupling * cos(elbow)
    m11 = upper + fore + 2.0 * along + k.rotor_inertia_kg_m2[0]
    return m11, fore + along, fore + k.rotor_inertia_kg_m2[1], coupling * sin(elbow)


def rigid_torque(k: Record, payload: float, elbow: float, speed: Pair, acceleration: Pair) -> Pair:
    """M q'' + c"""
    m11, m12, m22, h = inertia(k, payload, elbow)
    return (
        m11 * acceleration[0] + m12 * acceleration[1] - h * speed[1] * (2.0 * speed[0] + speed[1]),
        m12 * acceleration[0] + m22 * acceleration[1] + h * speed[0] * speed[0],
    )


def torque_per_kg(k: Record, elbow: float, speed: Pair, acceleration: Pair) -> Pair:
    """What each kilogram of payload adds, as the dynamics are linear in it."""
    loaded = rigid_torque(k, 1.0, elbow, speed, acceleration)
    empty = rigid_torque(k, 0.0, elbow, speed, acceleration)
    return loaded[0] - empty[0], loaded[1] - empty[1]


def direction(p: Record, speed: float) -> float:
    return tanh(speed / p.model.friction_fade_rad_s)


def friction(p: Record, joint: int, speed: float) -> float:
    return float(p.fixed.friction_nm[joint] * direction(p, speed) + p.fixed.viscous_nm_s_rad[joint] * speed)


def accelerate(k: Record, payload: float, elbow: float, speed: Pair, torque: Pair) -> Pair:
    """q'' = M⁻¹ (torque - c), where `torque` is what friction leaves."""
    m11, m12, m22, h = inertia(k, payload, elbow)
    first = torque[0] + h * speed[1] * (2.0 * speed[0] + speed[1])
    second = torque[1] - h * speed[0] * speed[0]
    determinant = m11 * m22 - m12 * m12
    return (m22 * first - m12 * second) / determinant, (m11 * second - m12 * first) / determinant


def tip_motion(k: Record, angle: Array, speed: Array) -> tuple[float, float, float, float]:
    """The tip's x and y, and their rates."""
    upper_x, upper_y = k.length_m[0] * cos(angle[0]), k.length_m[0] * sin(angle[0])
    fore_x, fore_y = k.length_m[1] * cos(angle[0] + angle[1]), k.length_m[1] * sin(angle[0] + angle[1])
    turning = speed[0] + speed[1]
    rate_x, rate_y = -upper_y * speed[0] - fore_y * turning, upper_x * speed[0] + fore_x * turning
    return upper_x + fore_x, upper_y + fore_y, rate_x, rate_y


def grips(p: Record, angle: Array, speed: Array, holding: float) -> float:
    """1 while the gripper holds a part: it closes at the pick station and opens at the place station."""
    x, y, rate_x, rate_y = tip_motion(p.fixed, angle, speed)
    station = p.model.place_m if holding else p.model.pick_m
    near = (x - station[0]) ** 2 + (y - station[1]) ** 2 < p.model.grip_radius_m**2
    return 1.0 - holding if near and rate_x**2 + rate_y**2 < p.model.grip_speed_m_s**2 else holding


def pose_at(model: Model, point: Pair) -> Array:
    """The joint angles, with the elbow's positive, that put the tip at a point or nearest to it."""
    upper, fore = model.shoulder.length_m, model.elbow.length_m
    elbow = np.arccos(np.clip((np.hypot(*point) ** 2 - upper**2 - fore**2) / (2 * upper * fore), -1, 1))
    shoulder = np.arctan2(point[1], point[0]) - np.arctan2(fore * np.sin(elbow), upper + fore * np.cos(elbow))
    return np.array([shoulder, elbow])


def tip_of(model: Model, poses: Array) -> Array:
    """The tip's x and y for each row of joint angles."""
    headings = np.cumsum(poses, axis=-1)
    lengths = np.array([model.shoulder.length_m, model.elbow.length_m])
    return np.stack([np.cos(headings) @ lengths, np.sin(headings) @ lengths], axis=-1)
