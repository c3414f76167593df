"""The twin recipe's file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from hil.tables import validate
from hil.training.recipes import TWIN, RecipeFile, read_recipe
from safety.limits import NonNegative, Number, Positive, Table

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


def twin_settings(file: RecipeFile, compiled: bool = True) -> TwinSettings:
    """A rig in plain Python takes the [plain_python] values, but not the bundled ones over a user's own."""
    tree = {key: value for key, value in file.tree.items() if key not in ("name", "plain_python")}
    settings, smaller = validate(TwinSettings, tree, file.origin), file.tree["plain_python"]
    if not isinstance(smaller, dict):
        raise file.origin.error("plain_python", "must be a table")
    own = {key for key, where in file.origin.sources.items() if where != str(TWIN)}
    tree |= {key: value for key, value in smaller.items() if key not in own or f"plain_python.{key}" in own}
    plain = validate(TwinSettings, tree, file.origin, "plain_python.")
    return settings if compiled else plain


def load_twin_settings(changes: Mapping[str, Any] | None = None, compiled: bool = True) -> TwinSettings:
    """The bundled recipe, with some keys changed."""
    return twin_settings(read_recipe("twin", changes), compiled)
