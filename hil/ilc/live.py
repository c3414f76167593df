"""Trials through the live service: one run each, with its own arming, supervisor and log."""

import json
from contextlib import suppress
from dataclasses import replace

import numpy as np

from firmware_bridge.drives import Array
from hil.audit import audited
from hil.errors import BadInput, HilError, Refused
from hil.home import Home
from hil.ilc.trials import Trial, trial_ticks
from hil.lifecycle.selection import PHYSICAL, Selection
from hil.recording import open_run
from hil.recording.run import Run
from hil.reference import Reference
from hil.rigs.rig import Rig
from hil.service.display import StatusLine
from hil.service.launch import Service
from hil.service.operator import NoService, Operator
from hil.service.plan import RunOptions
from safety.messages import Message

# What an operator may do to end the series. A stop between two runs finds no service, but is in the audit log.
ENDING_ACTIONS = ("stop", "estop", "rollback", "ilc rollback")


class LiveTrials:
    """With `options.arm`, each trial is armed unless someone has asked for a stop since the series began."""

    def __init__(
        self, home: Home, rig: Rig, reference: Reference, options: RunOptions, selection: Selection
    ) -> None:
        self._home, self._rig, self._reference = home, rig, reference
        self._options, self._selection, self._line = options, selection, StatusLine()
        self._audited_bytes = home.audit_log.stat().st_size if home.audit_log.exists() else 0
        self._problem: str | None = None
        self._asked_to_arm = False
        self.logs: list[str] = []
        self.physical = True  # until a trial's drives have shown that they are not

    def __call__(self, table: Array) -> Trial:
        number, self._asked_to_arm = len(self.logs) + 1, False
        options = replace(self._options, arm=False, seed=self._options.seed + number - 1)
        say = self._line.say if number == 1 else lambda text: None
        service = Service(
            self._home, self._rig, self._reference, options, self._selection, table,
            about={"ilc_trial": number}, notify=say,
        )  # fmt: skip
        try:
            if not self._interference():
                with service:
                    summary = service.wait([self] if options.fast else [self, self._line])
                self.logs.append(summary["log"])
                self.physical &= summary["evidence"] == PHYSICAL
                stopped = summary["reason"] if summary["state"] == "stopped" else None
                if not (problem := self._interference() or stopped or summary["problem"]):
                    return read_trial(open_run(summary["log"]), self._rig, self._reference)
                self._problem = problem
        except HilError as error:
            if number == 1:
                raise
            self._problem = str(error)
        return Trial.failed(str(self._problem))

    def _interference(self) -> str | None:
        if self._problem is None and self._home.audit_log.exists():
            with self._home.audit_log.open("rb") as file:
                file.seek(self._audited_bytes)
                lines = file.read()
            for action in ENDING_ACTIONS:
                if json.dumps({"event": action})[1:-1].encode() in lines:
                    self._problem = f"an operator ran `hil {action}`"
        return self._problem

    def poll(self, service: Service, status: Message) -> None:
        if status["state"] == "stopped":
            self._problem = self._problem or status["reason"]
        if self._interference():
            if status["state"] in ("disarmed", "stopped"):
                service.interrupt()
            elif status["state"] == "running":
                with suppress(Refused), Operator(self._home) as operator:
                    operator.stop()
        elif not (self._asked_to_arm or self._options.simulated):
            self._asked_to_arm = True
            if self._options.arm:
                self._arm(service)
            else:
                self._line.say(f"Trial {len(self.logs) + 1} waits for `hil arm`.")

    def _arm(self, service: Service) -> None:
        try:
            with audited(self._home, "arm", by="hil ilc"), Operator(self._home) as operator:
                operator.order("arm")
        except Refused as refusal:
            self._problem = str(refusal)
            service.interrupt()

    def close(self, service: Service, summary: Message | None) -> None:
        pass


def read_trial(run: Run, rig: Rig, reference: Reference) -> Trial:
    """The run's last pass of the trace, on the ticks of the table. Missed ticks are interpolated."""
    if any(event["action"] in ("stop", "withdraw_feedforward") for event in run.iter_events("operator")):
        return Trial.failed("an operator stopped it")
    names = ["running", "arming", "trace_s", "interventions", "policy"]
    running, arming, trace_s, interventions, policy = run.read(names).T
    kept = (running == 1) & (arming == arming.max(initial=0))
    trace_s, grid = trace_s[kept], np.arange(trial_ticks(rig, reference)) * rig.period_s
    edges = np.concatenate([[0.0], trace_s, grid[-1:]])
    if (gaps := np.diff(edges) > rig.limits.hold_s + rig.period_s).any():
        return Trial.failed(f"{run.path} has no ticks from {edges[np.argmax(gaps)]:.2f} s of the trace")
    if np.ptp(policy[kept]) or (run.field("gains")[kept] != list(rig.gain_values.values())).any():
        return Trial.failed("the policy or a gain was changed while it ran")
    wanted = run.field("reference")[kept]
    errors = (wanted - run.field("output")[kept]).T
    error = np.column_stack([np.interp(grid, trace_s, column) for column in errors])
    return Trial(error, float(np.abs(wanted - run.field("truth")[kept]).mean()), int(interventions[-1]))


def withdraw(home: Home, version: str) -> bool:
    """Fade a table out of the running service. False if no service runs with it."""
    try:
        with Operator(home) as operator:
            # A log that cannot be read leaves a doubt, and in doubt the base controls alone.
            with suppress(BadInput):
                if open_run(operator.presence["log"]).header.get("feedforward") != version:
                    return False
            operator.order("withdraw_feedforward")
    except NoService:
        return False
    return True
