"""Logs of simulated runs as the service would write them, with the simulator's truth taken out."""

import numpy as np

from hil.design.excitation import dither, excitation_reference
from hil.recording import open_run
from hil.service.columns import columns
from hil.simulator import Simulation
from hil.tables import flatten
from tests.support.logs import HEADER, write_log


def logged_run(folder, rig, reference=None, *, seed=0, blind=(), edit=lambda rows: rows, changes=None):
    """By default of the excitation. `blind` names fields that the drives do not measure."""
    table = None
    if reference is None:
        reference = excitation_reference(rig, 0.5, None, seed)
        table = dither(rig, reference, 0.5, seed)
    simulation = Simulation(
        rig,
        reference,
        fidelity=rig.config.plant.fidelity,
        seed=seed,
        changes=changes,
        feedforward=table,
        record=True,
    ).run_constant()
    described = columns(rig)
    rows = simulation.ticks.view(np.float64).reshape(-1, len(described)).copy()
    for index, column in enumerate(described):
        if column["field"] in ("truth", *blind):
            rows[:, index] = np.nan if column["field"] == "truth" else 0.0
    header = HEADER | {"columns": described, "period_s": rig.period_s, "path": str(rig.origin.path)}
    return open_run(write_log(folder, edit(rows), header=header))


def truth_of(rig, changes=None):
    changes = {"delay_ticks": rig.config.plant.delay_ticks, **(changes or {})}
    delay = changes.pop("delay_ticks")
    return dict(flatten(rig.true_model(changes).model_dump())) | {"delay_ticks": delay}


def missed(result, truth):
    """The determined values whose interval does not hold the true one."""
    return {key: each for key, each in result.determined.items() if not each.low <= truth[key] <= each.high}
