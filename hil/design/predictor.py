"""The training plant, driven by a log's commands, as a predictor of what the drives reported.

Left alone, a plant with inertia drifts away from any log. So each tick its motion is drawn towards the measured
one by a share of the difference, as in a Kalman filter, and what remains is the prediction error.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from firmware_bridge.drives import Array
from hil.design.linearise import SENSOR_STEP
from hil.design.measurements import Measurements
from hil.design.twin import QUIET, Places, Twin, places, state_keys
from hil.rigs.laws import plant_sense, plant_step
from hil.world import record_of
from safety.core.records import Record

# A real plant moves on within a tick, which a training plant's single step would miss.
SUBSTEP_S = 0.002
INSTANT_S = 1e-7


def _predict(
    w: Record,
    live: Array,
    where: tuple[Places, Places, Places],
    log: tuple[Array, Array, Array],
    substeps: int,
    correction: Array,
    shares: Array,
    errors: Array,
) -> None:
    plant, (acting, sensed, state), (step_s, commands, values) = w.plant, where, log
    for tick in range(len(errors)):
        plant_sense(plant.q, plant.z, w.tick.sensed.drives, w.tick.result.truth)
        for channel in range(len(sensed)):
            errors[tick, channel] = values[tick, channel] - live[sensed[channel]]
        for index in range(len(state)):
            for channel in range(correction.shape[1]):
                live[state[index]] += shares[tick] * correction[index, channel] * errors[tick, channel]
        for index in range(len(acting)):
            live[acting[index]] = commands[tick, index]
        for _ in range(substeps):
            plant_step(plant.q, plant.z, plant.acting, step_s[tick] / substeps)


def unchecked(model: Any, values: Mapping[str, float]) -> Any:
    """A model with some dotted keys changed. A fit may pass through values that a rig file could not hold."""
    for key, value in values.items():
        name, _, rest = key.partition(".")
        new = unchecked(getattr(model, name), {rest: value}) if rest else float(value)
        model = model.model_copy(update={name: new})
    return model


class Predictor:
    def __init__(self, twin: Twin, log: Measurements) -> None:
        self.twin, self.log, w = twin, log, twin.world
        self.substeps = max(2, round(log.period_s / SUBSTEP_S))
        drive_of = twin.rig.kind.drives.index
        self._acting = places(w, "plant.acting")
        self._sensed = np.array(
            [places(w, f"tick.sensed.drives.{c.field}")[drive_of(c.label)] for c in log.channels]
        )
        self._state = places(w, *state_keys(w.plant, "plant.z."))
        self._correction = np.zeros((len(self._state), log.motion))
        where, rows = (self._acting, self._sensed, self._state), (log.step_s, log.commands, log.values)
        like = (twin.varying, where, rows, 1, self._correction, log.step_s, log.values)
        self._predict = twin.simulation.bind(_predict, *like, laws=QUIET)

        # How the sensed motion answers each state, found over an instant so that no dynamics come into it.
        nudges = SENSOR_STEP * np.eye(len(self._state))
        moved = np.array([self.at_rest({}, nudge) - self.at_rest({}, -nudge) for nudge in nudges])
        slopes = moved[:, : log.motion].T / (2 * SENSOR_STEP)
        slopes[np.abs(slopes) < 1e-4 * np.abs(slopes).max()] = 0.0
        moving = slopes.any(axis=0)
        self._state = self._state[moving]
        self._correction = np.ascontiguousarray(np.linalg.pinv(slopes[:, moving], 1e-6))

    def _load(self, values: Mapping[str, float]) -> None:
        model, plant = unchecked(self.twin.rig.model, values), self.twin.simulation.plant_model
        self.twin.world.plant.q = record_of({"model": model.model_dump(), "fixed": plant.constants(model)})
        self.twin.world.plant.z = record_of({"loss_j": 0.0, "random": 0.0, **plant.state(model)})

    def _run(self, log: tuple[Array, Array, Array], substeps: int, shares: Array) -> Array:
        errors, where = np.empty_like(log[2]), (self._acting, self._sensed, self._state)
        self._predict(self.twin.varying, where, log, substeps, self._correction, shares, errors)
        return errors

    def at_rest(self, values: Mapping[str, float], nudge: Array | float = 0.0, noise: float = 0.0) -> Array:
        """What is sensed just after the start, with the state nudged and this many deviations of noise."""
        self._load(values)
        self.twin.varying[self._state] += nudge
        self.twin.world.plant.z.random = noise
        nothing = (np.full(2, INSTANT_S), np.zeros((2, len(self._acting))), np.zeros((2, len(self._sensed))))
        return np.asarray(-self._run(nothing, 1, np.zeros(2))[1])

    def errors(
        self, values: Mapping[str, float], delay: int, share: Array | float, substeps: int | None = None
    ) -> Array:
        """Measured less predicted, ticks by channels. `share` of the motion's error is corrected each tick."""
        log = self.log
        self._load(values)
        late = log.commands[np.maximum(np.arange(len(log.commands)) - delay, 0)]
        shares = np.where(log.restarts, 1.0, share)
        return self._run((log.step_s, late, log.values), substeps or self.substeps, shares)
