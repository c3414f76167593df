"""The averaged plant: ideal current loops, and rotor flux that follows with the rotor's time constant."""

from math import ceil, sqrt
from typing import Any

from firmware_bridge.drives import Array
from hil.rigs.drivetrain.mechanics import move
from hil.rigs.drivetrain.values import flux_ceiling, machine_loss
from hil.rigs.noise import normal
from safety.core.records import Record

AMBIENT_C = 25.0
STEP_MAX_S = 0.02
# Keeps the division by flux finite while a machine is magnetising.
FLUX_FLOOR_VS = 1e-3


def state(machines: int) -> dict[str, Any]:
    each = dict.fromkeys(("i_d", "i_q", "flux", "torque"), [0.0] * machines)
    motion = dict.fromkeys(("speed", "rotor_speed", "rotor_position", "twist", "power"), 0.0)
    return each | motion | {"temperature": [AMBIENT_C] * machines}


def current_references(
    k: Record, machine: int, command: Record, flux: float, speed: float
) -> tuple[float, float]:
    """i_d from the flux command, and i_q from the torque command and the present flux, within the current circle."""
    wanted = command.flux[machine]
    if wanted < 0.0:
        wanted = flux_ceiling(k, machine, speed)
    limit = k.current_max[machine]
    i_d = min(wanted * k.per_lm[machine], limit)
    i_q = command.torque[machine] / (k.torque_factor[machine] * max(flux, FLUX_FLOOR_VS))
    if i_d * i_d + i_q * i_q > limit * limit:
        room = sqrt(limit * limit - i_d * i_d)
        i_q = min(max(i_q, -room), room)
    return i_d, i_q


def account(k: Record, z: Record, machine: int, dt: float) -> None:
    """Add one machine's losses, heat and power for a step."""
    speed = z.rotor_speed * k.ratio[machine]
    loss = machine_loss(k, machine, z.i_d[machine], z.i_q[machine], z.flux[machine], speed)
    z.loss_j += loss * dt
    z.power += loss + z.torque[machine] * speed
    settled = AMBIENT_C + k.thermal_gain[machine] * loss
    z.temperature[machine] += (settled - z.temperature[machine]) * (k.thermal_rate[machine] * dt)


def advance(q: Record, z: Record, command: Record, dt: float) -> None:
    k = q.fixed
    force = z.power = 0.0
    for machine in range(len(k.ratio)):
        flux, i_d, i_q = z.flux[machine], 0.0, 0.0
        if command.flux[machine] != 0.0:
            i_d, i_q = current_references(k, machine, command, flux, z.rotor_speed * k.ratio[machine])
        z.i_d[machine], z.i_q[machine] = i_d, i_q
        z.torque[machine] = k.torque_factor[machine] * flux * i_q
        force += z.torque[machine] * k.ratio[machine]
        account(k, z, machine, dt)
        decay = k.rotor_rate[machine] * dt
        flux += (k.lm[machine] * i_d - flux) * (decay / (1.0 + 0.5 * decay))
        # A flux left to decay for ever reaches subnormal numbers, which are slow.
        z.flux[machine] = flux if flux > 1e-12 else 0.0
    move(q, z, force, dt)


def step(q: Record, z: Record, command: Record, dt: float) -> None:
    if (
        dt <= STEP_MAX_S
    ):  # the usual case, kept out of the loop because setting that up costs as much as a step
        advance(q, z, command, dt)
    else:
        steps = ceil(dt / STEP_MAX_S)
        for _ in range(steps):
            advance(q, z, command, dt / steps)


def sense(q: Record, z: Record, drives: Record, truth: Array) -> None:
    k = q.fixed
    truth[0] = z.speed
    speed = z.rotor_speed + (k.speed_noise * normal(z) if k.speed_noise > 0.0 else 0.0)
    for machine in range(len(k.ratio)):
        drives.speed[machine] = speed * k.ratio[machine]
        drives.position[machine] = z.rotor_position * k.ratio[machine]
        drives.torque[machine] = z.torque[machine]
        drives.current_d[machine], drives.current_q[machine] = z.i_d[machine], z.i_q[machine]
        drives.current[machine] = sqrt(z.i_d[machine] ** 2 + z.i_q[machine] ** 2)
        drives.flux[machine] = z.flux[machine]
        drives.dc_voltage[machine] = dc_voltage(q, z)
        drives.temperature[machine] = z.temperature[machine]


def dc_voltage(q: Record, z: Record) -> float:
    """The supply's resistance lets the link sag when motoring and rise when braking."""
    return float(q.model.dc_voltage_v - z.power * (q.model.dc_resistance_ohm / q.model.dc_voltage_v))
