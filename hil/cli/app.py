"""Finds the command, and turns failures into a message and an exit status."""

import importlib
import sys
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from hil import __version__
from hil.explain import explain

COMMANDS = {
    "run": "Run the service.",
    "status": "Show the running service.",
    "estop": "Emergency stop: torque off, latched.",
    "stop": "Ramp down and disarm.",
    "reset": "Clear the latch and drive faults.",
    "arm": "Start motion.",
    "rollback": "Return to the previous policy.",
    "set": "Change a set-point, gain or β while running.",
    "dashboard": "Serve the live page.",
    "init": "Write a commented rig file.",
    "check": "Check the drives before a run.",
    "jog": "Move one drive slowly while a key is held.",
    "emulate": "Play the inverters over the simulator.",
    "codegen": "Write C code for the hil protocol.",
    "identify": "Fit the plant's values to a run.",
    "tune": "Work out base gains from the model.",
    "analyze": "Margins, and the largest safe β.",
    "train": "Train a policy on the simulator.",
    "evaluate": "Score a policy beside the baselines.",
    "policy": "List, show, import and promote policies.",
    "trainer": "Run the training node.",
    "keys": "Set up the link to a training node.",
    "ilc": "Learn a feedforward for a repeated trace.",
    "study": "Compare variants over many seeds.",
    "cycle": "Show how a trace is read.",
    "report": "Write an HTML report of runs.",
    "export": "Convert a run to CSV, Parquet, MDF4 or MAT.",
    "replay": "Feed a run through today's code or another policy.",
    "faults": "Inject faults and check every reaction.",
    "bench": "Measure what rate this computer holds.",
}


class _LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """Enough to list the command, without importing it."""
        return TyperCommand(cmd_name, help=COMMANDS[cmd_name]) if cmd_name in COMMANDS else None

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, *rest = args
        if name not in COMMANDS:
            self.commands = {known: self.get_command(ctx, known) for known in COMMANDS}
            return super().resolve_command(ctx, args)
        return name, load_command(name), rest


def load_command(name: str) -> Any:
    module = importlib.import_module(f"hil.cli.{name}")
    single = getattr(module, "app", None)
    if single is None:
        single = typer.Typer(add_completion=False, rich_markup_mode=None)
        single.command(name)(module.command)
        return typer.main.get_command(single)
    single.rich_markup_mode = None
    return typer.main.get_group(single)


app = typer.Typer(
    cls=_LazyGroup,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(False, "--version", callback=_show_version, help="Show the version."),
) -> None:
    """Real-time control with a supervised, bounded, learned correction.

    hil is not a rated safety function: a real rig needs a wired emergency stop.
    """


def main() -> None:
    try:
        app(prog_name="hil")
    except Exception as error:
        if (explained := explain(error)) is None:
            raise
        print(f"hil: {explained[0]}", file=sys.stderr)
        sys.exit(explained[1])
