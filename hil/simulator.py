"""The batch simulator: supervisor, cascade and plant on one world, from one decision of the actor to the next.

It runs the service's own functions, so it predicts what the service does. To drive it from compiled code,
call `run_hold` and `hil.cascade.take_action` in a function given to `Simulation.bind`.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from firmware_bridge.drives import Array
from hil.cascade import begin_tick, command_drives, end_tick, look_up_feedforward, take_action
from hil.compile import bind
from hil.plant import new_plant, plant_model, sense_plant, step_plant
from hil.reference import Reference, follow
from hil.rigs.laws import derive, level_count
from hil.rigs.rig import Rig
from hil.supervision import judge_answer, judge_feedback
from hil.totals import add_tick, totals_dtype
from hil.world import new_world, no_feedforward, repeats_smoothly
from safety.core.codes import State
from safety.core.commands import is_finite_command, send
from safety.core.machine import arm, is_armed
from safety.core.records import Record, as_floats, fields, new_record


def supervised() -> bool:
    """Whether the supervisor's checks run. `Simulation(supervised=False)` binds this to false."""
    return True


def _unsupervised() -> bool:
    return False


def sense(w: Record, table: Array) -> None:
    x, run = w.tick.sensed, w.run
    sense_plant(w.plant, x.drives, w.tick.result.truth)
    if supervised():
        judge_feedback(w, table, run.tick, run.tick * run.period_s, run.period_s)
    else:
        derive(w.p, x)
        follow(w.follower, x, table)


def act(w: Record, log: Array) -> None:
    g, x, result = w.guard, w.tick.sensed, w.tick.result
    if supervised():
        end_tick(w)
        judge_answer(w, True)
    else:
        command_drives(w)
        if is_finite_command(w.tick.answer.command):
            for drive in range(len(g.torque_max)):
                send(
                    g,
                    x,
                    result.command,
                    drive,
                    w.tick.answer.command.torque[drive],
                    w.tick.answer.command.flux[drive],
                )
    if x.running:
        add_tick(w.totals, w.tick, g.torque_max)
        w.run.ticks_left -= 1
    if w.run.logged < len(log):
        log[w.run.logged] = w.tick
        w.run.logged += 1
    step_plant(w.plant, result.command, w.run.period_s)
    w.run.tick += 1.0


def run_hold(w: Record, table: Array, feedforward: Array, log: Array) -> bool:
    """Finish the tick that was decided, and run to the next decision. False once the run is over.

    The observation is then that of the last state, for learners to bootstrap from.
    """
    run = w.run
    while not run.over:
        if run.started:
            act(w, log)
        run.started = 1
        sense(w, table)
        if supervised() and run.tick == 0.0:
            arm(w.guard, w.tick.sensed, True)
        run.over = run.ticks_left <= 0 or not is_armed(w.guard)
        if run.over:
            w.tick.sensed.running = 1.0
            w.tick.sensed.decision += 1.0
        if len(feedforward) > 1:
            look_up_feedforward(w, feedforward)
        if begin_tick(w):
            break
    return not run.over


def hold_action(w: Record, action: Array) -> None:
    for level in range(level_count()):
        take_action(w, level, action)


def _run_constant(w: Record, table: Array, feedforward: Array, log: Array, action: Array) -> None:
    while run_hold(w, table, feedforward, log):
        hold_action(w, action)


class Simulation:
    """One armed run of a rig, at the rig's bounds and with full authority unless the supervisor objects.

    `fidelity` None is the plant for training. `changes` alter the plant (`hil.plant.random_changes`). A run
    longer than its trace repeats it. With `record`, `ticks` holds the same rows that the service would log.
    Without `supervised` only the command limits apply, which is about twice as fast.
    """

    def __init__(
        self,
        rig: Rig,
        reference: Reference,
        *,
        fidelity: str | None = None,
        seed: int = 0,
        changes: Mapping[str, float] | None = None,
        duration_s: float | None = None,
        feedforward: Array | None = None,
        supervised: bool = True,
        record: bool = False,
    ) -> None:
        self.rig, self.reference, self.supervised = rig, reference, supervised
        self.plant_model = plant_model(rig, fidelity)
        run = new_record(
            np.dtype(fields("tick period_s") + fields("ticks_left logged started over", kind=np.int64))
        )
        run.period_s = rig.period_s
        run.ticks_left = round((duration_s or reference.duration_s) * rig.config.rate_hz)
        plant = new_plant(rig, self.plant_model, seed, changes)
        self.world = w = new_world(rig, run=run, totals=new_record(totals_dtype(rig.shape)), plant=plant)
        w.follower.repeats = duration_s is not None and repeats_smoothly(rig, reference)
        w.control.share = w.guard.authority_cap = w.tick.answer.policy = 1.0
        if not supervised:
            x = w.tick.sensed
            x.running = x.arming = x.authority = x.feedforward_authority = 1.0
            x.dt, w.guard.state, w.tick.result.command.enable = rig.period_s, State.RUNNING, 1.0
            w.tick.result.state = State.RUNNING
        self.feedforward = no_feedforward(rig) if feedforward is None else np.ascontiguousarray(feedforward)
        # Beyond the run itself: arming, and the longest braking ramp.
        spare = 4 + round(rig.limits.stop.deadline_s * rig.config.rate_hz)
        self.log = np.zeros(run.ticks_left + spare if record else 0, w.base.dtype["tick"])
        self.observation = as_floats(w, "tick", "answer", "observation")
        self.base = as_floats(w, "tick", "answer", "base")
        self.applied = as_floats(w, "tick", "answer", "applied")
        self._start = copy.copy(w.base)
        self._kernels: dict[Callable[..., Any], Any] = {}

    def bind(self, function: Callable[..., Any], *rest: Any, laws: Mapping[Any, Any] | None = None) -> Any:
        """Compile `function(world, *rest)` for this simulation, with `laws` for placeholders of the caller's."""
        bindings = self.rig.bindings(self.plant_model) | dict(laws or {})
        bindings |= {} if self.supervised else {supervised: _unsupervised}
        return bind(function, self.world, rest, bindings, self.rig.kind.compiled)

    def _call(self, function: Callable[..., Any], *rest: Any) -> Any:
        if function not in self._kernels:
            self._kernels[function] = self.bind(function, *rest)
        return self._kernels[function](*rest)

    def reset(self) -> None:
        self.world.base[:] = self._start

    def next_decision(self) -> bool:
        """Run until the actor must decide. Then `observation` and the first level's `base` are ready."""
        return bool(self._call(run_hold, self.reference.table, self.feedforward, self.log))

    def act(self, level: int, residual: Array) -> None:
        """Take this level's part of `residual`, which makes the next level's `base` ready."""
        self._call(take_action, level, residual)

    def act_all(self, residual: Array) -> None:
        self._call(hold_action, residual)

    def run_constant(self, action: Array | None = None) -> "Simulation":
        """Run to the end with one residual, by default none."""
        action = np.zeros(len(self.base)) if action is None else np.asarray(action, float)
        self._call(_run_constant, self.reference.table, self.feedforward, self.log, action)
        return self

    @property
    def ticks(self) -> Any:
        """Recorded ticks, as in `ticks["sensed"]["output"]`."""
        return self.log[: self.world.run.logged]

    @property
    def mae(self) -> float:
        return float(self.world.totals.error / max(self.world.totals.ticks, 1))

    @property
    def loss_kwh(self) -> float:
        return float(self.world.plant.z.loss_j / 3.6e6)
