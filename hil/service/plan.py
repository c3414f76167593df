"""What a run is asked to do, as it is handed to the processes through the run's private folder."""

import importlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hil.rigs.rig import Rig

SIMULATOR = "sim"


@dataclass(frozen=True)
class RunOptions:
    target: str = SIMULATOR
    duration_s: float | None = None  # by default one trace from each arming
    fast: bool = False
    arm: bool = False  # the simulator always arms itself
    flying: bool = False
    listen_only: bool = False
    seed: int = 0
    core: int | None = None
    tick_limit: int | None = None  # with `fast`: wait at this tick for the order `pace`
    hold_to_run_s: float | None = None  # ramp down unless the order `hold` comes this often
    adapt: str | None = None  # "module:function", which each process applies to the rig

    @property
    def simulated(self) -> bool:
        return self.target == SIMULATOR


@dataclass(frozen=True)
class Plan:
    options: RunOptions
    run: str
    rig: dict[str, Any]
    home: str
    sockets: str
    log: str
    core: int
    header: dict[str, Any]
    admission: dict[str, Any]  # of the first policy
    preload: list[str]  # policy files, one for each graph that the loop must have ready

    def write(self) -> None:
        (Path(self.sockets) / "plan.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, sockets: str) -> "Plan":
        fields = json.loads((Path(sockets) / "plan.json").read_bytes())
        return cls(**fields | {"options": RunOptions(**fields["options"])})

    def table(self, name: str) -> Path:
        """The `reference` or the `feedforward`."""
        return Path(self.sockets) / f"{name}.npy"

    def load_rig(self) -> "Rig":
        from hil.rigs.rig import Rig

        return adapted(Rig.restore(self.rig), self.options)


def adapted(rig: "Rig", options: RunOptions) -> "Rig":
    if options.adapt is None:
        return rig
    module, _, function = options.adapt.partition(":")
    changed: Rig = getattr(importlib.import_module(module), function)(rig)
    return changed
