"""Model values from a run log: estimates with intervals, what the data leave open, and the fit on held-out data."""

from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from math import ceil, floor

import numpy as np

from hil.design.fit import RESOLUTION, Fit, Unknown
from hil.design.measurements import read_measurements
from hil.design.predictor import Predictor
from hil.design.twin import Twin, crossing_time_s, delay_range, is_noise
from hil.errors import BadInput
from hil.recording.run import Run
from hil.rigs.rig import Rig
from hil.tables import flatten

DELAY = "delay_ticks"
# Keys carry their unit, and these are the units of a machine's circuit.
CIRCUIT_UNITS = ("_ohm", "_h")
# A value is determined if its interval is within this share of itself, or of half its [randomise] range.
DETERMINED_SHARE = 0.25
DELAY_SPREAD_MAX = 2
CONFOUNDED = 0.9
HORIZON_CROSSINGS = 0.2
# The model must explain this much of how the held-out speeds changed.
EXPLAINED_MIN = 0.6


@dataclass(frozen=True)
class Estimate:
    given: float
    value: float
    low: float
    high: float
    # Why the data do not determine it; empty if they do.
    open_because: str = ""


@dataclass(frozen=True)
class ChannelFit:
    """RMS prediction errors on held-out data, with the rig file's values and with the identified ones."""

    unit: str
    before: float
    after: float
    explained: float  # 1 less `after` over the error of a prediction that nothing changes


@dataclass(frozen=True)
class Identification:
    estimates: dict[str, Estimate]
    held_out: dict[str, ChannelFit]
    horizon_s: float
    fitted_s: float
    held_out_s: float
    # Why the estimates should not be used; empty if they can be.
    problem: str

    @property
    def determined(self) -> dict[str, Estimate]:
        return {key: estimate for key, estimate in self.estimates.items() if not estimate.open_because}


def keys_to_fit(rig: Rig, more: Collection[str] = (), keep: Collection[str] = ()) -> dict[str, float]:
    """With their given values: what [randomise] calls uncertain, the machines' circuits, and `more`."""
    numbers = {key: value for key, value in flatten(rig.model.model_dump()) if isinstance(value, float)}
    more, keep = ({key.removeprefix("model.") for key in keys} for keys in (more, keep))
    for key in (more | keep) - numbers.keys():
        close = get_close_matches(key, numbers, n=1)
        raise BadInput(f"{key}: not a number in [model]" + (f"; did you mean {close[0]}?" if close else "."))
    for key in more - rig.random_ranges.keys():
        if not numbers[key] and not is_noise(key):
            raise BadInput(f"{key} is 0, which says nothing of its size. Give it a range in [randomise].")
    circuit = {key for key, value in numbers.items() if key.endswith(CIRCUIT_UNITS) and value}
    wanted = (rig.random_ranges.keys() | circuit | more) - keep
    return {key: value for key, value in numbers.items() if key in wanted}


def _half_range(rig: Rig, key: str) -> float:
    low, high = rig.random_ranges.get(key, (0.0, 0.0))
    return (high - low) / 2


def _is_determined(rig: Rig, key: str, value: float, half_interval: float) -> bool:
    return half_interval <= DETERMINED_SHARE * max(abs(value), _half_range(rig, key))


def identify(rig: Rig, run: Run, more: Collection[str] = (), keep: Collection[str] = ()) -> Identification:
    given, log = keys_to_fit(rig, more, keep), read_measurements(run, rig)
    predictor = Predictor(Twin(rig), log)
    unknowns = [
        Unknown(key, value, doubt, min(value, *rig.random_ranges.get(key, (value,))) >= 0)
        for key, value in given.items()
        if not is_noise(key) and (doubt := max(abs(value), 2 * _half_range(rig, key)))
    ]
    fit = Fit(predictor, unknowns, 0)
    fit.solve()
    estimates = _estimates(rig, fit) | _noise_estimates(rig, fit, given) | {DELAY: _delay_estimate(rig, fit)}

    horizon = max(2, round(HORIZON_CROSSINGS * crossing_time_s(rig) / log.period_s))
    values = {key: each.value for key, each in estimates.items() if key in given and not each.open_because}
    held_out = _held_out(rig, fit, values, horizon)
    explained = min(held_out[column.name].explained for column in log.channels if column.field == "speed")
    problem = ""
    if all(estimates[unknown.key].open_because for unknown in unknowns) and unknowns:
        problem = "This log determines none of the model's values. It needs speeding up and slowing down."
    elif not explained >= EXPLAINED_MIN:
        problem = (
            f"The fitted model explains only {max(explained, 0):.0%} of how the held-out speeds changed. Either "
            "they changed little beyond noise, or a value that was not fitted is wrong: check [model], or add "
            "--fit KEY."
        )
    horizon_s, fitted_s, held_out_s = (n * log.period_s for n in (horizon, len(fit.rows), len(fit.held_out)))
    return Identification(estimates, held_out, horizon_s, fitted_s, held_out_s, problem)


