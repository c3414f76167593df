"""What identification takes from a run log: the commands that were sent and what the drives reported."""

from dataclasses import dataclass

import numpy as np

from firmware_bridge.drives import Array
from hil.errors import BadInput
from hil.recording.run import Column, Run
from hil.rigs.rig import Rig

Mask = np.typing.NDArray[np.bool_]
COMMANDS = ("command_torque", "command_flux", "command_enable")
ELECTRICAL = ("torque", "current", "current_d", "current_q", "flux")
# Of a longer log, this many ticks are used, in stretches spread over all of it.
TICKS_MAX = 120_000
STRETCHES = 12
TICKS_MIN = 240
# After a gap, hidden states such as flux need this long to catch up.
SETTLING_S = 1.0


@dataclass(frozen=True)
class Measurements:
    """Arrays have a row for each tick."""

    period_s: float
    step_s: Array  # until the next row
    commands: Array  # torque, flux and enable, for each drive
    channels: list[Column]  # those of motion first
    motion: int
    values: Array
    restarts: Mask  # the first row, and each after a gap
    usable: Mask


def _check_fits(run: Run, rig: Rig) -> None:
    kind, drives = rig.kind.name, tuple(column.label for column in run.columns_of("speed"))
    if drives != rig.kind.drives:
        raise BadInput(
            f"{run.name} was recorded with the drives {', '.join(drives) or '(none)'}, but a {kind} rig has "
            f"{', '.join(rig.kind.drives)}. Give the --rig that it was recorded with."
        )


def _driven_rows(run: Run, names: list[str], drives: int) -> Array:
    """The rows with a drive enabled. Two passes, so that memory does not grow with the log."""

    def driven(block: Array) -> Mask:
        return np.asarray((block[:, :drives] > 0).any(axis=1))

    total = sum(int(driven(block).sum()) for block in run.blocks(["command_enable"]))
    kept, seen, stride = [np.empty((0, drives + len(names)))], 0, max(total, TICKS_MAX) / STRETCHES
    for block in run.blocks(["command_enable", *names]):
        rows = block[driven(block)]
        kept.append(rows[(seen + np.arange(len(rows))) % stride < TICKS_MAX / STRETCHES])
        seen += len(rows)
    rows = np.concatenate(kept)[:, drives:]
    return rows[np.isfinite(rows).all(axis=1)]


def read_measurements(run: Run, rig: Rig) -> Measurements:
    _check_fits(run, rig)
    # The angle of a shaft that turns freely says no more than its speed, and may wrap.
    jointed = [name for name, drive in rig.limits.drives.items() if drive.position_rad]
    motion = run.columns_of("speed") + [c for c in run.columns_of("position") if c.label in jointed]
    channels, drives = motion + run.select(ELECTRICAL), rig.shape.drives
    rows = _driven_rows(run, ["time_s", *(column.name for column in run.select(COMMANDS) + channels)], drives)
    time_s, commands, values = np.split(rows, [1, 1 + len(COMMANDS) * drives], axis=1)
    too_little = BadInput(
        f"{run.name} has too little motion under power to fit anything to. "
        "Record a longer run, or let `hil identify --target` move the rig."
    )
    if len(rows) < TICKS_MIN or not np.ptp(values[:, :drives], axis=0).any():
        raise too_little

    step_s = np.diff(time_s[:, 0])
    period_s = float(run.header.get("period_s") or np.median(step_s))
    # Over a few skipped ticks the drives held their last command.
    gaps = (step_s <= 0.0) | (step_s > max(rig.limits.hold_s, 1.5 * period_s))
    restarts = np.r_[True, gaps]
    index = np.arange(len(rows))
    since = index - np.maximum.accumulate(np.where(restarts, index, 0))
    usable = since > min(SETTLING_S / period_s, TICKS_MAX / STRETCHES / 4)
    if usable.sum() < TICKS_MIN:
        raise too_little
    # What a drive does not measure stays 0.
    measured = np.flatnonzero(np.ptp(values, axis=0))
    return Measurements(
        period_s=period_s,
        step_s=np.r_[np.where(gaps, period_s, step_s), period_s],
        commands=np.ascontiguousarray(commands),
        channels=[channels[index] for index in measured],
        motion=int(np.sum(measured < len(motion))),
        values=np.ascontiguousarray(values[:, measured]),
        restarts=restarts,
        usable=usable,
    )
