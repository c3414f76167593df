"""What the rigs built on the drivetrain have in common: plants, speed loop, traces and checks."""

from typing import TYPE_CHECKING

import numpy as np

from firmware_bridge.drives import Array
from hil.reference import Reference
from hil.rigs.drivetrain import averaged, detailed
from hil.rigs.drivetrain.mechanics import load_force
from hil.rigs.drivetrain.values import machine_loss
from hil.rigs.kind import Constants, PlantModel
from safety.core.records import Record

if TYPE_CHECKING:
    from hil.rigs.rig import Rig


def plants(machines: int, constants: Constants) -> dict[str, PlantModel]:
    return {
        "averaged": PlantModel(
            lambda model: averaged.state(machines), averaged.step, averaged.sense, constants
        ),
        "detailed": PlantModel(
            lambda model: detailed.state(machines), detailed.step, averaged.sense, constants
        ),
    }


def derive_motion(p: Record, x: Record) -> None:
    """The output is the first machine's speed, as the load's."""
    k, d = p.fixed, x.drives
    x.output[0] = d.speed[0] * k.per_ratio[0]
    force = loss = 0.0
    for n in range(len(k.ratio)):
        force += d.torque[n] * k.ratio[n]
        loss += machine_loss(k, n, d.current_d[n], d.current_q[n], d.flux[n], d.speed[n])
    x.loss_w = loss
    x.output_rate[0] = (force - load_force(k, x.output[0])) * k.per_mass
    for n in range(len(k.ratio)):
        x.expected_acceleration[n] = x.output_rate[0] * k.ratio[n]


def integrate(integral: float, step: float, unlimited: float, limit: float) -> float:
    """Conditional integration: stand still while the output is saturated and the step would deepen that."""
    return integral + step if abs(unlimited) < limit or step * unlimited < 0.0 else integral


def clip(value: float, limit: float) -> float:
    # In this order NaN passes through, and so stops the rig instead of saturating it.
    return limit if value > limit else -limit if value < -limit else value


def speed_reference(rig: "Rig", cycle: str, column: str | None, unit: str | None) -> Reference:
    """A trace in rpm is the first machine's speed."""
    from hil.traces import load_speed_trace

    trace = load_speed_trace(cycle, column, unit, rig.metres_per_radian)
    metres_per_output = rig.metres_per_radian * rig.kind.constants(rig.model)["ratio"][0]
    return Reference.linear(trace.name, trace.time_s, trace.speed_m_s / round(metres_per_output, 12))


def holds_and_ramps(rig: "Rig", seed: int, duration_s: float) -> Reference:
    """Random ramps, holds and stops over the whole envelope, within what the machines can do."""
    generator, envelope = np.random.default_rng(seed), rig.envelope[0]
    low, high = envelope.range
    times, speeds = [0.0, 2.0], [0.0, 0.0]
    while times[-1] < duration_s:
        speed, choice = speeds[-1], generator.random()
        nearby = np.clip(speed + generator.normal(0.0, 0.1 * (high - low)), low, high)
        target = 0.0 if choice < 0.15 else generator.uniform(low, high) if choice < 0.55 else float(nearby)
        reach = 0.9 * reachable_rate(rig, np.array([[max(abs(speed), abs(target))]]))[0, 0]
        rate = min(
            envelope.rate_per_s * (0.05 + 0.95 * generator.random() ** 1.5),
            max(reach, 0.05 * envelope.rate_per_s),
        )
        times.append(times[-1] + max(abs(target - speed) / rate, 0.5))
        speeds.append(target)
        if generator.random() < 0.7:
            times.append(times[-1] + generator.uniform(1.0, 20.0))
            speeds.append(target)
    kept = [time for time in times if time < duration_s] + [duration_s]
    return Reference.linear(f"envelope:{seed}", kept, np.interp(kept, times, speeds))


def reachable_rate(rig: "Rig", speeds: Array) -> Array:
    """Acceleration with every machine at its current limit and flux ceiling."""
    k = rig.kind.constants(rig.model)
    speed = np.abs(speeds)
    flux = np.minimum(k["flux_max"], k["flux_speed_max"] / np.maximum(speed * k["ratio"], 1e-9))
    torque = (
        k["torque_factor"] * flux * np.sqrt(np.maximum(k["current_max"] ** 2 - (flux / k["lm"]) ** 2, 0.0))
    )
    torque = np.minimum(torque, [drive.torque_command_nm for drive in rig.limits.drives.values()])
    total = torque.sum(axis=1, keepdims=True)
    force = (torque @ k["ratio"])[:, None] * np.minimum(
        1.0, rig.gains.torque_max_nm / np.maximum(total, 1e-9)
    )
    load = k["friction"] + k["viscous"] * speed + (k["friction_square"] + k["drag"]) * speed**2
    rate: Array = (force - load) * k["per_mass"]
    return rate


def review(rig: "Rig") -> list[tuple[str, str]]:
    """What the rig may be asked for must lie below its trip levels."""
    k, problems = rig.kind.constants(rig.model), []
    (output, limits), *_ = rig.limits.outputs.items()
    for ratio, current, (name, drive) in zip(
        k["ratio"], k["current_max"], rig.limits.drives.items(), strict=True
    ):
        if current >= drive.current_a:
            problem = f"must be above the inverter's own limit, the machine's current_max_a = {current:g}"
            problems.append((f"limits.drives.{name}.current_a", problem))
        if max(map(abs, limits.reference)) * ratio >= drive.speed_rad_s:
            problem = f"must be above the fastest reference that limits.outputs.{output}.reference allows"
            problems.append((f"limits.drives.{name}.speed_rad_s", problem))
    return problems
