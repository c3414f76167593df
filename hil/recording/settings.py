"""The `[recording]` and `[criteria]` tables of a rig file, and the disk check before arming."""

import os
import shutil
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

MEGABYTE = 1_000_000


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, strict=True, defer_build=True)


class RecordingSettings(_Table):
    # A run's log moves on to a new file at whichever of these comes first.
    segment_mb: float = Field(default=256, gt=0)
    segment_s: float = Field(default=3600, gt=0)
    # All run logs together. A spent budget refuses to arm; it never deletes a log or cuts one short.
    budget_mb: float = Field(default=50_000, gt=0)
    # Arming needs this much free disk. A run stops recording ticks at a tenth of it.
    min_free_mb: float = Field(default=500, ge=0)
    plotjuggler: bool = False
    plotjuggler_port: int = Field(default=9872, ge=1, le=65535)
    plotjuggler_rate_hz: float = Field(default=200, gt=0)


class Criteria(_Table):
    """What a run must meet for `hil report` to exit 0. A key that is left out is not judged."""

    # Tracking error while running, in the unit of the rig's outputs. Every output must meet them.
    mae_max: float | None = Field(default=None, ge=0)
    rmse_max: float | None = Field(default=None, ge=0)
    peak_error_max: float | None = Field(default=None, ge=0)
    running_min_s: float | None = Field(default=None, ge=0)
    residual_active_min_fraction: float | None = Field(default=None, ge=0, le=1)
    interventions_max: int | None = Field(default=None, ge=0)
    stops_max: int | None = Field(default=None, ge=0)
    missed_ticks_max: int | None = Field(default=None, ge=0)
    unrecorded_ticks_max: int | None = Field(default=None, ge=0)
    latency_p99_max_us: float | None = Field(default=None, ge=0)
    lateness_p99_max_us: float | None = Field(default=None, ge=0)
    # The largest magnitude allowed in a column, or in every column of a field, in its own unit.
    peak_max: dict[str, float] = Field(default_factory=dict)


def disk_problem(runs_folder: Path, settings: RecordingSettings) -> str | None:
    """Why a run could not be recorded in `runs_folder`, or None if it can."""
    existing = next(path for path in (runs_folder, *runs_folder.absolute().parents) if path.exists())
    if not os.access(existing, os.W_OK):
        return f"{existing} is not writable, so the run cannot be recorded. Fix that, or set HIL_HOME."
    free_mb = shutil.disk_usage(existing).free / MEGABYTE
    if free_mb < settings.min_free_mb:
        return (
            f"Only {free_mb:.0f} MB are free for run logs in {runs_folder}, and recording.min_free_mb "
            f"is {settings.min_free_mb:g}. Free some space."
        )
    used_mb = sum(_size(path) for path in runs_folder.glob("*/*.mcap")) / MEGABYTE
    if used_mb > settings.budget_mb:
        return (
            f"Run logs in {runs_folder} take {used_mb:.1f} MB, and recording.budget_mb is "
            f"{settings.budget_mb:g}. Move or delete runs that you no longer need, or raise the budget."
        )
    return None


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # Someone is making room right now.
        return 0
