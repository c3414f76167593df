"""The detailed plant: dq machine equations under field-oriented PI current control at 10 kHz.

Everything is in the frame of the inverter's current-model flux observer, so no step needs a sine.
"""

from math import ceil, pi, sqrt
from typing import Any

import numpy as np

from hil.rigs.drivetrain import averaged
from hil.rigs.drivetrain.averaged import account, current_references, dc_voltage
from hil.rigs.drivetrain.mechanics import move
from safety.core.records import Record

STEP_S = 1e-4
CURRENT_BANDWIDTH_RAD_S = 2 * pi * 300
# The slip is divided by at least this flux, which bounds how fast the frame turns while magnetising.
SLIP_FLUX_FLOOR_VS = 0.01


def state(machines: int) -> dict[str, Any]:
    vectors = {name: np.zeros(machines, complex) for name in ("current", "rotor_flux", "integral", "voltage")}
    return averaged.state(machines) | vectors | {"frame_speed": [0.0] * machines}


def slopes(
    k: Record,
    n: int,
    current: complex,
    flux: complex,
    voltage: complex,
    frame_speed: float,
    rotor_speed: float,
) -> tuple[complex, complex]:
    """In a frame turning at ω_k, with σL = Ls - Lm²/Lr and electrical speeds:

    dψ/dt = (Lm i - ψ) Rr/Lr - j (ω_k - ω) ψ
    σL di/dt = u - Rs i - (Lm/Lr) dψ/dt - j ω_k (σL i + (Lm/Lr) ψ)
    """
    flux_slope = (k.lm[n] * current - flux) * k.rotor_rate[n] - 1j * (frame_speed - rotor_speed) * flux
    stator_flux = k.leakage[n] * current + k.coupling[n] * flux
    drop = k.rs[n] * current + k.coupling[n] * flux_slope + 1j * frame_speed * stator_flux
    return (voltage - drop) * (1.0 / k.leakage[n]), flux_slope


def advance_machine(k: Record, z: Record, n: int, rotor_speed: float, dt: float) -> None:
    """One midpoint step under `z.voltage` in a frame turning at `z.frame_speed`."""
    current, flux, voltage, frame_speed = z.current[n], z.rotor_flux[n], z.voltage[n], z.frame_speed[n]
    di, dflux = slopes(k, n, current, flux, voltage, frame_speed, rotor_speed)
    di, dflux = slopes(
        k, n, current + 0.5 * dt * di, flux + 0.5 * dt * dflux, voltage, frame_speed, rotor_speed
    )
    z.current[n], z.rotor_flux[n] = current + dt * di, flux + dt * dflux
    z.torque[n] = k.torque_factor[n] * (z.rotor_flux[n].conjugate() * z.current[n]).imag


def control_current(k: Record, z: Record, n: int, command: Record, voltage_max: float, dt: float) -> None:
    """Decoupled PI control. The integrator sees the voltage that was realised, so it cannot wind up."""
    current, flux, speed = z.current[n], z.flux[n], z.rotor_speed * k.ratio[n]
    i_d, i_q = current_references(k, n, command, flux, speed)
    slip = k.lm[n] * k.rotor_rate[n] * current.imag / max(flux, SLIP_FLUX_FLOOR_VS)
    z.frame_speed[n] = speed * k.pairs[n] + slip
    back_emf = k.coupling[n] * flux * complex(-k.rotor_rate[n], speed * k.pairs[n])
    decoupled = z.integral[n] + 1j * z.frame_speed[n] * k.leakage[n] * current + back_emf
    voltage = CURRENT_BANDWIDTH_RAD_S * k.leakage[n] * (complex(i_d, i_q) - current) + decoupled
    if voltage.real**2 + voltage.imag**2 > voltage_max**2:
        # The d axis goes first, so that the flux stays under control at the voltage limit.
        u_d = min(max(voltage.real, -voltage_max), voltage_max)
        room = sqrt(voltage_max**2 - u_d**2)
        voltage = complex(u_d, min(max(voltage.imag, -room), room))
    z.integral[n] += (voltage - decoupled) * ((k.rs[n] + k.rotor_loss[n]) / k.leakage[n] * dt)
    z.voltage[n] = voltage


def step(q: Record, z: Record, command: Record, dt: float) -> None:
    k = q.fixed
    steps = max(1, ceil(dt / STEP_S - 1e-6))
    dt /= steps
    for _ in range(steps):
        voltage_max = dc_voltage(q, z) * (1.0 / sqrt(3.0))
        force = z.power = 0.0
        for n in range(len(k.ratio)):
            if command.flux[n] == 0.0:
                # The switches are open: no current flows, and the flux decays.
                z.current[n] = z.integral[n] = z.voltage[n] = 0j
                z.torque[n] = 0.0
                z.rotor_flux[n] *= 1.0 - k.rotor_rate[n] * dt
                if z.flux[n] < 1e-12:
                    z.rotor_flux[n], z.flux[n] = 0j, 0.0
            else:
                control_current(k, z, n, command, voltage_max, dt)
                advance_machine(k, z, n, z.rotor_speed * k.ratio[n] * k.pairs[n], dt)
            z.i_d[n], z.i_q[n] = z.current[n].real, z.current[n].imag
            z.flux[n] += (k.lm[n] * z.i_d[n] - z.flux[n]) * (k.rotor_rate[n] * dt)
            force += z.torque[n] * k.ratio[n]
            account(k, z, n, dt)
        move(q, z, force, dt)
