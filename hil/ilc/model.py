"""How the closed loop answers a feedforward, found by pulses on a simulation of the controller's own [model]."""

from collections.abc import Mapping

import numpy as np

from firmware_bridge.drives import Array
from hil.design.twin import believed
from hil.errors import Refused
from hil.ilc.trials import SimulatedTrials, empty_table, trial_ticks
from hil.reference import Reference
from hil.rigs.rig import Rig
from policies.ilc import typical
from policies.policy import Policy

# Where the pulses come, and how long each is watched, as shares of the trace.
PULSES_AT = np.linspace(0.15, 0.75, 7)
WATCHED = 0.5
# As a share of the bound: small enough to be linear, large beside a float32 policy's rounding.
PULSE = 1e-3


def with_rest(reference: Reference, share: float) -> Reference:
    """The trace, and then its last values for a further share of its duration."""
    table = np.vstack([reference.table, reference.table[-1]])
    table[-2:, 1 + reference.values.shape[1] :] = 0.0
    table[-1, 0] *= 1 + share
    return Reference(reference.name, table)


def plants_to_check(rig: Rig) -> list[dict[str, float]]:
    """The model with the middle delay of [randomise], then both ends of all its ranges with the longest delay."""
    ranges = {key: ends for key, ends in rig.random_ranges.items() if key != "noise_share"}
    shortest, longest = ranges.pop("delay_ticks", (0, 0))
    ends = [{key: pair[end] for key, pair in ranges.items()} | {"delay_ticks": longest} for end in (0, 1)]
    return [{"delay_ticks": (shortest + longest) // 2}, *(ends if ranges or longest else [])]


class ClosedLoop:
    """Responses of the outputs, over their scales, to one level's feedforward, over its bound."""

    def __init__(self, rig: Rig, reference: Reference, policy: Policy | None, level: int) -> None:
        self._rig, self._level, self._ticks = rig, level, trial_ticks(rig, reference)
        self._longer = with_rest(reference, PULSES_AT[-1] + WATCHED - 1)
        self._trials = SimulatedTrials(believed(rig), self._longer, policy, None)

    def _error(self, table: Array, changes: Mapping[str, float]) -> Array:
        trial = self._trials.run(table, 0, changes)
        if trial.problem:
            raise Refused(
                f"On the rig's model, {trial.problem} after {len(trial.error) * self._rig.period_s:.1f} s of "
                f"{self._longer.name}. ILC needs a trace that the base control can follow on every plant "
                "within [randomise]; `hil evaluate` shows how it does."
            )
        return trial.error / [output.scale for output in self._rig.kind.outputs]

    def responses(self, changes: Mapping[str, float]) -> list[Array]:
        """One for each point along the trace where the loop is close to linear."""
        rig, table = self._rig, empty_table(self._rig, self._longer)
        undisturbed, watched = self._error(table, changes), int(WATCHED * self._ticks) - 1
        found = []
        for start in (PULSES_AT * self._ticks).astype(int):
            by_input = []
            for column in range(*rig.level_starts[self._level : self._level + 2]):
                table[start, 1 + column] = PULSE * rig.level_settings[self._level].feedforward_max
                by_input.append((undisturbed - self._error(table, changes))[start : start + watched] / PULSE)
                table[start, 1 + column] = 0.0
            found.append(np.stack(by_input, axis=-1))
        answered = [response for response in found if response.any()]
        if not answered:
            name = rig.kind.levels[self._level].name
            raise Refused(f"On the rig's model, a feedforward on the level {name} does not move the outputs.")
        return typical(answered)
