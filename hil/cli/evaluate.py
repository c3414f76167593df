"""`hil evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from hil.cli.options import (
    DEFAULT_RIG,
    CycleOption,
    JsonOption,
    PolicyOption,
    RigOption,
    SeedOption,
    SetOption,
    SpeedColumnOption,
    SpeedUnitOption,
    emit,
    notice,
)


def command(
    rig_name: RigOption = DEFAULT_RIG,
    settings: SetOption = None,
    cycle: CycleOption = None,
    speed_column: SpeedColumnOption = None,
    speed_unit: SpeedUnitOption = None,
    requested: PolicyOption = None,
    feedforward: Annotated[
        str, typer.Option(metavar="ID|active|none", help="Also show this ILC feedforward, and both together.")
    ] = "none",
    plants: Annotated[int, typer.Option(min=0, max=10_000, help="Random plants for the worst case.")] = 20,
    baselines: Annotated[bool, typer.Option(help="Show the best constant and the tuned base.")] = True,
    onnx: Annotated[bool, typer.Option("--onnx", help="Run hil's own networks on onnxruntime too.")] = False,
    seed: SeedOption = 0,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with plots.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Score a policy on the simulator, beside the base, the best constant residual and a tuned base."""
    from hil.evaluation.comparison import compare
    from hil.evaluation.display import as_page, as_text
    from hil.evaluation.verdict import verdict
    from hil.home import Home
    from hil.lifecycle.selection import find_policy
    from hil.rigs.rig import load_rig

    home, rig = Home(), load_rig(rig_name, settings or ())
    reference = rig.reference(cycle, speed_column, speed_unit)
    policy, notices = find_policy(home, rig, requested)
    if policy is not None:
        bounds = policy.bounds
        if any(key.endswith(".beta") and where == "--set" for key, where in rig.origin.sources.items()):
            bounds = bounds.model_copy(update={"beta": tuple(map(min, bounds.beta, rig.bounds.beta))})
        if bounds != rig.bounds:
            notices.append(
                "The policy is scored at the bounds that it was trained for, which are not the rig's. "
                "`hil run` never goes beyond the rig's."
            )
            rig = rig.with_bounds(bounds)
    table, alone = None, True
    if feedforward.lower() != "none":
        from hil.ilc.store import Feedforward, find, select_feedforward

        acting = policy.id if policy else None
        table, version, more = select_feedforward(home, rig, reference, feedforward, policy=acting)
        notices += more
        # A table that was learned under a policy corrects only what that policy leaves.
        alone = version is None or not Feedforward.read(*find(home, rig, version)).header.policy
    for text in notices:
        notice(text)

    comparison = compare(
        rig,
        reference,
        policy,
        feedforward=table,
        feedforward_alone=alone,
        plants=plants,
        seed=seed,
        baselines=baselines,
        onnx=onnx,
    )
    figures = comparison.figures() | {"verdict": verdict(comparison), "notes": notices + comparison.notes}
    emit(as_json, figures, as_text(comparison))
    if html is not None:
        notice(f"Wrote {as_page(comparison).write(html)}")
    if comparison.subject.score.stop:
        raise typer.Exit(1)
