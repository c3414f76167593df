"""Beside every run: gathers evidence from its log, and rolls back a policy that does harm."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hil.errors import HilError
from hil.lifecycle.evidence import Tally
from hil.lifecycle.live import plant_of, roll_back, seat
from hil.lifecycle.selection import (
    AUTHORITY,
    EMULATED,
    PHYSICAL,
    open_store,
    setting_of,
    stage_notice,
    stage_of,
)
from hil.recording import open_run
from hil.recording.run import Run
from hil.service.operator import NoService
from hil.world import familiar_range
from policies.errors import PolicyError
from policies.store import Evidence, Stage, Store
from safety.core.records import tick_dtype
from safety.messages import Message

if TYPE_CHECKING:
    from hil.service.launch import Service

SAVE_EVERY_S = 10.0
_STAGES = {share: stage for stage, (share, _) in AUTHORITY.items()}


class _Terms(NamedTuple):
    """What was in control. A policy that explores, or a run that was adjusted, gives no evidence."""

    policy: str | None
    share: float
    plant: str
    counts: bool


class Steward:
    """A companion of `Service`. Whatever fails in it is reported once, and control goes on."""

    def __init__(self) -> None:
        self._run: Run | None = None
        self._timeline: list[tuple[int, _Terms]] = []
        self._next_tick = 0
        self._terms: _Terms | None = None
        self._tally: Tally | None = None
        self._saved_at = time.monotonic()
        self._seen: tuple[object, ...] = ()
        self._standing: tuple[str | None, str | None] = None, None
        self._news_tick = 0  # the log's events are read again until the log has got this far
        self._locked_out = False
        self._plant = PHYSICAL
        self._condemned: set[str] = set()
        self._reported: set[str] = set()

    def poll(self, service: "Service", status: Message) -> None:
        self._service = service
        try:
            self._follow_plant(status)
            seen = (self._standing_of(status["policy"]), status["share"], status["values"], status["state"])
            if seen != self._seen:
                self._seen, self._news_tick = seen, status["tick"]
            self._read_log(self._next_tick <= self._news_tick + 1)
            self._judge(status, live=True)
            if time.monotonic() > self._saved_at + SAVE_EVERY_S:
                self._save()
        except NoService:
            pass  # `close` finishes the job
        except (HilError, PolicyError, OSError) as error:
            self._report(error)

    def close(self, service: "Service", summary: Message | None) -> None:
        self._service = service
        try:
            self._read_log(True)
            if self._tally:
                self._tally.finish()
            self._judge(summary or {}, live=False)
            self._save()
        except (HilError, PolicyError, OSError) as error:
            self._report(error)

    @property
    def _store(self) -> Store:
        return open_store(self._service.home, self._service.rig)

    def _standing_of(self, policy: str | None) -> str | None:
        """Policies that explore count as one, or days of swaps would each have the events read again."""
        if policy != self._standing[0]:
            self._standing = policy, "exploring" if policy and self._store.get(policy).exploring else policy
        return self._standing[1]

    def _report(self, error: Exception) -> None:
        if str(error) not in self._reported:
            self._reported.add(str(error))
            self._service.notify(f"Evidence and automatic rollback: {error}")

    def _follow_plant(self, status: Message) -> None:
        """Gives the policy the stage that it has earned on the drives that are there now."""
        service = self._service
        if service.options.simulated or plant_of(status) == self._plant:
            return
        with seat(service.home) as live:
            if live is None:
                return
            if live.status["policy"] and not (policy := self._store.get(live.status["policy"])).exploring:
                stage = stage_of(self._store, policy.id, service.rig, live.plant)
                if AUTHORITY[stage][0] != live.status["share"]:
                    live.give(policy, stage)
                    if live.plant == EMULATED:
                        service.notify(f"The drives are emulated. {stage_notice(policy.id, stage)}")
            self._plant = live.plant

    def _read_log(self, events: bool) -> None:
        if self._run is None:
            with suppress(HilError):  # the recorder has not written yet
                self._run = open_run(self._service.plan.log)
        if self._run is None:
            return
        # Ticks first: whatever they are, the events that apply to them are then in the log too.
        last = self._run.last_tick
        if last is None or last < self._next_tick:
            return
        if events or not self._timeline:
            self._timeline = _timeline(self._run)
        starts = [tick for tick, _ in self._timeline]
        for block in self._run.blocks(None, self._next_tick):
            block = block[block[:, 0] <= last]
            ticks = np.ascontiguousarray(block).view(tick_dtype(self._service.rig.shape)).reshape(-1)
            for part, (_, terms) in zip(
                np.split(ticks, block[:, 0].searchsorted(starts[1:])), self._timeline, strict=True
            ):
                if len(part) and (tally := self._tally_for(terms)):
                    tally.add(part)
        self._next_tick = last + 1

    def _tally_for(self, terms: _Terms) -> Tally | None:
        if terms != self._terms:
            self._save()
            self._terms, self._tally = terms, None
            if terms.counts and terms.share in _STAGES:
                self._tally = self._new_tally(terms)
        return self._tally

    def _new_tally(self, terms: _Terms) -> Tally:
        service, store, header = self._service, self._store, self._service.plan.header
        feedforward = header.get("feedforward")
        about = Evidence(
            policy=terms.policy,
            stage=_STAGES[terms.share],
            setting=setting_of(service.rig, terms.plant),
            trace_key=header["trace_digest"] + (f"+{feedforward}" if feedforward else ""),
            trace=header["trace"],
            run=service.plan.run,
        )
        policy = store.get(terms.policy) if terms.policy else None
        bases = store.evidence(None, about.setting, about.trace_key) if terms.share else []
        familiar = familiar_range(service.rig, policy)
        return Tally(service.rig, header["trace_s"], about, familiar, bases[-1] if bases else None)

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self._tally is None or not ((evidence := self._tally.evidence()).coverage or evidence.trip):
            return
        self._tally.judge_whole_trace()
        self._store.save_evidence(evidence)
        # A shadow run is a base run too, unless the actor caused interventions of its own.
        troubles = (evidence.counts.get(name) for name in ("not_finite", "too_slow", "unfamiliar"))
        if evidence.policy and evidence.stage is Stage.SHADOW and not any(troubles):
            self._store.save_evidence(evidence.model_copy(update={"policy": None}))

    def _judge(self, status: Message, live: bool) -> None:
        tally, service = self._tally, self._service
        if not (tally and (policy := tally.about.policy)) or policy != status.get("policy", policy):
            # A lock-out that began under another policy is not the next one's doing.
            self._locked_out = bool(self._timeline) and bool(status.get("locked_out"))
            return
        harm, locked_out = tally.harm, bool(status.get("locked_out"))
        if locked_out and not self._locked_out and not _troubled(tally.base, service):
            harm = harm or "it kept losing its authority"
        if harm and tally.about.stage is not Stage.SHADOW and policy not in self._condemned:
            if live:
                with seat(service.home) as running:
                    if running is None or running.status["policy"] != policy:
                        return
                    self._condemned.add(policy)
                    result = roll_back(service.home, service.rig, running, harm=harm)
            else:
                result = roll_back(service.home, service.rig, None, harm=harm, leaving=policy)
            control = f"policy {result.policy}" if result.policy else "base-only control"
            service.notify(
                " ".join([f"Policy {policy} was rolled back to {control}: {harm}.", *result.notices])
            )
        self._locked_out = locked_out


def _troubled(base: Evidence | None, service: "Service") -> bool:
    """Whether this trace locks the residual out even under base-only control."""
    interventions = sum(stretch[2] for stretch in base.stretches if stretch) if base else 0
    return interventions > service.rig.limits.authority.fallbacks_max


def _timeline(run: Run) -> list[tuple[int, _Terms]]:
    """From which tick on which terms held."""
    first = run.header["policy"] or {}
    exploring, adjusted = bool(first.get("exploring")), bool(run.header.get("listen_only"))
    terms = _Terms(first.get("id"), first.get("share", 0.0), run.header["evidence"], not exploring)
    timeline = [(0, terms)]
    for event in run.iter_events():
        if event["kind"] == "policy":
            exploring = bool(event["exploring"])
            terms = terms._replace(policy=event["policy"], share=event["share"])
        elif event["kind"] == "evidence":
            terms = terms._replace(plant=event["evidence"])
        elif event["kind"] == "change" or event.get("flying"):
            adjusted = True
        else:
            continue
        terms = terms._replace(counts=not (exploring or adjusted))
        if terms.counts or timeline[-1][1].counts:
            timeline.append((event["tick"], terms))
    return timeline
