"""One training from plant data, from start to policy."""

from collections.abc import Mapping
from typing import Any

from hil import __version__
from hil.errors import BadInput
from hil.reference import Reference
from hil.rigs.rig import Rig
from hil.training.excess import Excess, worst_epoch
from hil.training.learners import new_learner
from hil.training.progress import Progress
from hil.training.recipes import Recipe
from hil.training.simulated import learn
from policies.policy import Policy

RECIPE_PREFIX = "recipe."
# A generated trace is repeated beyond this, which bounds its memory.
GENERATED_TICKS_MAX = 1_000_000


def split_changes(changes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Dotted keys of the rig, and those of the recipe without their prefix."""
    of_recipe = {
        key.removeprefix(RECIPE_PREFIX): v for key, v in changes.items() if key.startswith(RECIPE_PREFIX)
    }
    return {key: v for key, v in changes.items() if not key.startswith(RECIPE_PREFIX)}, of_recipe


def generated_reference(rig: Rig, recipe: Recipe, seed: int) -> Reference:
    return rig.training_reference(seed, min(recipe.plant_hours * 3600, GENERATED_TICKS_MAX * rig.period_s))


def check_bounds(rig: Rig) -> None:
    if not any(rig.bounds.beta):
        raise BadInput("β is 0 on every level, so there is nothing to learn. Give --beta above 0.")


def check_learns(rig: Rig, recipe: Recipe) -> None:
    """Refuse at once what would only waste its plant time."""
    check_bounds(rig)
    needed_s = (recipe.learner.warm_up + 2) * rig.hold_ticks * rig.period_s
    if recipe.plant_hours * 3600 < needed_s:
        raise BadInput(
            f"{recipe.plant_hours:g} plant hours end before the first update. The recipe {recipe.name} collects "
            f"{recipe.learner.warm_up} transitions first, so give more than {needed_s / 3600:.2g} hours."
        )


def train_from_plant(
    rig: Rig,
    recipe: Recipe,
    seed: int = 0,
    reference: Reference | None = None,
    start: Policy | None = None,
    progress: Progress | None = None,
) -> Policy:
    """Without a reference, on a generated trace that covers the rig's envelope."""
    check_learns(rig, recipe)
    if recipe.learner.structure != "cascaded":
        raise BadInput(
            f"A {recipe.learner.structure} learner makes no policy file. Compare it with `hil study`."
        )
    reference = reference or generated_reference(rig, recipe, seed)
    learner = new_learner(rig, recipe, seed, start)
    excess = Excess(rig, reference, recipe.supervised, recipe.plant_hours * 3600)
    trips = shown = 0
    for transitions in learn(rig, recipe, learner, reference, seed):
        excess.add(transitions)
        trips += int(transitions["terminated"].sum())
        done = min(1.0, excess.plant_hours / recipe.plant_hours + 1e-6)
        if progress and int(done * 200) > shown:
            shown = int(done * 200)
            text = (
                f"{excess.plant_hours:.2f} plant hours, error while exploring {excess.lately():.0%} of base's"
            )
            progress(done, text + (f", {trips} trips" if trips else ""))
    provenance = {
        "recipe": recipe.name,
        "version": __version__,
        "plant_hours": recipe.plant_hours,
        "trace": reference.name,
        "trace_digest": reference.digest,
        "trips": trips,
        "worst_epoch_excess": worst_epoch(excess.epochs()),
    }
    return learner.policy(provenance=provenance)
