"""`hil emulate`"""

import math
import signal
from contextlib import closing
from typing import Annotated

import typer

from firmware_bridge.registry import PROTOCOLS
from hil.cli import options as o
from hil.errors import BadInput


def command(
    target: Annotated[
        str,
        typer.Option("--target", metavar="can0|pty|slcan:pty", help="With pty, the path is printed first."),
    ] = "pty",
    protocol: Annotated[
        str | None, typer.Option("--protocol", help=f"By default the rig's. One of {', '.join(PROTOCOLS)}.")
    ] = None,
    rig: o.RigOption = o.DEFAULT_RIG,
    settings: o.SetOption = None,
    duration: Annotated[
        float | None,
        typer.Option("--duration", metavar="S", callback=o.positive, help="By default until Ctrl-C."),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option("--timeout", metavar="S", help="The drives' time-out; 0 is off. By default 2.5 holds."),
    ] = None,
    seed: o.SeedOption = 0,
) -> None:
    """Play the inverters of a rig, backed by its simulator. Never do so on a bus with real drives."""
    from hil.commissioning.bench import emulator_for
    from hil.rigs.rig import load_rig

    if timeout is not None and not 0 <= timeout < math.inf:
        raise BadInput("--timeout must be 0 or more seconds")
    if target == "sim":
        raise BadInput("the emulator needs a wire: give --target pty, or a CAN interface such as vcan0")
    loaded = load_rig(rig, settings or ())
    with closing(emulator_for(loaded, target, protocol, timeout, seed)) as emulator:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: emulator.stop())
        print(emulator.name, flush=True)
        host_target = f"slcan:{emulator.name}" if target.startswith("slcan:") else emulator.name
        o.notice(f"Emulating {', '.join(loaded.kind.drives)} on --target {host_target}. Ctrl-C ends it.")
        emulator.run(duration or math.inf)
