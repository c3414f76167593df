"""What a recipe says about the learner."""

from math import exp
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Positive = Annotated[float, Field(gt=0, strict=True)]
Share = Annotated[float, Field(gt=0, le=1, strict=True)]
Count = Annotated[int, Field(ge=0, le=10**9, strict=True)]
Width = Annotated[int, Field(ge=1, le=1024, strict=True)]
Widths = Annotated[tuple[Width, ...], Field(max_length=8)]

HORIZON_S = 1.0
HORIZONS_PER_PREVIEW = 3

# cascaded: one agent with a head per level and the base laws between the heads. Only this makes a policy.
# flat: one agent with one head, which sees the bases as they would be with no residual.
# separate: one agent per output, all learning at once. sequential: the same, one after another from the top.
Structure = Literal["cascaded", "flat", "separate", "sequential"]


class LearnerSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    structure: Structure = "cascaded"
    halt_gradients: bool = False  # only the top level's head trains the common layers
    observation: Literal["all", "plain"]
    actor_common: Annotated[Widths, Field(min_length=1)]
    actor_head: Widths
    critic_hidden: Annotated[Widths, Field(min_length=1)]
    critic_sees_residual: bool = False  # beside the total actions
    actor_rate: Share
    critic_rate: Share
    rate_halved_after: Annotated[Count, Field(ge=1)] | None = None  # updates; without it the rates stay
    rate_share_min: Share = 0.1
    boost_max: Annotated[float, Field(ge=1, le=1000, strict=True)] = 1.0  # of the rates, for small inputs
    temperature_rate: Share
    temperature_initial: Positive
    entropy_per_output: Annotated[float, Field(le=0.69, strict=True)]  # a uniform residual has ln 2
    std_initial: Positive
    horizon_s: Positive | None = None
    target_smoothing: Share
    batch: Annotated[int, Field(ge=1, le=65_536, strict=True)]
    replay: Annotated[int, Field(ge=1, le=10**7, strict=True)]
    warm_up: Count  # transitions before the first update
    updates_per_transition: Annotated[Positive, Field(le=100)]
    actor_every: Annotated[Count, Field(ge=1)] = 1  # critic updates per actor update
    fine_tune_after: Count = 0  # updates for which a given policy waits for its new critics
    bfloat16: bool = False  # for the critics' arithmetic, where the processor has it

    @model_validator(mode="after")
    def _can_start(self) -> Self:
        if self.warm_up > self.replay:
            raise ValueError("warm_up is more than replay holds")
        return self

    def rate_share(self, updates: int) -> float:
        """Of the actor's and critics' rates. It needs no end date, which a training node does not have."""
        halved = self.rate_halved_after
        return max(self.rate_share_min, halved / (halved + updates)) if halved else 1.0

    def discount(self, hold_s: float, preview_s: float) -> float:
        """Unless given, the horizon ends well within the preview: what comes after it is noise to the critics."""
        foreseen_s = max(preview_s / HORIZONS_PER_PREVIEW, hold_s) if preview_s else HORIZON_S
        return exp(-hold_s / (self.horizon_s or min(foreseen_s, HORIZON_S)))
