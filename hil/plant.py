"""A rig's plant with what every bench adds to it: delayed commands and noisy sensors."""

from collections.abc import Mapping

import numpy as np

from firmware_bridge.drives import Array, Command, Feedback
from hil.config import DELAY_TICKS_MAX
from hil.errors import BadInput
from hil.rigs.kind import PlantModel
from hil.rigs.laws import plant_sense, plant_step
from hil.rigs.noise import MODULUS, normal
from hil.rigs.rig import Rig
from hil.world import record_of
from safety.core.records import Record, as_floats, command_dtype, feedback_dtype, fields, new_record

QUEUE = 2 * DELAY_TICKS_MAX


def plant_model(rig: Rig, fidelity: str | None) -> PlantModel:
    """By name; None is the one for training."""
    plants = rig.kind.plants
    if fidelity is not None and fidelity not in plants:
        raise BadInput(f"no plant {fidelity!r}: this rig has {', '.join(plants)}")
    return plants[fidelity or next(iter(plants))]


def random_changes(rig: Rig, generator: np.random.Generator) -> dict[str, float]:
    """One plant drawn from the rig file's [randomise] ranges."""
    return {
        key: float(
            generator.integers(round(low), round(high) + 1)
            if key == "delay_ticks"
            else generator.uniform(low, high)
        )
        for key, (low, high) in rig.random_ranges.items()
    }


def new_plant(
    rig: Rig, model: PlantModel, seed: int = 0, changes: Mapping[str, float] | None = None
) -> Record:
    """A plant at rest. `changes` are dotted keys of [model], `delay_ticks` or `noise_share`."""
    changes = dict(changes or {})
    delay_ticks = changes.pop("delay_ticks", rig.config.plant.delay_ticks)
    noise_share = changes.pop("noise_share", rig.config.plant.noise_share)
    truth = rig.true_model(changes)
    q = record_of({"model": truth.model_dump(), "fixed": model.constants(truth)})
    random = np.random.default_rng(seed).integers(1, MODULUS)
    z = record_of({"loss_j": 0.0, "random": float(random), **model.state(truth)})
    parts = [("q", q.dtype), ("z", z.dtype), ("acting", command_dtype(rig.shape))]
    queue = fields("due_s", QUEUE) + fields("queued_torque queued_flux", (QUEUE, rig.shape.drives))
    scalars = fields("clock_s delay_s noise_share") + fields("head tail", kind=np.int64)
    plant = new_record(np.dtype(parts + scalars + queue, align=True))
    plant.q, plant.z = q, z
    plant.delay_s, plant.noise_share = delay_ticks * rig.period_s, noise_share
    return plant


def delay_command(plant: Record, command: Record) -> None:
    """Queue each change of command, and let those act whose time has come."""
    drives = len(command.torque)
    newest = (plant.head + QUEUE - 1) % QUEUE
    changed = False
    for drive in range(drives):
        changed = changed or command.torque[drive] != plant.queued_torque[newest, drive]
        changed = changed or command.flux[drive] != plant.queued_flux[newest, drive]
    if changed:
        if (plant.head + 1) % QUEUE != plant.tail:
            newest, plant.head = plant.head, (plant.head + 1) % QUEUE
            plant.due_s[newest] = plant.clock_s + plant.delay_s - 1e-6
        for drive in range(drives):
            plant.queued_torque[newest, drive] = command.torque[drive]
            plant.queued_flux[newest, drive] = command.flux[drive]
    while plant.tail != plant.head and plant.due_s[plant.tail] <= plant.clock_s:
        for drive in range(drives):
            plant.acting.torque[drive] = plant.queued_torque[plant.tail, drive]
            plant.acting.flux[drive] = plant.queued_flux[plant.tail, drive]
        plant.tail = (plant.tail + 1) % QUEUE


def step_plant(plant: Record, command: Record, dt: float) -> None:
    if plant.delay_s > 0.0:
        delay_command(plant, command)
        plant.clock_s += dt
    for drive in range(len(command.torque)):
        plant.acting.enable[drive] = command.enable[drive]
        if not command.enable[drive]:
            plant.acting.torque[drive] = plant.acting.flux[drive] = 0.0
        elif plant.delay_s == 0.0:
            plant.acting.torque[drive] = command.torque[drive]
            plant.acting.flux[drive] = command.flux[drive]
    plant_step(plant.q, plant.z, plant.acting, dt)


def blur(plant: Record, values: Array) -> None:
    for index in range(len(values)):
        values[index] *= 1.0 + plant.noise_share * normal(plant.z)


def sense_plant(plant: Record, drives: Record, truth: Array) -> None:
    plant_sense(plant.q, plant.z, drives, truth)
    for drive in range(len(drives.enabled)):
        drives.enabled[drive] = plant.acting.enable[drive]
    if plant.noise_share > 0.0:
        # Not the position: an encoder's error does not grow with its count.
        for values in (drives.speed, drives.torque, drives.current, drives.current_d, drives.current_q):
            blur(plant, values)
        for values in (drives.flux, drives.dc_voltage, drives.temperature):
            blur(plant, values)


def _step_and_sense(bench: Record, dt: float) -> None:
    step_plant(bench.plant, bench.command, dt)
    sense_plant(bench.plant, bench.drives, bench.truth)


class SimulatedPlant:
    """The plant for `--target sim` and the emulators. Without `flux_command`, the drives choose their own flux."""

    def __init__(self, rig: Rig, seed: int = 0, flux_command: bool = True) -> None:
        model = plant_model(rig, rig.config.plant.fidelity)
        plant, shape = new_plant(rig, model, seed), rig.shape
        parts = [("plant", plant.dtype), ("command", command_dtype(shape)), ("drives", feedback_dtype(shape))]
        self.bench = new_record(np.dtype(parts + fields("truth", shape.outputs), align=True))
        self.bench.plant = plant
        self.feedback = as_floats(self.bench, "drives").reshape(len(Feedback), -1)
        self.truth = as_floats(self.bench, "truth")
        self.command = as_floats(self.bench, "command").reshape(len(Command), -1)
        self._flux_command = flux_command
        self.advance = rig.bind(_step_and_sense, self.bench, 0.0, plant=model)
        self.advance(0.0)

    def step(self, command: Array, dt: float) -> None:
        self.command[:] = command
        if not self._flux_command:
            self.command[Command.FLUX] = -1.0
        self.advance(dt)
