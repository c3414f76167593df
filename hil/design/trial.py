"""Try gains as they would really run: under the supervisor, on the model's most detailed plant."""

from dataclasses import dataclass

from hil.design.twin import believed, delay_range, is_noise
from hil.reference import Reference
from hil.rigs.rig import Rig
from hil.simulator import Simulation
from safety.core.codes import Cause


@dataclass(frozen=True)
class Trial:
    mae: float
    loss_kwh: float
    trip: str | None


def try_out(rig: Rig, trace: Reference) -> Trial:
    """With the longest delay and the most noise that [randomise] allows."""
    changes = {key: high for key, (_, high) in rig.random_ranges.items() if is_noise(key)}
    changes["delay_ticks"] = delay_range(rig)[1]
    run = Simulation(believed(rig), trace, fidelity=list(rig.kind.plants)[-1], changes=changes).run_constant()
    latch = int(run.world.guard.latch)
    return Trial(run.mae, run.loss_kwh, Cause(latch).name.lower().replace("_", " ") if latch else None)
