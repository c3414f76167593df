"""What a bench runs while it waits for a fault."""

import numpy as np

from hil.reference import Reference
from hil.rigs.rig import Rig
from policies.graph import build_policy
from policies.network import Head, Layer, Network
from policies.policy import Bounds, Policy

BUSY_WINDOW_S = 5.0


def busy_reference(rig: Rig) -> Reference:
    """A training trace that moves from its first moment, so that every fault meets torque and motion."""

    def trimmed(seed: int) -> Reference:
        table = rig.training_reference(seed, 60.0).table
        table = table[np.abs(table[:, 1 + len(rig.kind.outputs) :]).any(axis=1).argmax() :].copy()
        table[:, 0] -= table[0, 0]
        return Reference("busy", table)

    def travel(reference: Reference) -> float:
        times = np.linspace(0.0, BUSY_WINDOW_S, 200)
        return float(
            sum(np.abs(np.diff(np.interp(times, reference.time_s, v))).sum() for v in reference.values.T)
        )

    ranked = sorted(map(trimmed, range(40)), key=travel)
    return ranked[-len(ranked) // 5]  # brisk, but not at the edge of the envelope


def steady_policy(rig: Rig, flux_command: bool) -> Policy:
    """A small constant residual, so that there is always authority to lose."""
    observed, sizes = rig.shape.observations, rig.signature.level_sizes
    heads = tuple(Head((), Layer(np.zeros((n, observed + sizes[0] + n)), np.full(n, 0.1))) for n in sizes)
    network = Network(
        np.zeros(observed), np.ones(observed), np.zeros(sum(sizes)), np.ones(sum(sizes)), (), heads
    )
    usable = [flux_command or not level.needs_flux_command for level in rig.kind.levels]
    bounds = Bounds(beta=tuple(np.multiply(rig.bounds.beta, usable)), relative=rig.bounds.relative)
    wide = np.full(observed, 1e6)
    return build_policy(network, rig.signature, bounds, training_range=(-wide, wide))
