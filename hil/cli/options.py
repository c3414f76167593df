"""Options and output that commands share."""

import json
import math
import sys
from collections.abc import Mapping
from typing import Annotated, Any

import typer

DEFAULT_RIG = "dual-drive"


def positive(value: float | None) -> float | None:
    """A callback for numeric options."""
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter("must be a number above 0")
    return value


RigOption = Annotated[str, typer.Option("--rig", metavar="NAME|FILE", help="A bundled rig or a rig file.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override one configuration value.")
]
CycleOption = Annotated[
    str | None,
    typer.Option("--cycle", metavar="NAME|FILE", help="The reference trace; by default the rig's."),
]
SpeedColumnOption = Annotated[str | None, typer.Option("--speed-column", help="The trace's speed column.")]
SpeedUnitOption = Annotated[str | None, typer.Option("--speed-unit", help="m/s, km/h, mph or rpm.")]
PolicyOption = Annotated[
    str | None, typer.Option("--policy", metavar="ID|FILE|none", help="By default the rig's active policy.")
]
TargetOption = Annotated[
    str, typer.Option("--target", metavar="sim|can0|/dev/ttyX", help="The simulator, or the drives' wire.")
]
SeedOption = Annotated[int, typer.Option("--seed", min=0, help="The same seed gives the same result.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def emit(as_json: bool, data: Mapping[str, Any], text: str) -> None:
    """A command's result, on standard output. JSON has no NaN, so such a value becomes null."""
    print(json.dumps(_finite(data), default=str) if as_json else text)


def notice(text: str) -> None:
    """Anything else that the user should read."""
    print(text, file=sys.stderr, flush=True)
