"""The supervisor's process: the only one that holds the wire. One tick is one round trip to the loop."""

import os
import signal
from dataclasses import dataclass
from math import inf
from select import select
from time import CLOCK_BOOTTIME, clock_gettime, monotonic
from typing import Protocol

from safety.controls import Controls
from safety.core.codes import State
from safety.loop_link import LoopLink
from safety.realtime import Alarm, first_deadline, spin_s
from safety.recorder_link import RecorderLink
from safety.requests import RequestSocket

# In lock-step, only this much silence shows that a process is dead.
LOCK_STEP_PATIENCE_S = 10.0
CONFIRMATION_S = 1.0
# About how long a status request takes with cold caches.
ORDER_S = 200e-6
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)
_STDIN = 0


class Ticks(Protocol):
    """The rig's part in a tick: compiled, and over the same world as the `Controls`."""

    def judge_feedback(self, tick: float, time_s: float, elapsed_s: float) -> None: ...

    def judge_answer(self, answered: bool) -> None: ...

    def finish(self, latency_s: float, lateness_s: float, missed: int) -> int:
        """Account for the tick. Returns the state, or -1 if the core has events to tell."""

    def trace_left_s(self) -> float: ...

    def flush(self) -> None:
        """Send the recorder the ticks that it has not had."""


@dataclass(frozen=True)
class Schedule:
    period_s: float
    lock_step: bool
    simulated: bool  # then the run ends on the spot, without a ramp
    duration_s: float | None  # from the start; without it, the run lasts one trace from each arming
    hold_s: float


