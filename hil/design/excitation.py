"""A bounded experiment for identification, carried out by the service like any other run."""

import numpy as np

from firmware_bridge.drives import Array
from hil.design.twin import crossing_time_s
from hil.errors import Refused
from hil.home import Home
from hil.reference import Reference
from hil.rigs.rig import Rig
from hil.service.display import StatusLine
from hil.service.launch import Service
from hil.service.plan import RunOptions

CROSSINGS = 10
CANDIDATES = 8
# Long enough for a quick rig to meet several of whatever varies from move to move, such as its parts.
DURATION_MIN_S = 60.0
# The dither's size as a share of its level's scale, at the full envelope. The supervisor's bound also applies.
DITHER_SHARE = 0.1
DITHER_TICKS = (3, 12)


def _is_jointed(rig: Rig) -> bool:
    return all(drive.position_rad for drive in rig.limits.drives.values())


def _liveliest_moves(rig: Rig, seed: int, duration_s: float) -> Reference:
    """A short random trace may hardly move, so take the one of several that goes furthest and changes most."""
    traces = (rig.training_reference(CANDIDATES * seed + index, duration_s) for index in range(CANDIDATES))
    return max(traces, key=lambda each: np.abs(np.diff(each.values, axis=0)).sum() * np.ptp(each.values))


def excitation_reference(rig: Rig, share: float, duration_s: float | None, seed: int) -> Reference:
    """The rig's own training moves, at `share` of their speed."""
    duration_s = duration_s or max(CROSSINGS * crossing_time_s(rig), DURATION_MIN_S)
    if _is_jointed(rig):
        # Joints keep to the path, which is known to be clear and to reach its stations, and take longer.
        full = _liveliest_moves(rig, seed, duration_s * share)
        value, rate, acceleration = np.hsplit(full.table[:, 1:], 3)
        return Reference.smooth(
            "excitation", full.time_s / share, value, share * rate, share**2 * acceleration
        )
    full = _liveliest_moves(rig, seed, duration_s)
    value, rate, acceleration = np.hsplit(full.table[:, 1:], 3)
    smaller = value[0] + share * (value - value[0])
    return Reference.smooth("excitation", full.time_s, smaller, share * rate, share * acceleration)


def dither(rig: Rig, reference: Reference, share: float, seed: int) -> Array:
    """A feedforward table of random steps, which shows the delay, and tells inertia from friction."""
    generator, ticks = np.random.default_rng(seed), round(reference.duration_s * rig.config.rate_hz)
    allowed = rig.per_output([level.feedforward_max for level in rig.level_settings])
    sizes = np.minimum(share * DITHER_SHARE * np.array([s.scale for s in rig.level_outputs]), 0.9 * allowed)
    lengths = generator.integers(*DITHER_TICKS, ticks // DITHER_TICKS[0] + 1)
    signs = np.repeat(generator.choice([-1.0, 1.0], (len(lengths), len(sizes))), lengths, axis=0)[: ticks + 1]
    # Only in motion: a rig that is to stand still does so, and a gripper can act.
    time_s = np.arange(ticks + 1, dtype=np.float64) * rig.period_s
    rows = np.searchsorted(reference.time_s, time_s, side="right") - 1
    motion = reference.rates if _is_jointed(rig) else np.hstack([reference.rates, reference.values])
    moving = np.asarray(motion[rows].any(axis=1), float)
    return np.column_stack([time_s, signs * sizes * moving[:, None]])


def excite(rig: Rig, options: RunOptions, share: float, duration_s: float | None) -> str:
    """Runs base-only, and returns the log's folder."""
    reference, line = excitation_reference(rig, share, duration_s, options.seed), StatusLine()
    extents = zip(rig.kind.outputs, reference.values.min(axis=0), reference.values.max(axis=0), strict=True)
    moves = ", ".join(f"{output.name} {low:.3g} to {high:.3g} {output.unit}" for output, low, high in extents)
    line.say(f"Excitation: {reference.duration_s:.0f} s of random moves, {moves}.")
    table, about = dither(rig, reference, share, options.seed), {"purpose": "identification"}
    with Service(Home(), rig, reference, options, None, table, about=about, notify=line.say) as service:
        summary = service.wait([line])
    if summary["problem"] or summary["state"] == "stopped":
        raise Refused(
            f"The excitation was cut short: {summary['problem'] or summary['reason']}\n"
            f"To fit what was recorded: hil identify {summary['log']}"
        )
    return str(summary["log"])
