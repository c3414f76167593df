"""The twin recipe's file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from hil.tables import BUNDLED, Origin, flatten, merge, nest, read_toml, validate
from safety.limits import NonNegative, Number, Positive, Table

RECIPE = BUNDLED / "recipes" / "twin.toml"
SEGMENT_HOLDS_MAX = 1024

Width = Annotated[int, Field(ge=1, le=512)]


class TwinSettings(Table):
    """configs/recipes/twin.toml explains each."""

    format: Literal[1]
    method: Literal["twin"]
    common_widths: Annotated[tuple[Width, ...], Field(max_length=8)]
    head_widths: Annotated[tuple[Width, ...], Field(max_length=8)]
    ticks: Annotated[int, Field(ge=1, le=10**12)]
    plants: Annotated[int, Field(ge=1, le=4096)]
    nominal_share: Annotated[Number, Field(ge=0, le=1)]
    traces: Annotated[int, Field(ge=1, le=1024)]
    trace_ticks: Annotated[int, Field(ge=100, le=10**6)]
    pairs: Annotated[int, Field(ge=1, le=256)]
    segment_holds: Annotated[int, Field(ge=4, le=SEGMENT_HOLDS_MAX)] | None = None
    horizon_holds: Annotated[Number, Field(ge=1)] | None = None
    noise_max: Annotated[Number, Field(gt=0, le=1)]
    contrast: Positive
    learning_rate: Positive
    saturation: Positive
    thrift: NonNegative
    plain_python: dict[str, Any] = Field(default_factory=dict)

    def for_plain_python(self) -> "TwinSettings":
        tree = self.model_dump() | self.plain_python
        return validate(TwinSettings, tree, Origin(RECIPE, {}), "plain_python.")


def load_twin_settings(path: Path | None = None, overrides: Mapping[str, Any] | None = None) -> TwinSettings:
    """The bundled recipe, under the keys of a file and then dotted `overrides`. These hold on every rig."""
    tree = read_toml(RECIPE)
    sources = {key: str(RECIPE) for key, _ in flatten(tree)}
    for where, layer in ((str(path), read_toml(path) if path else {}), ("--set", nest(overrides or {}))):
        tree["plain_python"] = {k: v for k, v in tree["plain_python"].items() if k not in layer}
        tree = merge(tree, layer)
        sources |= {key: where for key, _ in flatten(layer)}
    return validate(TwinSettings, tree, Origin(path or RECIPE, sources))
