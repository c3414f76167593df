"""The limits as users write them, and their translation into a guard. No limit has a default."""

from collections.abc import Iterable, Mapping
from math import inf
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from firmware_bridge.drives import Feedback
from safety.core.codes import NO_INDEX, SLOTS_PER_DRIVE, Cause, Reaction
from safety.core.monitors import slot_of
from safety.core.records import Record, Shape, guard_dtype, new_record


def _ascending(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("give the low end first")
    return pair


# Strict, so that `true` or "10" is never taken for a number.
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Range = Annotated[tuple[Number, Number], AfterValidator(_ascending)]


class Table(BaseModel):
    """A table of a rig file: frozen, finite, and with no unknown key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class DriveLimits(Table):
    torque_command_nm: Positive
    slew_nm_s: Positive
    flux_command_vs: NonNegative
    torque_nm: Positive
    current_a: Positive
    speed_rad_s: Positive
    position_rad: Range | None = None  # a shaft that turns freely has none
    dc_voltage_v: Range
    temperature_c: Positive
    continuous_current_a: Positive
    thermal_time_s: Positive
    standstill_rad_s: Positive
    speed_jump_rad_s: Positive
    frozen_speed_rad_s: Positive
    opposing_acceleration_rad_s2: Positive

    @model_validator(mode="after")
    def _command_below_trip(self) -> Self:
        if self.torque_command_nm >= self.torque_nm:
            raise ValueError("torque_command_nm must be below the trip level torque_nm")
        return self


class OutputLimits(Table):
    """In the unit that the table's name carries."""

    reference: Range
    tracking_band: Positive
    following_error: Positive
    following_time_s: NonNegative

    @model_validator(mode="after")
    def _band_below_trip(self) -> Self:
        if self.tracking_band >= self.following_error:
            raise ValueError("tracking_band must be below the trip level following_error")
        return self


class DerivedLimits(Table):
    range: Range
    persist_s: NonNegative


class AuthorityLimits(Table):
    look_ahead_s: NonNegative
    margin: Annotated[Number, Field(gt=0, lt=0.5)]
    fade_s: Positive
    calm_s: Positive
    return_s: Positive
    fallbacks_max: Positive
    fallback_memory_s: Positive


class StopLimits(Table):
    # Braking needs feedback that can be trusted and a drive that can take more, so only these may brake.
    brake_on: tuple[Literal["speed", "position", "following_error", "loop_lost", "base_failed"], ...]
    onset_s: Positive
    deadline_s: Positive


class Limits(Table):
    hold_s: Positive
    feedback_age_s: Positive
    arming_s: Positive
    persist_s: NonNegative
    drives: dict[str, DriveLimits]
    outputs: dict[str, OutputLimits]
    derived: dict[str, DerivedLimits] = Field(default_factory=dict)
    authority: AuthorityLimits
    stop: StopLimits


_MEASURED_BY = {
    Cause.CURRENT: Feedback.CURRENT,
    Cause.I2T: Feedback.CURRENT,
    Cause.TORQUE: Feedback.TORQUE,
    Cause.POSITION: Feedback.POSITION,
    Cause.DC_VOLTAGE: Feedback.DC_VOLTAGE,
    Cause.TEMPERATURE: Feedback.TEMPERATURE,
    Cause.FEEDBACK_FROZEN: Feedback.TORQUE,
    Cause.FEEDBACK_SIGN: Feedback.TORQUE,
}
_FALLBACKS = {
    Reaction.FADE: (Cause.ACTOR_FAILED, Cause.LOOK_AHEAD, Cause.UNFAMILIAR, Cause.TRACKING),
    Reaction.BASE_ONLY: (Cause.OUT_OF_BOUNDS, Cause.COMMAND_MISMATCH),
}


def unwatched(measures: Iterable[Feedback]) -> list[Cause]:
    """The checks that are blind with a drive which measures only these signals."""
    return [cause for cause, signal in _MEASURED_BY.items() if signal not in measures]


def _drive_slots(limits: Limits, drive: DriveLimits) -> Mapping[Cause, tuple[float, float, float]]:
    """Low, high and persistence time. Analogue signals persist, so that one noisy sample is only noted."""
    persist = limits.persist_s
    return {
        Cause.CURRENT: (-drive.current_a, drive.current_a, 0.0),
        Cause.TORQUE: (-drive.torque_nm, drive.torque_nm, persist),
        Cause.SPEED: (-drive.speed_rad_s, drive.speed_rad_s, persist),
        Cause.POSITION: (*(drive.position_rad or (-inf, inf)), 0.0),
        Cause.DC_VOLTAGE: (*drive.dc_voltage_v, persist),
        Cause.TEMPERATURE: (-drive.temperature_c, drive.temperature_c, persist),
        Cause.I2T: (-1.0, 1.0, 0.0),
        Cause.FEEDBACK_JUMP: (-drive.speed_jump_rad_s, drive.speed_jump_rad_s, 0.0),
        Cause.FEEDBACK_FROZEN: (-drive.frozen_speed_rad_s, drive.frozen_speed_rad_s, 0.0),
        Cause.FEEDBACK_SIGN: (-inf, drive.opposing_acceleration_rad_s2, persist),
        Cause.FEEDBACK_STALE: (-inf, limits.feedback_age_s, 0.0),
        Cause.DRIVE_FAULT: (0.0, 0.0, 0.0),
        Cause.DRIVE_DISABLED: (0.0, 0.0, 0.0),
    }


def _set_slot(
    g: Record, slot: int, cause: Cause, low: float, high: float, persist: float, margin: float
) -> None:
    inset = margin * (high - low) / 2 if high - low < inf else 0.0
    g.low[slot], g.high[slot], g.persist_s[slot] = low, high, persist
    g.near_low[slot], g.near_high[slot] = low + inset, high - inset
    g.slot_cause[slot], g.near_cause[slot] = cause, Cause.LOOK_AHEAD


def new_guard(shape: Shape, limits: Limits, measures: Iterable[Feedback] = Feedback) -> Record:
    """A disarmed guard that allows no residual yet. Tables of `limits` must be in the rig's order."""
    g = new_record(guard_dtype(shape))
    g.hold_s, g.arming_s = limits.hold_s, limits.arming_s
    g.stop_onset_s, g.stop_deadline_s = limits.stop.onset_s, limits.stop.deadline_s
    for name, value in limits.authority.model_dump(exclude={"margin"}).items():
        g[name] = value
    g.speed_share, g.familiar_low, g.familiar_high = inf, -inf, inf
    g.feedforward_cap, g.violation, g.violation_slot = 1.0, Cause.FEEDBACK_STALE, NO_INDEX

    g.reaction[:] = Reaction.TORQUE_OFF
    for reaction, causes in _FALLBACKS.items():
        g.reaction[list(causes)] = reaction
    for name in limits.stop.brake_on:
        g.reaction[Cause[name.upper()]] = Reaction.BRAKE

    margin, blind = limits.authority.margin, unwatched(measures)
    for index, drive in enumerate(limits.drives.values()):
        g.torque_max[index], g.slew_max[index] = drive.torque_command_nm, drive.slew_nm_s
        g.flux_max[index], g.speed_max[index] = drive.flux_command_vs, drive.speed_rad_s
        g.continuous_current[index], g.thermal_s[index] = drive.continuous_current_a, drive.thermal_time_s
        g.standstill[index] = drive.standstill_rad_s
        for cause, bounds in _drive_slots(limits, drive).items():
            _set_slot(
                g, slot_of(index, cause), cause, *((-inf, inf, 0.0) if cause in blind else bounds), margin
            )

    first = shape.drives * SLOTS_PER_DRIVE
    for slot, output in enumerate(limits.outputs.values(), first):
        error = output.following_error
        inset = 1 - output.tracking_band / error
        _set_slot(g, slot, Cause.FOLLOWING_ERROR, -error, error, output.following_time_s, inset)
        g.near_cause[slot] = Cause.TRACKING
    for slot, derived in enumerate(limits.derived.values(), first + shape.outputs):
        _set_slot(g, slot, Cause.RIG_LIMIT, *derived.range, derived.persist_s, margin)
    return g