def _estimates(rig: Rig, fit: Fit) -> dict[str, Estimate]:
    halves, covariance = fit.uncertainty()
    deviation, estimates = np.sqrt(np.diag(covariance)), {}
    for index, (key, value) in enumerate(fit.values(fit.shift).items()):
        unknown, half, because = fit.unknowns[index], float(halves[index]), ""
        if not fit.slopes[..., index].any():
            because = "nothing measured depends on it"
        elif not _is_determined(rig, key, value, half):
            alike = np.abs(covariance[index]) > CONFOUNDED * deviation[index] * deviation
            others = [fit.unknowns[other].key for other in np.flatnonzero(alike) if other != index]
            because = (
                f"it acts like {', '.join(others)} in this log"
                if others
                else "it has too little effect in this log"
            )
        low = max(value - half, 0.0) if unknown.positive else value - half
        estimates[key] = Estimate(unknown.given, value, low, value + half, because)
    return estimates


def _noise_estimates(rig: Rig, fit: Fit, given: dict[str, float]) -> dict[str, Estimate]:
    estimates, motion = {}, fit.predictor.log.motion
    for key in (key for key in given if is_noise(key)):
        noisy, quiet = (fit.predictor.at_rest({key: size}, noise=1.0)[:motion] for size in (1.0, 0.0))
        per_unit = np.abs(noisy - quiet)
        if per_unit.any():
            channel = int(np.flatnonzero(per_unit)[0])
            value, low, high = (float(size / per_unit[channel]) for size in fit.noise(channel))
            sharp = _is_determined(rig, key, value, (high - low) / 2) or not high
            estimates[key] = Estimate(
                given[key], value, low, high, "" if sharp else "it is not white and even"
            )
        else:
            estimates[key] = Estimate(
                given[key], given[key], 0.0, np.inf, "it is no noise of a motion sensor"
            )
    return estimates


def _delay_estimate(rig: Rig, fit: Fit) -> Estimate:
    """In ticks of the rig, whose rate may not be the log's."""
    ticks = fit.predictor.log.period_s / rig.period_s
    low, value, high = (round(delay * ticks, 6) for delay in (fit.delays[0], fit.delay, fit.delays[-1]))
    sharp = fit.delays[-1] - fit.delays[0] <= DELAY_SPREAD_MAX
    because = "" if sharp else "the commands change too slowly in this log"
    return Estimate(delay_range(rig)[0], round(value), floor(low), ceil(high), because)


def _held_out(rig: Rig, fit: Fit, values: dict[str, float], horizon: int) -> dict[str, ChannelFit]:
    """The plant runs freely, and its motion is set to the measured one only once in each horizon."""
    log, rows = fit.predictor.log, fit.held_out
    index = np.arange(len(log.values))
    resets = (index % horizon == 0) | log.restarts
    unchanged = log.values - log.values[rows].mean(axis=0)
    last_reset = np.maximum.accumulate(np.where(resets, index, 0))[np.maximum(index - 1, 0)]
    unchanged[:, : log.motion] = (log.values - log.values[last_reset])[:, : log.motion]
    before = fit.predictor.errors({}, delay_range(rig)[0], resets.astype(float))
    after = fit.predictor.errors(values, fit.delay, resets.astype(float))
    sizes = np.sqrt([np.mean(errors[rows] ** 2, axis=0) for errors in (before, after, unchanged)])
    # A channel that stood still has nothing to explain.
    sizes[2, sizes[2] < RESOLUTION * log.values.std(axis=0)] = 0.0
    return {
        column.name: ChannelFit(column.unit, old, new, 1.0 - new / still if still else np.nan)
        for column, (old, new, still) in zip(log.channels, sizes.T.tolist(), strict=True)
    }
