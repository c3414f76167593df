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
SpeedUnitOption = Annotated[str | None, typer.Option("--speed-unit", help="m/s, km/h, mph, rpm or rad/s.")]
PolicyOption = Annotated[
    str | None, typer.Option("--policy", metavar="ID|FILE|none", help="By default the rig's active policy.")
]
TargetOption = Annotated[
    str, typer.Option("--target", metavar="sim|can0|/dev/ttyX", help="The simulator, or the drives' wire.")
]
StoreRigOption = Annotated[
    str | None,
    typer.Option("--rig", metavar="NAME|FILE", help=f"By default the running service's, else {DEFAULT_RIG}."),
]
WireOption = Annotated[str, typer.Option("--target", metavar="can0|/dev/ttyX", help="The drives' wire.")]
RateOption = Annotated[
    float | None,
    typer.Option("--rate", metavar="HZ", callback=positive, help="The tick rate; by default the rig's."),
]
ArmOption = Annotated[bool, typer.Option("--arm", help="Arm real drives without waiting for `hil arm`.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run folder, file or name, or `last`.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace an existing file.")]
SeedOption = Annotated[int, typer.Option("--seed", min=0, help="The same seed gives the same result.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def with_rate(settings: list[str] | None, rate_hz: float | None) -> list[str]:
    return [*(settings or []), *([f"rate_hz={rate_hz}"] if rate_hz else [])]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)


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
