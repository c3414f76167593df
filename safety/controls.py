"""The operator's controls on the state machine, and what follows from each change of state."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from pathlib import Path

from firmware_bridge.drives import Command, Demands, Drives
from safety.core import machine
from safety.core.codes import NO_INDEX, Cause, Reaction, State
from safety.core.commands import publish
from safety.core.records import Record, as_floats, field_view
from safety.events import Names
from safety.messages import VALID_S, Message
from safety.quick_latch import QuickLatch
from safety.requests import Refusal, Request
from safety.wire import HeldWire

# How long an arming or a reset waits for feedback to become healthy.
SETTLING_S = 1.0
STATE_NAMES = {
    State.DISARMED: "disarmed",
    State.ARMING: "disarmed",
    State.RUNNING: "running",
    State.STOPPING: "stopping",
    State.STOPPED: "stopped",
}


@dataclass
class _Pending:
    """An order that takes some ticks. `attempt` returns what is still in its way, or None when it is done."""

    request: Request
    attempt: Callable[[], str | None]
    until_s: float


class Controls:
    """`world` has the `guard` and the `tick`. `arming_problem` names anything else that forbids arming."""

    def __init__(
        self,
        world: Record,
        names: Names,
        drives: Drives,
        demands: Demands,
        *,
        sockets: str,
        latch: Path,
        listen_only: bool,
        record: Callable[[Message], None],
        arming_problem: Callable[[], str | None],
    ) -> None:
        self._g, self._x, self._result = world.guard, world.tick.sensed, world.tick.result
        self._command = as_floats(world, "tick", "result", "command").reshape(len(Command), -1)
        self._state, self._event_count = (
            field_view(world, "guard.state"),
            field_view(world, "guard.event_count"),
        )
        self._events, self._time = (
            field_view(world, "guard.events")[0],
            field_view(world, "tick.sensed.time_s"),
        )
        self._names, self._record, self._arming_problem = names, record, arming_problem
        self._latch = QuickLatch(latch)
        self.wire = HeldWire(drives, self._command, demands, sockets, latch, listen_only, self._link_failed)
        self.state = State.DISARMED
        self.reason = "listening only" if listen_only else "waiting for `hil arm`"
        self.last_intervention: Message | None = None
        self.blocked = False  # the last order held up the ticks, on purpose
        self._changed_at_s = 0.0
        self._latched = False
        self._last_stop_at = -inf
        self._pending: _Pending | None = None

    @property
    def busy(self) -> bool:
        """Whether `follow_up` has work even though the core reported nothing new."""
        return self._pending is not None or self.unconfirmed

    @property
    def unconfirmed(self) -> bool:
        """The drives were told to disable, and their feedback does not show it yet."""
        return self.wire.live and self.state in (State.DISARMED, State.STOPPED)

    def emergency_stop(self, request: Request) -> Message:
        self._command[:] = 0.0
        self.wire.write(time.monotonic())
        written = time.monotonic()
        if self._g.latch != Cause.EMERGENCY_STOP:
            machine.report(self._g, Cause.EMERGENCY_STOP, NO_INDEX, 0.0, 0.0)
        self._conclude("estop")
        return {"written": written}

    def stop(self, request: Request | None, reason: str = "stopped by the operator") -> Message:
        if machine.is_armed(self._g) and not self._latched:
            self.reason = reason
        machine.stop(self._g)
        self._conclude("stop" if request else None)
        return {}

    def torque_off(self, reason: str) -> None:
        """Disarm at once, without a latch, for the run to end."""
        self._command[:] = 0.0
        self.wire.write(time.monotonic())
        machine.disarm(self._g)
        if not self._latched:
            self.reason = reason
        self._conclude(None)
        self._latch.close()

    def _conclude(self, action: str | None) -> None:
        publish(self._g, self._result)
        self._last_stop_at = time.monotonic()
        self._finish({"ok": False, "reason": "a stop came first"})
        if action:
            self._record({"kind": "operator", "action": action})
        self.follow_up()

    def arm(self, request: Request) -> None:
        flying = request.fields.get("flying") is True
        self._refuse_if_overtaken(request)
        if self.state in (State.ARMING, State.RUNNING, State.STOPPING):
            raise Refusal(f"it is {self.state.name.lower()} already")
        if problem := self._latch_problem() or self._arming_problem():
            raise Refusal(problem)
        self.blocked = True
        self.wire.check()
        try:
            self._latch.prepare()
        except OSError as error:
            raise Refusal(self._latch_problem() or f"a trip could not be latched: {error}") from None
        self._record({"kind": "operator", "action": "arm", "flying": flying})
        self.reason = "asked to arm"

        def begin() -> str | None:
            if problem := self._latch_problem():
                raise Refusal(problem)
            if problem := self._violation():
                return problem
            if not (flying or machine.at_standstill(self._g, self._x)):
                return "the rig is not at standstill; wait, or ask for a flying start with --flying"
            self.wire.record_arming()
            machine.arm(self._g, self._x, flying)
            self.reason = "enabling the drives"
            self._pending = _Pending(request, enabled, inf)
            return self.reason

        def enabled() -> str | None:
            if self._g.state in (State.DISARMED, State.STOPPED):
                raise Refusal(self.reason)
            return self.reason if self._g.state == State.ARMING else None

        self._pending = _Pending(request, begin, self._time[0] + SETTLING_S)

    def reset(self, request: Request) -> None:
        self._refuse_if_overtaken(request)
        if self.state == State.STOPPING:
            raise Refusal("it is still braking")
        if not machine.is_armed(self._g):
            self.blocked = True
            self.wire.clear_faults(time.monotonic())

        was_latched = self._latched

        def clear() -> str | None:
            if self._latched and not was_latched:
                raise Refusal(f"it has just tripped: {self.reason}")
            if self._latched and (problem := self._violation()):
                return f"the cause persists: {problem}"
            machine.reset(self._g)
            if not machine.is_armed(self._g):  # a running rig has no latch, and cannot wait for a disk
                self._latch.clear()
            if self._latched:
                self._latched, self.reason = False, "reset; waiting for `hil arm`"
            self._record({"kind": "operator", "action": "reset"})
            return None

        self._pending = _Pending(request, clear, self._time[0] + SETTLING_S)

    def _refuse_if_overtaken(self, request: Request) -> None:
        """Whoever gave the order had not seen a stop that came later."""
        if request.fields.get("expires", 0.0) - VALID_S < self._last_stop_at:
            raise Refusal("a stop came after this was asked for; give it again if you still mean it")
        if self._pending:
            raise Refusal("another arming or reset is under way")

    def _latch_problem(self) -> str | None:
        reason = self.reason if self._latched else self._latch.read()
        return reason and f"a stop is latched: {reason}. Clear it with `hil reset`"

    def _violation(self) -> str | None:
        g = self._g
        if self.wire.failure or g.violation != Cause.NONE:
            return self.wire.failure or self._names.violation(g.violation, g.violation_slot)
        return None if self._result.answered else self._names.violation(Cause.LOOP_LOST, NO_INDEX)

    def held_up(self, silence_s: float) -> None:
        machine.report(self._g, Cause.SUPERVISOR_LATE, NO_INDEX, silence_s, self._g.hold_s)
        publish(self._g, self._result)

    def _link_failed(self, failure: str) -> None:
        if self._command.any():
            machine.report(self._g, Cause.LINK, NO_INDEX, 0.0, 0.0)
            publish(self._g, self._result)

    def _finish(self, reply: Message) -> None:
        if pending := self._pending:
            self._pending = None
            pending.request.reply(reply)

    def follow_up(self) -> None:
        """After the drives have their command: record what happened, and set the latch."""
        for row in self._events[: self._event_count[0]].tolist():
            event = self._names.intervention(*row)
            if row[0] == Cause.LINK:
                event["text"] += f": {self.wire.failure}"
            if row[1] >= Reaction.BRAKE and not self._latched:
                self._latched, self.reason, self._last_stop_at = True, event["text"], time.monotonic()
                self._latch.set(self.reason)
            self.last_intervention = {**event, "time_s": float(self._time[0])}
            self._record(event)
        self._event_count[0] = 0

        if (state := State(self._state[0])) != self.state:
            self.state, self._changed_at_s = state, float(self._time[0])
            if state == State.RUNNING:
                self.reason = ""
            self._record({"kind": "state", "state": state.name.lower(), "reason": self.reason})

    def progress(self) -> None:
        """Once a tick while `busy`."""
        if self.unconfirmed:
            self.wire.confirm_disabled(self._time[0] - self._changed_at_s)
        if pending := self._pending:
            try:
                if (obstacle := pending.attempt()) is None:
                    self._finish({})
                elif self._pending is pending and self._time[0] > pending.until_s:
                    raise Refusal(obstacle)
            except (Refusal, OSError) as refusal:
                if self.state == State.DISARMED:
                    self.reason = f"not armed: {refusal}"
                self._finish({"ok": False, "reason": str(refusal)})
            self.follow_up()
