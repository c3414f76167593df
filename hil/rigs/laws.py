"""Placeholders for a rig's laws. Generic code calls these; `Rig.bind` puts the rig's own in their place."""

from typing import NoReturn

from firmware_bridge.drives import Array
from safety.core.records import Record


def _unbound() -> NoReturn:
    raise NotImplementedError("call this through Rig.bind or Rig.compile")


def derive(p: Record, x: Record) -> None:
    """From `x.drives`, fill `output`, `output_rate`, `loss_w`, `derived` and, for the look-ahead,
    `derived_ahead` and each drive's `expected_acceleration` under its measured torque."""
    _unbound()


def observe(p: Record, x: Record, m: Record, observation: Array) -> None:
    """Fill the actor's observation."""
    _unbound()


def base_law(level: int, p: Record, x: Record, m: Record, u: Array, base: Array) -> None:
    """Run one level's law. It must not change `m`, because it also runs for the base-only command."""
    _unbound()


def level_start(level: int) -> int:
    """Where a level's outputs begin in `u`; for the number of levels, where they all end."""
    _unbound()


def level_count() -> int:
    _unbound()


def update(p: Record, x: Record, m: Record, u: Array) -> None:
    """Advance the controller's memory by `x.dt`, given what was applied."""
    _unbound()


def to_commands(p: Record, x: Record, u: Array, command: Record) -> None:
    """Fill each drive's `command.torque` and `command.flux` from the levels."""
    _unbound()


def brake(p: Record, x: Record, command: Record) -> None:
    """Fill the command that brings the rig to rest, from feedback alone."""
    _unbound()


def plant_step(q: Record, z: Record, command: Record, dt: float) -> None:
    """Advance the plant. A disabled drive comes with zero torque and flux; negative flux leaves the flux to
    the drive. Add the energy lost to `z.loss_j`."""
    _unbound()


def plant_sense(q: Record, z: Record, drives: Record, truth: Array) -> None:
    """Fill the drives' feedback from speed to temperature, and the true outputs. `noise.normal(z)` draws noise."""
    _unbound()