class Supervisor:
    def __init__(
        self,
        schedule: Schedule,
        ticks: Ticks,
        controls: Controls,
        loop: LoopLink,
        recorder: RecorderLink,
        stops: RequestSocket,
        orders: RequestSocket,
    ) -> None:
        self.schedule, self._ticks, self._controls = schedule, ticks, controls
        self._loop, self._recorder, self._stops, self._orders = loop, recorder, stops, orders
        self.interruption: str | None = None
        self.tick_limit = inf  # in lock-step, wait here until it is raised
        self.stop_after = inf  # hold-to-run: ramp down at this time of the run's clock
        self._end_s = inf if schedule.duration_s is None else schedule.duration_s
        self._written_at = inf
        self._silence_max_s = inf if schedule.lock_step else schedule.hold_s + 2 * schedule.period_s
        self._ending_since_s: float | None = None
        self._loop_patience_s = LOCK_STEP_PATIENCE_S
        self._wakeup, writer = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(writer)
        for number in STOP_SIGNALS:
            signal.signal(number, lambda number, frame: None)  # its number arrives on the pipe
        # Standard input is a pipe from `hil run`, and ends when that process does.
        self._watched = [stops.descriptor, self._wakeup, _STDIN]

    def interrupt(self, reason: str) -> None:
        """Torque off now, and end the run once the drives confirm."""
        if not self.interruption:
            self.interruption = reason
            self._controls.torque_off(reason)

    def _serve(self, timeout_s: float | None, orders_until: float = inf) -> bool:
        """Sleep until something asks for attention, and give it. False once the run is interrupted.

        An order that comes after `orders_until` is left waiting. A stop never is.
        """
        stops, orders = self._stops, self._orders
        eager = stops.may_have_more or (orders.may_have_more and monotonic() < orders_until)
        watched = self._watched if orders.may_have_more else [*self._watched, orders.descriptor]
        ready = select(watched, (), (), 0.0 if eager else timeout_s)[0]
        if ready or eager:
            if stops.may_have_more or stops.descriptor in ready:
                stops.serve()
            if self._wakeup in ready:
                for number in set(os.read(self._wakeup, 64)).intersection(STOP_SIGNALS):
                    self.interrupt(f"interrupted by {signal.Signals(number).name}")
            if _STDIN in ready:
                self._watched.remove(_STDIN)
                self.interrupt("`hil run` has gone")
            orders.may_have_more |= orders.descriptor in ready
            if orders.may_have_more and monotonic() < orders_until:
                orders.serve()
        return not self.interruption

    def _serve_stops(self) -> bool:
        return self._serve(0.0, -inf)

    def wait_for_loop(self) -> bool:
        """It may be compiling, so there is no time-out: `hil run` sees if it dies."""
        return self._loop.accept(self._serve_stops)

    def run(self) -> None:
        try:
            self._run_lock_step() if self.schedule.lock_step else self._run_real_time()
        finally:
            self._controls.torque_off(self.interruption or "the run has ended")
            self._ticks.flush()

    def _run_real_time(self) -> None:
        period, spin, controls, serve = (
            self.schedule.period_s,
            spin_s(self.schedule.period_s),
            self._controls,
            self._serve,
        )
        alarm, origin = Alarm(), first_deadline(monotonic())
        self._watched.append(alarm.descriptor)
        tick, slot, last_slot = 0.0, 0, -1
        while True:
            deadline = origin + slot * period
            wake = deadline - spin
            # An order that was left waiting goes first, now that the slack is at its longest.
            serve(None, inf if self._orders.may_have_more else wake - ORDER_S)
            while (left := wake - monotonic()) > 0.0:
                alarm.set(left)
                serve(None, wake - ORDER_S)
            if controls.blocked:
                # The drives were disabled while an order had the wire, so that time does not count.
                controls.blocked = False
                origin = first_deadline(monotonic()) - slot * period
                continue
            alarm.set(wake + period - monotonic())
            while (began := monotonic()) < deadline:
                pass
            # Never catch up: periods that have passed are skipped, and counted.
            skipped = int((began - deadline) / period)
            slot += skipped
            due = deadline + (skipped + 1) * period
            elapsed = (slot - last_slot) * period
            if not self._tick(tick, slot * period, elapsed, began, began, began - deadline, due, skipped):
                return
            tick, slot, last_slot = tick + 1.0, slot + 1, slot

    def _run_lock_step(self) -> None:
        period, tick = self.schedule.period_s, 0.0
        while True:
            self._serve(0.0)
            if tick >= self.tick_limit:
                self._ticks.flush()
                while tick >= self.tick_limit and self._serve(0.1):
                    self._recorder.drain(0.001, self._serve_stops)
                    self._loop.collect_replies(LOCK_STEP_PATIENCE_S, self._serve_stops)
            self._recorder.drain(LOCK_STEP_PATIENCE_S, self._serve_stops)
            began, now = monotonic(), tick * period
            if not self._tick(tick, now, period, now, began, 0.0, began + self._loop_patience_s, 0):
                return
            tick += 1.0

    def _tick(
        self,
        tick: float,
        time_s: float,
        elapsed_s: float,
        now: float,
        began: float,
        lateness: float,
        due: float,
        skipped: int,
    ) -> bool:
        """`now` is the drives' clock, and `due` is when the command must be out. False after the last tick."""
        ticks, controls = self._ticks, self._controls
        wire = controls.wire
        wire.read(now)
        ticks.judge_feedback(tick, time_s, elapsed_s)
        answered = self._loop.exchange(due, self._serve_stops)
        ticks.judge_answer(answered)
        # A freeze within the tick makes this command stale, and so does a suspend, which only this clock counts.
        moment = clock_gettime(CLOCK_BOOTTIME)
        if moment - self._written_at > self._silence_max_s:
            controls.held_up(moment - self._written_at)
        self._written_at = moment
        wire.write(now)
        written = monotonic()

        state = ticks.finish(written - began, lateness, skipped + (written > due or not answered))
        self._loop_patience_s = LOCK_STEP_PATIENCE_S if answered else 0.0
        if state != controls.state:
            controls.follow_up()
        if controls.busy:
            controls.progress()
        if wire.listen_only and wire.failure:
            self.interrupt(wire.failure)
        if time_s > self.stop_after:
            self.stop_after = inf
            controls.stop(None, "hold-to-run was released")
        return self._goes_on(time_s)

    def _goes_on(self, time_s: float) -> bool:
        schedule, controls = self.schedule, self._controls
        if schedule.duration_s is None and controls.state == State.RUNNING:
            self._end_s = time_s + self._ticks.trace_left_s()
        if time_s + 1.5 * schedule.period_s < self._end_s and not self.ending:
            return True
        if schedule.simulated and not self.interruption:
            return False
        if self._ending_since_s is None:
            controls.stop(None, "the run has ended")
        if self._ending_since_s is None or controls.state == State.STOPPING:
            self._ending_since_s = time_s
        return controls.wire.live and time_s < self._ending_since_s + CONFIRMATION_S

    @property
    def ending(self) -> bool:
        return self.interruption is not None or self._ending_since_s is not None
