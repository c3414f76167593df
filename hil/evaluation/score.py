"""One controller on one trace, under the supervisor's own logic."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from math import inf, nan, sqrt
from typing import Any, NamedTuple

import numpy as np

from firmware_bridge.drives import Array
from hil.evaluation.packed import pack
from hil.evaluation.rollout import Rollout
from hil.evaluation.transients import transients
from hil.reference import Reference
from hil.rigs.rig import Rig
from hil.simulator import Simulation
from hil.world import admit_policy
from policies.policy import Policy
from safety.core.codes import Cause

BLOCK_TICKS = 1024

# A policy, a constant residual for each level output, or None for the base cascade.
Controller = Policy | Sequence[float] | Array | None


class Course(NamedTuple):
    """A row per tick while running, and a column per output."""

    reference: Array
    truth: Array
    measured: Array


@dataclass(frozen=True)
class Score:
    """Errors are against the true outputs, in their unit, and averaged over them.

    After a stop the figures cover only the run until then, so compare by `cost` or `improvement`.
    """

    mae: float
    rmse: float
    peak_error: float
    loss_kwh: float
    interventions: int
    stop: str | None  # why the supervisor stopped the rig
    successful: bool  # no intervention, within the rig's [criteria], and settled if it gives a band
    # Only with `details`, though a settling band brings all but the course.
    overshoot: float = nan
    settling_s: float = nan
    unsettled: int = 0
    rests: int = 0
    authority: float = nan  # the mean share of its bound that the residual was allowed
    course: Course | None = field(default=None, repr=False, compare=False)

    @property
    def cost(self) -> float:
        return inf if self.stop else self.mae

    def improvement(self, base: "Score") -> float:
        """The share of the base's error that is gone. NaN if either stopped, or there was no error."""
        return nan if self.stop or base.stop or not base.mae else 1 - self.mae / base.mae

    def extra_loss(self, base: "Score") -> float:
        """As a share of the base's. NaN on a plant that counts no losses."""
        return self.loss_kwh / base.loss_kwh - 1 if base.loss_kwh else nan

    def figures(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(self) if part.repr}


class Scorer:
    """Scores many controllers and plants, at the rig's bounds. `fidelity` None is the training plant.

    Our own networks run compiled unless `onnx` is set; any other graph runs on onnxruntime.
    """

    def __init__(
        self,
        rig: Rig,
        reference: Reference,
        *,
        fidelity: str | None = None,
        feedforward: Array | None = None,
        onnx: bool = False,
    ) -> None:
        self.rig, self._onnx = rig, onnx
        self._simulation = Simulation(rig, reference, fidelity=fidelity, feedforward=feedforward)
        self._rollout = Rollout(self._simulation)
        self._holds = max(1, BLOCK_TICKS // rig.hold_ticks)
        self._bands = [envelope.settling_band for envelope in rig.envelope]
        self._drivers: dict[str, Callable[[], bool]] = {}
        # Arming comes before the first hold of a block; the ticks after a stop need not fit.
        self._log = np.zeros((self._holds + 1) * rig.hold_ticks + 4, self._simulation.log.dtype)

    def __call__(
        self,
        controller: Controller = None,
        *,
        seed: int = 0,
        changes: Mapping[str, float] | None = None,
        details: bool = False,
    ) -> Score:
        """`seed` draws the sensor noise, and `changes` alter the plant (`hil.plant.random_changes`)."""
        simulation, w = self._simulation, self._simulation.world
        self._rollout.restart(seed, changes)
        logged = details or any(self._bands)
        simulation.log = self._log if logged else self._log[:0]
        if isinstance(controller, Policy):
            admit_policy(self.rig, w, controller)
        advance, blocks, going = self._driver(controller), [], True
        while going:
            going = advance()
            if logged:
                ticks, w.run.logged = simulation.ticks, 0
                x, truth = ticks["sensed"], ticks["result"]["truth"]
                columns = [x["authority"], x["reference"], truth, x["output"]]
                blocks.append(np.column_stack(columns)[x["running"] == 1])
        found = self._details(np.concatenate(blocks)) if logged else {}
        return self._score(**(found if details else found | {"course": None}))

    def _driver(self, controller: Controller) -> Callable[[], bool]:
        """A function that runs one block of holds, and is false once the run is over."""
        if not isinstance(controller, Policy):
            return self._compiled(None, 0.0 if controller is None else np.asarray(controller, float))
        if controller.id not in self._drivers:
            from policies.graph import network_of

            network = None if self._onnx else network_of(controller)
            driver = self._on_onnxruntime(controller) if network is None else self._compiled(network, 0.0)
            self._drivers = {controller.id: driver}
        return self._drivers[controller.id]

    def _compiled(self, network: Any, constant: Array | float) -> Callable[[], bool]:
        actor, rows = pack(network), np.zeros((self._holds, self._rollout.row_width))
        residuals = np.zeros((self._holds, len(self._simulation.base)))

        def advance() -> bool:
            residuals[:] = constant
            return self._rollout.run(actor, residuals, rows) == len(rows)

        return advance

    def _on_onnxruntime(self, policy: Policy) -> Callable[[], bool]:
        from policies.runtime import Actor

        actor, simulation = Actor(policy), self._simulation
        residual = np.zeros(len(simulation.base))

        def advance() -> bool:
            for _ in range(self._holds):
                if not simulation.next_decision():
                    return False
                actor.observation[:] = simulation.observation
                for level in range(len(actor.spans)):
                    actor.base[:] = simulation.base
                    try:
                        actor.run(level)
                        residual[:] = actor.residual
                    except Exception:  # as in the loop, whatever a graph raises is a failed actor
                        residual[:] = nan
                    simulation.act(level, residual)
            return True

        return advance

    def _details(self, rows: Array) -> dict[str, Any]:
        course = Course(*np.hsplit(rows[:, 1:], 3))
        authority = float(rows[:, 0].mean()) if len(rows) else nan
        found = transients(course.reference, course.truth, self.rig.period_s, self._bands)
        return found._asdict() | {"authority": authority, "course": course}

    def _score(self, **details: Any) -> Score:
        simulation, rig = self._simulation, self.rig
        totals, guard, criteria = simulation.world.totals, simulation.world.guard, rig.config.criteria
        mae, peak = simulation.mae, float(totals.peak_error)
        rmse = sqrt(totals.squared_error / max(totals.ticks, 1))
        allowed = (mae, criteria.mae_max), (rmse, criteria.rmse_max), (peak, criteria.peak_error_max)
        settled = not any(self._bands) or not details["unsettled"]
        within = all(most is None or got <= most for got, most in allowed)
        return Score(
            mae=mae,
            rmse=rmse,
            peak_error=peak,
            loss_kwh=simulation.loss_kwh,
            interventions=int(guard.interventions),
            stop=Cause(guard.latch).name.lower() if guard.latch else None,
            successful=not guard.interventions and within and settled,
            **details,
        )


def score(
    rig: Rig,
    reference: Reference,
    controller: Controller = None,
    *,
    fidelity: str | None = None,
    feedforward: Array | None = None,
    seed: int = 0,
    changes: Mapping[str, float] | None = None,
) -> Score:
    """One run with all details. For many runs on one trace, a `Scorer` is quicker."""
    scorer = Scorer(rig, reference, fidelity=fidelity, feedforward=feedforward)
    return scorer(controller, seed=seed, changes=changes, details=True)
