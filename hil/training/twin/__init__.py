"""The twin recipe: train the actor on the rig's simulator, over random plants and traces."""

import numpy as np

from hil.rigs.rig import Rig
from hil.training.progress import Progress
from hil.training.train import check_bounds
from hil.training.twin.actor import TrainedActor, new_network
from hil.training.twin.pairs import Pairs
from hil.training.twin.settings import TwinSettings, load_twin_settings, twin_settings
from policies.graph import build_policy
from policies.policy import Policy

__all__ = ["TwinSettings", "load_twin_settings", "train_twin", "twin_settings"]

# A decision and its share of an update take about as long as this many ticks.
DECISION_TICKS = 20
WARM_UP = 0.02
REPORTS = 100
LAST_BOLDNESS = 0.2


def train_twin(
    rig: Rig,
    seed: int = 0,
    settings: TwinSettings | None = None,
    progress: Progress | None = None,
) -> Policy:
    """At the rig's bounds, hold and reward. `progress` is told the fraction done and how it goes."""
    settings = settings or load_twin_settings(compiled=rig.kind.compiled)
    check_bounds(rig)
    generator = np.random.default_rng(seed)
    pairs = Pairs(rig, settings, generator)
    actor = TrainedActor(new_network(rig, settings, pairs.lanes.surveyed, generator), settings.saturation)

    holds = 2 * settings.pairs * (pairs.segment_holds + 1)
    updates = max(1, settings.ticks // (holds * (rig.hold_ticks + DECISION_TICKS)))
    usual = 0.0
    for update in range(updates):
        done = update / updates
        seen, slopes = pairs.sample(actor.packed, LAST_BOLDNESS**done)
        if len(seen):
            gradient = actor.gradient(seen, slopes)
            # One pair that diverged must not drown the many that did not.
            size = float(np.linalg.norm(gradient))
            kept = min(size, 2 * usual) if usual else size
            usual += 0.1 * (kept - usual) if usual else kept
            rate = settings.learning_rate * min((update + 1) / (WARM_UP * updates), 1 - done)
            actor.step(gradient * (kept / (size or 1)), rate, pairs.noise / settings.noise_max)
        if progress and (update + 1) * REPORTS // updates > update * REPORTS // updates:
            progress(
                (update + 1) / updates,
                f"{(update + 1) * holds * rig.signature.hold_s / 3600:.3g} simulated hours",
            )

    used = settings.model_dump()
    used |= {"segment_holds": pairs.segment_holds, "horizon_holds": pairs.horizon_holds}
    provenance = {"recipe": "twin", "seed": seed, "settings": used}
    return build_policy(
        actor.network(),
        rig.signature,
        rig.bounds,
        training_range=(pairs.low, pairs.high),
        provenance=provenance,
    )
