"""`hil train`."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hil.cli.options import (
    DEFAULT_RIG,
    JsonOption,
    RigOption,
    SeedOption,
    SetOption,
    SpeedColumnOption,
    SpeedUnitOption,
    emit,
    notice,
    positive,
)
from hil.errors import BadInput

if TYPE_CHECKING:
    from hil.rigs.rig import Rig
    from policies.policy import Policy


def _prepare_out(out: Path) -> Path:
    """Fail before the training, not after it, and replace no file but a policy."""
    from policies.errors import BadPolicyFile
    from policies.policy import Policy

    out = out.expanduser().resolve()
    if out.exists() and not out.is_file():
        raise BadInput(f"--out {out} is not a file. Name one, such as policy.onnx.")
    if out.exists() and out.stat().st_size:
        try:
            Policy.load(out)
        except BadPolicyFile:
            raise BadInput(f"--out {out} exists and is not a hil policy. Choose another name.") from None
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"--out: cannot make the folder {out.parent}: {error.strerror}.") from None
    if not os.access(out.parent, os.W_OK):
        raise BadInput(f"--out: cannot write in {out.parent}. Choose another folder.")
    return out


def _rig_and_start(
    name: str, settings: list[str], beta: float | None, requested: str | None
) -> tuple["Rig", "Policy | None"]:
    from hil.home import Home
    from hil.lifecycle.selection import find_policy
    from hil.rigs.rig import load_rig

    rig = load_rig(name, settings)
    start = None if requested is None else find_policy(Home(), rig, requested)[0]
    if start is not None and not any(setting.strip().startswith("residual.") for setting in settings):
        rig = rig.with_bounds(start.bounds)
    if beta is not None:
        rig = rig.with_bounds(rig.bounds.model_copy(update={"beta": (beta,) * len(rig.kind.levels)}))
    return rig, start


def command(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where the policy goes, as one ONNX file.")],
    recipe_name: Annotated[
        str | None,
        typer.Option(
            "--recipe", metavar="twin|online|paper|FILE", help="By default twin; with --from, online."
        ),
    ] = None,
    seed: SeedOption = 0,
    beta: Annotated[
        float | None, typer.Option(max=1, callback=positive, help="The residual's bound on every level.")
    ] = None,
    plant_hours: Annotated[
        float | None, typer.Option(callback=positive, help="Simulated time, for online and paper.")
    ] = None,
    cycle: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE", help="For online and paper; by default a random one over the envelope."
        ),
    ] = None,
    speed_column: SpeedColumnOption = None,
    speed_unit: SpeedUnitOption = None,
    requested: Annotated[
        str | None, typer.Option("--from", metavar="ID|FILE", help="Go on training this policy.")
    ] = None,
    rig_name: RigOption = DEFAULT_RIG,
    settings: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a policy on the simulator. `--set recipe.KEY=VALUE` changes the recipe."""
    from hil.tables import parse_setting
    from hil.training.check import advice, check_policy
    from hil.training.progress import show_progress
    from hil.training.recipes import read_recipe
    from hil.training.train import RECIPE_PREFIX, split_changes, train_from_plant
    from policies.files import write_atomically

    began, settings = time.monotonic(), settings or []
    of_rig = [setting for setting in settings if not setting.strip().startswith(RECIPE_PREFIX)]
    rig, start = _rig_and_start(rig_name, of_rig, beta, requested)
    changes: dict[str, Any] = split_changes(dict(map(parse_setting, settings)))[1]
    changes |= {"plant_hours": plant_hours} if plant_hours else {}
    file = read_recipe(recipe_name or ("online" if start else "twin"), changes)
    title = f"Training ({file.tree['name']})"
    reference = None
    if file.is_twin:
        for option, given in (("--plant-hours", plant_hours), ("--cycle", cycle), ("--from", start)):
            if given:
                raise BadInput(
                    f"{option} does not apply to the twin recipe, which starts afresh on traces of its own. "
                    "Leave it out, or add --recipe online."
                )
        from hil.training.twin import train_twin, twin_settings

        twin, out = twin_settings(file, rig.kind.compiled), _prepare_out(out)
        with show_progress(title) as progress:
            policy = train_twin(rig, seed, twin, progress)
    else:
        recipe = file.validated()
        reference = rig.reference(cycle, speed_column, speed_unit) if cycle else None
        out = _prepare_out(out)
        with show_progress(title) as progress:
            policy = train_from_plant(rig, recipe, seed, reference, start, progress)
    write_atomically(out, policy.data)
    check = check_policy(rig, policy, reference)
    wall_s = time.monotonic() - began
    figures = {
        "policy": policy.id,
        "out": out,
        "wall_s": wall_s,
        "beta": policy.bounds.beta,
        "improvement": check.policy.improvement(check.base),
        "extra_loss": check.policy.extra_loss(check.base),
        "worse_than_base": check.worse,
    }
    emit(
        as_json,
        figures | policy.provenance,
        f"Wrote policy {policy.id} to {out} in {wall_s:.0f} s.\n{check.text}\n"
        "Score it with `hil evaluate --policy FILE`, and give it the same --rig and --set.",
    )
    if check.worse:
        notice(f"Warning: this policy tracks worse than the base cascade alone. {advice(rig)}")
