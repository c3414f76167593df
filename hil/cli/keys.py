"""`hil keys`: who may talk to the training node."""

from pathlib import Path
from typing import Annotated

import typer

from hil.audit import audited
from hil.cli import options as o
from hil.home import Home
from hil.node.keys import Keys

app = typer.Typer(
    help="Keys for the link between rigs and a training node.", no_args_is_help=True, add_completion=False
)


@app.command()
def invite(
    name: Annotated[str, typer.Argument(help="What to call the rig.")],
    out: Annotated[Path | None, typer.Option(help="Where to write its key.", show_default="NAME.key")] = None,
) -> None:
    """On the trainer's computer: allow a rig, and write the key file to take to it."""
    out = out or Path(f"{name}.key")
    with audited(Home(), "keys invite", name=name):
        Keys(Home()).invite(name, out)
    print(f"{out} holds the secret key of {name}. Move it to the rig, by scp for example, and run there:")
    print(f"  hil keys accept {out.name}")


@app.command()
def accept(file: Annotated[Path, typer.Argument(help="The file from `hil keys invite`.")]) -> None:
    """On the rig's computer: take the key, and trust that one trainer."""
    with audited(Home(), "keys accept", file=str(file)):
        key = Keys(Home()).accept(file)
    print(f"This rig is {key.name}, and trusts the trainer {key.trainer}. Delete {file} on both computers.")


@app.command()
def revoke(name: str) -> None:
    """Take a rig off the trainer's list at once, or on a rig, drop its key."""
    with audited(Home(), "keys revoke", name=name):
        Keys(Home()).revoke(name)
    print(f"The key of {name} is revoked.")


@app.command("list")
def list_keys(as_json: o.JsonOption = False) -> None:
    """Show the public keys that this home knows."""
    keys = Keys(Home())
    trainer, rig = keys.trainer(), keys.rig()
    lines = []
    if trainer:
        lines.append(
            f"As a trainer, this home is {trainer.public} and allows {o.counted(len(trainer.rigs), 'rig')}."
        )
        lines += [f"  {name}  {key}" for name, key in trainer.rigs.items()]
    if rig:
        lines.append(f"As a rig, this home is {rig.name} and trusts the trainer {rig.trainer}.")
    result = {
        "trainer": trainer and trainer.model_dump(include={"public", "rigs"}),
        "rig": rig and rig.model_dump(include={"name", "public", "trainer"}),
    }
    o.emit(as_json, result, "\n".join(lines) or "There are no keys, so the link works on loopback only.")
