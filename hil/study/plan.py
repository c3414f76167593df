"""A study file, checked in full and turned into jobs before any of them runs."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from hil import __version__
from hil.errors import BadInput
from hil.reference import Reference
from hil.rigs.rig import Rig, load_rig
from hil.tables import Origin, Tree, flatten, merge, nest, parse_setting, read_toml, validate
from hil.training.excess import EPOCH_S
from hil.training.recipes import RecipeFile, find_file, read_recipe
from hil.training.train import check_bounds, check_learns, split_changes
from hil.training.twin import twin_settings
from safety.limits import Number, Positive, Table

SEEDS_MAX = 1000
VARIANTS_MAX = 100

Seeds = Annotated[int, Field(ge=1, le=SEEDS_MAX, strict=True)]


class VariantSettings(Table):
    recipe: str | None = None
    seeds: Seeds | None = None
    published: Number | None = None  # an improvement to show beside ours, as a fraction
    set: Tree = Field(default_factory=dict)


class StudySettings(Table):
    format: Literal[1]
    rig: str = "dual-drive"
    recipe: str = "online"
    seeds: Seeds = 5
    train_cycle: str
    test_cycle: str
    epoch_s: Positive = EPOCH_S
    checkpoints_hours: Annotated[tuple[Positive, ...], Field(max_length=100)] = ()
    set: Tree = Field(default_factory=dict)
    variants: Annotated[dict[str, VariantSettings], Field(min_length=1, max_length=VARIANTS_MAX)]


@dataclass(frozen=True)
class Job:
    """All that a worker needs, so that it reads no file of the study. Without a recipe: the best constant."""

    rig: Tree
    rig_key: str
    recipe: RecipeFile | None
    seed: int
    train: Reference
    test: Reference
    epoch_s: float
    checkpoints_hours: tuple[float, ...]
    version: str = __version__

    @cached_property
    def key(self) -> str:
        """Changes with any setting that could change the result, and not with a variant's name."""
        parts: list[Any] = [self.version, self.rig_key, self.test.digest, self.seed]
        if self.recipe:
            parts += [self.recipe.tree, self.train.digest, self.epoch_s, self.checkpoints_hours]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Variant:
    name: str
    published: float | None
    jobs: list[Job]


@dataclass(frozen=True)
class Study:
    name: str
    constant: Job
    variants: list[Variant]

    def jobs(self) -> list[tuple[str, Job]]:
        """Every variant advances by the same share of its seeds, so a study that is cut short is balanced."""
        placed = [(job.seed / len(v.jobs), v.name, job) for v in self.variants for job in v.jobs]
        ordered = [(name, job) for _, name, job in sorted(placed, key=lambda entry: entry[0])]
        return list(
            {job.key: (name, job) for name, job in [("best constant", self.constant), *ordered]}.values()
        )


def _rig_key(rig: Rig) -> str:
    return rig.fingerprint + rig.config.reward.model_dump_json()


def _near(folder: Path, name: str) -> str:
    return str(folder / name) if (folder / name).is_file() else name


def _changed(rig: Rig, changes: Mapping[str, Any]) -> Rig:
    """Mistakes are blamed on the changes, not on the rig file."""
    origin = replace(rig.origin, sources={**rig.origin.sources, **dict.fromkeys(changes, "set")})
    return Rig(rig.config, origin).changed(changes) if changes else rig


def _variant_job(like: Job, rig: Rig, recipe: str, changes: Tree, folder: Path) -> Job:
    of_rig, of_recipe = split_changes(dict(flatten(changes)))
    rig, file = _changed(rig, of_rig), read_recipe(recipe, of_recipe, folder)
    if file.is_twin:
        twin_settings(file)
        check_bounds(rig)
    else:
        check_learns(rig, file.validated())
    return replace(like, rig=rig.export(), rig_key=_rig_key(rig), recipe=file)


def load_study(
    name: str,
    options: Mapping[str, Any] | None = None,
    settings: Sequence[str] = (),
    only: Sequence[str] = (),
    seeds: int | None = None,
    speed: tuple[str | None, str | None] = (None, None),
) -> Study:
    """`options` replace the file's top-level keys, and `settings` apply to every variant, after its own."""
    path = find_file("study", "studies", name, Path())
    tree, folder = read_toml(path), path.parent
    origin = Origin(path, {key: str(path) for key, _ in flatten(tree)})
    for key in ("rig", "train_cycle", "test_cycle"):
        if isinstance(tree.get(key), str):
            tree[key] = _near(folder, tree[key])
    study = validate(StudySettings, merge(tree, options or {}), origin)
    for unknown in set(only) - study.variants.keys():
        raise BadInput(f"--only {unknown}: {path} has {', '.join(study.variants)}")

    given = nest(dict(map(parse_setting, settings)))
    shared = nest(dict(flatten(study.set)))
    rig = load_rig(study.rig)
    common = _changed(rig, split_changes(dict(flatten(merge(shared, given))))[0])
    train, test = (common.reference(cycle, *speed) for cycle in (study.train_cycle, study.test_cycle))
    checkpoints = tuple(sorted(study.checkpoints_hours))
    like = Job(common.export(), _rig_key(common), None, 0, train, test, study.epoch_s, checkpoints)
    variants = []
    for label, variant in study.variants.items():
        changes = merge(merge(shared, nest(dict(flatten(variant.set)))), given)
        try:
            job = _variant_job(like, rig, variant.recipe or study.recipe, changes, folder)
        except BadInput as error:
            raise origin.error(f"variants.{label}", str(error).replace("--set: ", "set: recipe.")) from None
        if label in only or not only:
            jobs = [replace(job, seed=seed) for seed in range(seeds or variant.seeds or study.seeds)]
            variants.append(Variant(label, variant.published, jobs))
    return Study(path.stem, like, variants)
