"""Save a simulation and put it back, far more quickly than building another."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from hil.plant import new_plant
from hil.reference import Reference
from hil.simulator import Simulation

Snapshot = NDArray[np.uint8]


class Snapshots:
    """They leave out the controller's parameters, whose tables fill as they are used and stay valid."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        records = simulation.world.base
        assert records.dtype.names[-1] == "p"
        self._state: Snapshot = records.view(np.uint8)[: records.dtype.fields["p"][1]]
        self._start = self.save()

    def save(self) -> Snapshot:
        return self._state.copy()

    def restore(self, snapshot: Snapshot) -> None:
        self._state[:] = snapshot

    def restart(
        self, seed: int = 0, changes: Mapping[str, float] | None = None, reference: Reference | None = None
    ) -> None:
        """Back to the beginning, on another plant, and perhaps for one pass of another trace."""
        s = self.simulation
        self.restore(self._start)
        s.world.plant = new_plant(s.rig, s.plant_model, seed, changes)
        if reference is not None:
            s.reference = reference
            s.world.run.ticks_left = round(reference.duration_s * s.rig.config.rate_hz)
