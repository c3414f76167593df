"""An identification as the entries of a rig file, and as text."""

from typing import Any

import numpy as np
from pydantic import ValidationError

from hil.config import DELAY_TICKS_MAX
from hil.design.fit import CONFIDENCE
from hil.design.identify import CIRCUIT_UNITS, DELAY, Estimate, Identification
from hil.design.text import table
from hil.design.twin import is_noise
from hil.rigs.rig import Rig
from hil.tables import flatten, merge, nest


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")


def _accepts(rig: Rig, values: dict[str, float]) -> bool:
    try:
        rig.kind.model.model_validate(merge(rig.model.model_dump(), nest(values)))
    except ValidationError:
        return False
    return True


def _model_values(rig: Rig, result: Identification) -> tuple[dict[str, float], dict[str, str]]:
    found = {key: each for key, each in result.determined.items() if key != DELAY}
    values = {key: _rounded(each.value) for key, each in found.items()}
    notes = {key: f"{each.low:.5g} to {each.high:.5g}; was {each.given:g}" for key, each in found.items()}
    # A self-inductance includes the mutual one, so one that cannot be seen moves along and keeps its leakage.
    for key, each in result.estimates.items():
        machine = key.rpartition(".")[0]
        seen = [
            e.value - e.given
            for k, e in found.items()
            if k.endswith("_h") and k.rpartition(".")[0] == machine
        ]
        if key.endswith("_h") and each.open_because and seen:
            values[key], notes[key] = (
                _rounded(each.given + float(np.mean(seen))),
                "not determined; keeps its leakage",
            )
    if not _accepts(rig, values):
        values = {key: value for key, value in values.items() if not key.endswith(CIRCUIT_UNITS)}
    return values, notes


def _random_range(rig: Rig, key: str, found: Estimate, spread: float) -> list[float]:
    low, high = rig.random_ranges.get(key, (0.0, 0.0))
    if is_noise(key):
        return [0.0, _rounded(1.5 * found.high)]
    drift = spread * max(abs(found.value), (high - low) / 2)
    least = min(found.low, found.value - drift)
    # A range that held no negative value, such as friction's, holds none now.
    least = max(least, 0.5 * found.value) if min(low, found.given) >= 0 else least
    return [_rounded(least), _rounded(max(found.high, found.value + drift))]


def rig_entries(
    rig: Rig, result: Identification, spread: float, physical: bool
) -> tuple[dict[str, Any], dict[str, str]]:
    """Values and their notes by dotted key. What the data leave open keeps its value and its range."""
    model, notes = _model_values(rig, result)
    entries: dict[str, Any] = {f"model.{key}": value for key, value in model.items()}
    notes = {f"model.{key}": note for key, note in notes.items()}
    for key, found in result.determined.items():
        if key in model and (key in rig.random_ranges or not key.endswith(CIRCUIT_UNITS)):
            ends = _random_range(rig, key, found, spread)
            if all(_accepts(rig, model | {key: end}) for end in ends):
                entries[f"randomise.{key}"] = ends
    if delay := result.determined.get(DELAY):
        entries[f"randomise.{DELAY}"] = [
            min(round(end), DELAY_TICKS_MAX) for end in (delay.low, delay.high + 1)
        ]
        notes[f"randomise.{DELAY}"] = f"found {delay.value:g}; a link can be a tick later"
        if physical:
            entries[f"plant.{DELAY}"] = min(round(delay.value), DELAY_TICKS_MAX)
    if not physical:
        # The simulator plays [model] wherever [plant] is silent. It must not turn into its own estimate.
        set_apart = {key for key, _ in flatten(rig.config.plant.model)}
        pinned = {f"plant.model.{k}": result.estimates[k].given for k in model if k not in set_apart}
        entries |= pinned
        notes |= dict.fromkeys(list(pinned)[:1], "the simulated plant stays as it was")
    return entries, notes


def describe(result: Identification) -> str:
    found = [
        (key, each.given, each.value, f"{each.low:.5g} to {each.high:.5g}")
        for key, each in result.determined.items()
    ]
    reasons: dict[str, list[str]] = {}
    for key, each in result.estimates.items():
        if each.open_because:
            reasons.setdefault(each.open_because, []).append(key)
    fits = [
        (
            name,
            f"{fit.before:.3g}",
            f"{fit.after:.3g}",
            f"{max(fit.explained, 0):.1%}".replace("nan%", "constant"),
        )
        for name, fit in result.held_out.items()
    ]
    parts = [
        f"Fitted to {result.fitted_s:.0f} s of the log:",
        table(("value", "was", "found", f"{CONFIDENCE:.0%} interval"), found),
        *(f"Not determined: {', '.join(keys)} ({reason})." for reason, keys in reasons.items()),
        f"\nRMS error on {result.held_out_s:.0f} s held out, predicting up to {result.horizon_s:.2g} s ahead:",
        table(("channel", "before", "after", "explained"), fits),
    ]
    return "\n".join(parts)
