"""`hil policy`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hil.audit import audited
from hil.cli import options as o
from hil.errors import BadInput, Refused
from hil.home import Home

if TYPE_CHECKING:
    from hil.rigs.rig import Rig
    from policies.policy import Policy
    from policies.store import Store

LOSS_BOUND = 0.1

app = typer.Typer(help="List, show, import and promote policies.", no_args_is_help=True, add_completion=False)

PolicyArgument = Annotated[
    str | None, typer.Argument(metavar="[ID|FILE]", help="By default the active policy.", show_default=False)
]


def _open(rig: str | None, settings: list[str] | None) -> tuple[Home, "Rig", "Store"]:
    from hil.lifecycle.live import rig_in_use
    from hil.lifecycle.selection import open_store

    home = Home()
    loaded = rig_in_use(home, rig, settings, o.DEFAULT_RIG)
    return home, loaded, open_store(home, loaded)


def _find(store: "Store", name: str | None) -> "Policy":
    from hil.lifecycle.selection import named_policy

    if policy := named_policy(store, name) if name else store.active():
        return policy
    raise BadInput("No policy is active. Name one from `hil policy list`.")


@app.command("list")
def list_policies(
    rig: o.StoreRigOption = None,
    settings: o.SetOption = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also those that explored while learning.")
    ] = False,
    as_json: o.JsonOption = False,
) -> None:
    """List the rig's policies, oldest first."""
    from hil.lifecycle.catalogue import listing

    _, loaded, store = _open(rig, settings)
    o.emit(as_json, *listing(store, loaded, everything))


@app.command()
def show(
    policy: PolicyArgument = None,
    rig: o.StoreRigOption = None,
    settings: o.SetOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Show a policy's lineage, training configuration, evidence and history."""
    from hil.lifecycle.catalogue import details

    _, loaded, store = _open(rig, settings)
    o.emit(as_json, *details(store, _find(store, policy), loaded, LOSS_BOUND))


@app.command("import")
def import_policy(
    file: Annotated[
        Path, typer.Argument(help="A hil policy, or any ONNX model from observation to residuals.")
    ],
    rig: o.StoreRigOption = None,
    settings: o.SetOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Vet a policy and add it to the store. It gets no authority until it is promoted.

    An outside model is taken to be made for the rig's present gains, hold and bounds.
    """
    home, loaded, store = _open(rig, settings)
    with audited(home, "policy import", rig=loaded.config.name, file=str(file)) as entry:
        policy, latency_s = _vet(store, loaded, file)
        entry["policy"] = store.add(policy)
    text = f"Imported {policy.id} ({latency_s * 1e6:.0f} µs a decision). Next: hil policy promote {policy.id}"
    o.emit(as_json, {"policy": policy.id, "latency_us": latency_s * 1e6}, text)


def _vet(store: "Store", rig: "Rig", file: Path) -> tuple["Policy", float]:
    import hashlib

    from hil.lifecycle.selection import actor_budget_s, refuse_if_rolled_back
    from policies.policy import metadata_text, read_model
    from policies.vet import Vetter

    data = read_model(file)
    outside = metadata_text(data, str(file)) is None
    with Vetter() as vetter:
        if outside:
            provenance = {"recipe": "imported", "source_sha256": hashlib.sha256(data).hexdigest()}
            data = vetter.wrap(data, rig.signature, rig.bounds, provenance, str(file))
        policy, _, latency_s = vetter.vet(data, rig.signature, actor_budget_s(rig), str(file))
    refuse_if_rolled_back(store, policy.id)
    return policy, latency_s


@app.command()
def promote(
    policy: PolicyArgument = None,
    rig: o.StoreRigOption = None,
    settings: o.SetOption = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="sim|can0|/dev/ttyX", help="By default where this configuration last ran."),
    ] = None,
    cycle: Annotated[str | None, typer.Option(metavar="NAME|FILE", help="For the simulation check.")] = None,
    speed_column: o.SpeedColumnOption = None,
    speed_unit: o.SpeedUnitOption = None,
    loss_bound: Annotated[
        float,
        typer.Option(metavar="SHARE", callback=o.positive, help="How far losses may exceed the base's."),
    ] = LOSS_BOUND,
    override: Annotated[
        str | None, typer.Option(metavar="REASON", help="Move on without evidence. This is audited.")
    ] = None,
    as_json: o.JsonOption = False,
) -> None:
    """Move a policy one stage on, and make it the active one.

    The stages are simulation check, shadow, reduced authority and speed, and full authority. Each needs
    evidence from this rig. A running service takes the policy at once.
    """
    from hil.lifecycle.advance import advance
    from hil.lifecycle.selection import stage_notice

    if override is not None and not override.strip():
        raise BadInput("--override needs a reason, which goes into the audit log.")
    home, loaded, store = _open(rig, settings)
    chosen = _find(store, policy)
    if chosen.id not in store.versions.index().entries:
        store.add(_vet(store, loaded, Path(str(policy)))[0])
    reference = loaded.reference(cycle, speed_column, speed_unit) if cycle or loaded.config.cycle else None
    done = advance(home, loaded, chosen, target, reference, loss_bound, override)
    lines = [
        *done.findings,
        f"On the {done.plant} plant: {stage_notice(chosen.id, done.stage)}",
        *done.notices,
    ]
    o.emit(as_json, {"policy": chosen.id, **done._asdict()}, "\n".join(lines))


@app.command()
def resume() -> None:
    """After a rollback in a run that learns, take the trainer's new policies again."""
    from hil.lifecycle.live import seat

    home = Home()
    with audited(home, "policy resume"), seat(home) as live:
        if live is None:
            raise Refused("No service is running. The next `hil run --learn` takes the trainer's policies.")
        live.admit_trainer(True)
    print("The trainer's policies are taken again, except those that were rolled back.")
