"""Recipes: TOML files that say how to train, optionally on top of another recipe."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from hil.errors import BadInput
from hil.tables import BUNDLED, EXTENDS_MAX, Origin, Tree, flatten, merge, nest, read_toml, validate
from policies.learning.settings import LearnerSettings
from safety.limits import Positive, Table

PLANT_HOURS_MAX = 10_000
TWIN = BUNDLED / "recipes" / "twin.toml"


class Recipe(Table):
    """For learning from plant data. The twin method has settings of its own."""

    format: Literal[1]
    method: Literal["sac"]
    name: str
    plant_hours: Annotated[Positive, Field(le=PLANT_HOURS_MAX)]
    supervised: bool
    # How many decisions one set of weights makes on the simulator before the learner catches up.
    decisions_per_round: Annotated[int, Field(ge=1, le=100_000, strict=True)]
    learner: LearnerSettings


@dataclass(frozen=True)
class RecipeFile:
    """Read, but not yet validated as one method's settings."""

    tree: Tree
    origin: Origin

    @property
    def is_twin(self) -> bool:
        return self.tree.get("method") == "twin"

    def validated(self) -> Recipe:
        if self.is_twin:
            raise BadInput(f"{self.origin.path}: this recipe does not learn from plant data; use online")
        return validate(Recipe, self.tree, self.origin)


def bundled(folder: str) -> list[str]:
    return sorted(path.stem for path in (BUNDLED / folder).glob("*.toml"))


def find_file(noun: str, folder: str, name: str, near: Path) -> Path:
    """A bundled file by its name, or a path that is relative to `near`."""
    if name.lower() in bundled(folder):
        return BUNDLED / folder / f"{name.lower()}.toml"
    path = (near / Path(name).expanduser()).resolve()
    if not path.is_file():
        raise BadInput(f"no {noun} {name!r}: give a {noun} file, or one of {', '.join(bundled(folder))}")
    return path


def read_recipe(name: str, changes: Mapping[str, Any] | None = None, near: Path = Path()) -> RecipeFile:
    path = top = find_file("recipe", "recipes", name, near)
    layers = [("--set", nest(changes or {}))]
    while True:
        layer = {"name": path.stem} | read_toml(path)
        if layer.get("method") == "twin" and path != TWIN:
            layer.setdefault("extends", "twin")
        layers.append((str(path), layer))
        if "extends" not in layer:
            break
        if len(layers) > EXTENDS_MAX:
            raise BadInput(f"{path}: extends: goes round in a circle, or more than {EXTENDS_MAX} files deep")
        path = find_file("recipe", "recipes", str(layer.pop("extends")), path.parent)
    tree: Tree = {}
    sources: dict[str, str] = {}
    for where, layer in reversed(layers):
        tree = merge(tree, layer)
        sources |= {key: where for key, _ in flatten(layer)}
    return RecipeFile(tree, Origin(top, sources))


def load_recipe(name: str, changes: Mapping[str, Any] | None = None) -> Recipe:
    """A bundled recipe or a recipe file, with some dotted keys changed."""
    return read_recipe(name, changes).validated()
