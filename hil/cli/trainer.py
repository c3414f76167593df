"""`hil trainer`"""

import os
import signal
import threading
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from hil.cli import options as o
from hil.errors import BadInput


def command(
    listen: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="HOST:PORT. Without --from, 127.0.0.1:5570 by default."),
    ] = None,
    logs: Annotated[
        list[str] | None, typer.Option("--from", metavar="RUN", help="Learn from a recorded run; repeatable.")
    ] = None,
    rig: o.RigOption = o.DEFAULT_RIG,
    settings: o.SetOption = None,
    recipe: Annotated[str, typer.Option(metavar="NAME|FILE", help="How to learn.")] = "online",
    policy: Annotated[
        str | None, typer.Option(metavar="ID|FILE|active", help="Fine-tune this policy.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to keep the newest policy.")] = None,
    state: Annotated[Path | None, typer.Option(metavar="FOLDER", help="By default under HIL_HOME.")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Set the checkpoint aside and start again.")] = False,
    checkpoint_s: Annotated[
        float, typer.Option(metavar="S", callback=o.positive, help="Save this often.")
    ] = 30.0,
    seed: o.SeedOption = 0,
    as_json: o.JsonOption = False,
) -> None:
    """Learn from rigs that run with --learn, or from recorded runs, and send policies back.

    It carries on from its checkpoint. Ctrl-C saves and ends it; so does the end of --from without --listen.
    """
    from hil.home import Home
    from hil.lifecycle.selection import find_policy
    from hil.node.checkpoint import NodeFolder
    from hil.node.keys import Keys
    from hil.node.link import NodeEnd
    from hil.node.messages import DEFAULT_PORT, parse_address
    from hil.node.progress import Progress
    from hil.node.trainer import Trainer
    from hil.recording import open_run
    from hil.rigs.rig import load_rig
    from hil.training.recipes import load_recipe

    home, loaded, method = Home(), load_rig(rig, settings or ()), load_recipe(recipe)
    address = parse_address(listen or str(DEFAULT_PORT)) if listen or not logs else None
    runs = [str(open_run(log).path) for log in logs or ()]
    start, notices = find_policy(home, loaded, None if policy == "active" else policy or "none")
    if policy == "active" and start is None:
        raise BadInput(" ".join(notices) or f"{loaded.config.name} has no active policy to fine-tune.")
    if out and (out.is_dir() or not os.access(out.parent, os.W_OK)):
        raise BadInput(f"--out {out}: give a file in a folder that exists and can be written.")

    stopped = threading.Event()
    with ExitStack() as stack:
        # Listening comes first, so that a wrong address is refused before anything is set aside or loaded.
        end = address and stack.enter_context(
            closing(NodeEnd(address, Keys(home), lambda text: progress.say(text)))
        )
        place = state or home.create().folder / "trainer" / loaded.config.name
        folder = stack.enter_context(closing(NodeFolder(place, fresh)))
        unit = loaded.kind.outputs[0].unit
        progress: Progress = stack.enter_context(
            closing(Progress(folder.curves, loaded.signature.hold_s, unit))
        )
        trainer = Trainer(
            loaded, method, folder, progress, seed=seed, start=start, out=out, checkpoint_s=checkpoint_s
        )
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: stopped.set()))
        for run in runs:
            trainer.read_log(run, stopped.is_set)
        if address and end:
            how = "listed keys only" if end.encrypted else "this computer only"
            progress.say(
                f"Listening on {address.endpoint} ({how}). Curves: tensorboard --logdir {folder.curves}"
            )
            trainer.serve(end, stopped.is_set)
        learner = trainer.learner
        progress.show(learner.metrics, learner.updates_due, at_once=True)
        learned = trainer.finish()
    data = {
        **learner.metrics,
        "policy": learned and learned.id,
        "out": learned and str(trainer.out),
        "state": str(place),
    }
    result = f"policy {learned.id} is in {trainer.out}" if learned else "too few to make a policy"
    o.emit(as_json, data, f"{learner.transitions} transitions, {learner.updates} updates: {result}.")
    if address is None and learned is None:
        raise typer.Exit(1)
