"""Assembles the supervisor's process from the safety package, the rig and the drives."""

import json
import os
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
import zmq

from hil.home import Home
from hil.recording.settings import disk_problem
from hil.reference import Reference
from hil.service.adjustments import Adjustments
from hil.service.columns import names
from hil.service.drives import demands_of, open_target
from hil.service.heat import Heat
from hil.service.plan import Plan
from hil.service.ticks import RigTicks
from hil.world import repeats_smoothly
from safety.controls import STATE_NAMES, Controls
from safety.core.codes import Cause, State
from safety.core.records import as_floats, field_view
from safety.loop_link import LoopLink
from safety.messages import CONTROL_BYTES_MAX, STOP_BYTES_MAX, Message, address
from safety.realtime import SUPERVISOR_PRIORITY, become_realtime, leave_realtime
from safety.recorder_link import RecorderLink
from safety.requests import Handler, Refusal, Request, RequestSocket
from safety.supervisor import Schedule, Supervisor

_WATCHED = {
    "tick.sensed": "tick time_s trace_s authority reference output",
    "tick.sensed.drives": "torque speed age",
    "tick.result": "overridden",
    "guard": "interventions locked_out standstill latch heat",
    "totals": "error ticks",
    "timing": "missed",
}


class Assembly:
    def __init__(self, plan: Plan, stack: ExitStack) -> None:
        self.plan, self.rig, options = plan, plan.load_rig(), plan.options
        rig, home = self.rig, Home(Path(plan.home))
        reference = Reference("", np.load(plan.table("reference")))
        self.drives = stack.enter_context(closing(open_target(rig, options)))
        self.recorder = stack.enter_context(closing(RecorderLink(address(plan.sockets, "record"))))
        self.ticks = RigTicks(rig, self.drives, reference.table, options.fast, self.recorder.send)
        w = self.ticks.world
        if not options.simulated:
            w.guard.heat = Heat(home, rig, options.target).shares()
        w.follower.repeats = options.duration_s is not None and repeats_smoothly(rig, reference)
        self._at = {
            name: field_view(w, f"{part}.{name}") for part, keys in _WATCHED.items() for name in keys.split()
        }

        views = (as_floats(w, "tick", part).data.cast("B") for part in ("sensed", "answer"))
        self.loop = stack.enter_context(closing(LoopLink(plan.sockets, *views)))
        self.adjustments = Adjustments(rig, w, self.loop, self.record, plan.admission)
        self.ticks.between.append(self.adjustments.glide)
        self.controls = controls = Controls(
            w,
            names(rig),
            self.drives,
            demands_of(rig),
            sockets=plan.sockets,
            latch=home.latch,
            listen_only=options.listen_only,
            record=self.record,
            arming_problem=lambda: (
                "the run is ending"
                if self.supervisor.ending
                else disk_problem(home.runs, rig.config.recording)
            ),
        )
        stops: dict[str, Handler] = {
            "estop": controls.emergency_stop,
            "stop": controls.stop,
            "status": self.status,
        }
        orders: dict[str, Handler] = {
            "status": self.status,
            "arm": self.arm,
            "reset": controls.reset,
            "policy": self.adjustments.policy,
            "change": self.adjustments.change,
            "withdraw_feedforward": self.adjustments.withdraw_feedforward,
            "revert": self.adjustments.revert,
            "pace": self.pace,
            "hold": self.hold,
        }
        sockets = [
            stack.enter_context(closing(RequestSocket(address(plan.sockets, name), size, plan.run, handlers)))
            for name, size, handlers in (
                ("stop", STOP_BYTES_MAX, stops),
                ("control", CONTROL_BYTES_MAX, orders),
            )
        ]
        schedule = Schedule(
            rig.period_s, options.fast, options.simulated, options.duration_s, rig.limits.hold_s
        )
        self.supervisor = Supervisor(schedule, self.ticks, controls, self.loop, self.recorder, *sockets)
        if options.tick_limit is not None:
            self.supervisor.tick_limit = options.tick_limit
        self.granted: Message | None = None
        self.refusal: str | None = None

    def record(self, event: Message) -> None:
        self.recorder.send(
            "event", {"tick": int(self._at["tick"][0]), "time_s": float(self._at["time_s"][0]), **event}
        )

    @property
    def evidence(self) -> str:
        """Drives count as real until they have identified themselves as our emulator."""
        return (
            "simulated" if self.plan.options.simulated else "emulated" if self.drives.emulated else "physical"
        )

    def arm(self, request: Request) -> None:
        self.controls.arm(request)
        if not self.plan.options.simulated:
            self.record({"kind": "evidence", "evidence": self.evidence})
        self.hold(request)

    def pace(self, request: Request) -> Message:
        self.supervisor.tick_limit = float(request.fields["tick"])
        return {}

    def hold(self, request: Request) -> Message:
        if (hold_s := self.plan.options.hold_to_run_s) is not None:
            self.supervisor.stop_after = self._at["time_s"][0] + hold_s
        return {}

    def status(self, request: Request | None = None) -> Message:
        """Plain lists throughout: with cold caches, numpy's operations would not fit between ticks at 4 kHz."""
        at, controls = {name: view.tolist()[0] for name, view in self._at.items()}, self.controls
        running, age_max_s = controls.state == State.RUNNING, self.rig.limits.feedback_age_s
        drives = zip(at["age"], at["speed"], at["standstill"], strict=True)
        return {
            "state": STATE_NAMES[controls.state],
            "reason": controls.reason,
            "cause": Cause(at["latch"]).name.lower() if at["latch"] else None,
            "tick": int(at["tick"]),
            "policy": self.adjustments.terms["policy"],
            "residual_active": running and at["authority"] > 0 and not at["overridden"],
            "torque": at["torque"],
            "speed": at["speed"],
            # Torque off is not standstill: a rig can coast for minutes.
            "standstill": all(age <= age_max_s and abs(speed) <= still for age, speed, still in drives),
            "disabled": not controls.wire.live,
            "unconfirmed": controls.unconfirmed,
            **{
                key: at[key]
                for key in ("time_s", "trace_s", "reference", "output", "authority", "interventions")
            },
            "i2t": at["heat"],
            "locked_out": bool(at["locked_out"]),
            "share": self.adjustments.terms["share"],
            "retuned": self.adjustments.retuned,
            "values": self.adjustments.current(),
            "mae": at["error"] / at["ticks"] if at["ticks"] else None,
            "missed": int(at["missed"]),
            **self.ticks.timing(),
            "last_intervention": controls.last_intervention,
            "dropped_batches": self.recorder.dropped,
            "granted": self.granted,
            "evidence": self.evidence,
            "run": self.plan.run,
            "clock": time.monotonic(),
        }

    def _arm_at_start(self) -> None:
        def on_reply(reply: Message) -> None:
            if (
                not reply.get("ok", True)
                and self.controls.state == State.DISARMED
                and not self.supervisor.ending
            ):
                self.refusal = f"Not armed: {reply['reason']}"
                self.supervisor.interrupt("not armed")

        try:
            self.arm(Request({"flying": self.plan.options.flying}, on_reply))
        except Refusal as refusal:
            self.refusal = f"Not armed: {refusal}"

    def run(self) -> Message:
        options = self.plan.options
        if self.supervisor.wait_for_loop():
            if options.arm or options.simulated:
                self._arm_at_start()
            if not self.refusal:
                self.status()  # so that the first request finds it warm
                priority = 0 if options.fast else SUPERVISOR_PRIORITY
                self.granted = asdict(become_realtime(self.plan.core, priority))
                self.supervisor.run()
                leave_realtime()
        wire, status = self.controls.wire, self.status()
        problem = self.refusal or self.supervisor.interruption
        if wire.live and not options.simulated:
            problem = (
                "THE DRIVES DID NOT CONFIRM THE STOP. Use the wired emergency stop, then run `hil estop`."
            )
        kept = "state reason cause mae missed latency_us lateness_us policy interventions last_intervention"
        kept += " locked_out i2t evidence granted"
        ticks = int(self.ticks.world.timing.ticks)
        return {key: status[key] for key in kept.split()} | {"ticks": ticks, "problem": problem}


def main(plan: Plan) -> None:
    with ExitStack() as stack:
        stack.callback(zmq.Context.instance().term)
        assembly = Assembly(plan, stack)
        summary = assembly.run()
        with suppress(BrokenPipeError):
            os.write(1, json.dumps(summary).encode() + b"\n")
        assembly.recorder.send("end", summary)
        assembly.recorder.drain(5.0, lambda: True)
