"""The load and the shaft (eq. 15-19 of Staessens et al. 2023, with drag and friction opposing motion)."""

from math import ceil, copysign, sqrt, tanh

from safety.core.records import Record


def load_force(k: Record, speed: float) -> float:
    # Beyond 20, tanh is 1 to the last bit.
    direction = copysign(1.0, speed) if abs(speed) > 20.0 * k.friction_fade else tanh(speed / k.friction_fade)
    friction = (k.friction + k.friction_square * speed * speed) * direction
    return float(friction + (k.viscous + k.drag * abs(speed)) * speed + k.constant)


def move(q: Record, z: Record, force: float, dt: float) -> None:
    """Advance the load under the machines' force."""
    if q.model.shaft.stiffness_nm_rad > 0.0:
        move_elastic(q, z, force, dt)
    else:
        z.speed += (force - load_force(q.fixed, z.speed)) * (q.fixed.per_mass * dt)
        z.rotor_speed = z.speed
        z.rotor_position += z.speed * dt


def move_elastic(q: Record, z: Record, force: float, dt: float) -> None:
    """Two masses on a damped spring with a dead zone, by symplectic Euler steps well inside its resonance."""
    k, shaft = q.fixed, q.model.shaft
    gear = k.ratio[0]
    softness = gear * gear * (1.0 / k.rotor_mass + 1.0 / k.mass)
    fastest = sqrt(shaft.stiffness_nm_rad * softness) + shaft.damping_nm_s_rad * softness
    steps = max(1, ceil(10.0 * fastest * dt))
    step = dt / steps
    for _ in range(steps):
        slip = (z.rotor_speed - z.speed) * gear
        strain = abs(z.twist) - 0.5 * shaft.backlash_rad
        torque = 0.0
        if strain >= 0.0:
            torque = shaft.stiffness_nm_rad * copysign(strain, z.twist) + shaft.damping_nm_s_rad * slip
        z.rotor_speed += (force - torque * gear) / k.rotor_mass * step
        z.speed += (torque * gear - load_force(k, z.speed)) / k.mass * step
        z.twist += (z.rotor_speed - z.speed) * gear * step
        z.rotor_position += z.rotor_speed * step
