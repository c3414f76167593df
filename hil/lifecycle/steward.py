"""Beside every run: gathers evidence from its log, and rolls back a policy that does harm."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from hil.errors import HilError
from hil.lifecycle.evidence import Tally
from hil.lifecycle.live import plant_of, seat
from hil.lifecycle.rollback import roll_back
from hil.lifecycle.selection import (
    AUTHORITY,
    EMULATED,
    PHYSICAL,
    open_store,
    setting_of,
    stage_notice,
    stage_of,
)
from hil.lifecycle.timeline import Terms, Timeline
from hil.service.operator import NoService
from hil.world import familiar_range
from policies.errors import PolicyError
from policies.store import Evidence, Stage, Store
from safety.messages import Message

if TYPE_CHECKING:
    from hil.service.launch import Service

SAVE_EVERY_S = 10.0
_STAGES = {share: stage for stage, (share, _) in AUTHORITY.items()}


class Steward:
    """A companion of `Service`. Whatever fails in it is reported once, and control goes on."""

    def __init__(self) -> None:
        self._timeline: Timeline | None = None
        self._terms: Terms | None = None
        self._tally: Tally | None = None
        self._saved_at = time.monotonic()
        self._locked_out = False
        self._plant = PHYSICAL
        self._condemned: Tally | None = None
        self._reported: set[str] = set()

    def poll(self, service: "Service", status: Message) -> None:
        self._service = service
        with self._reporting():
            self._follow_plant(status)
        with self._reporting():
            self._read_log()
            self._judge(status, live=True)
            if time.monotonic() > self._saved_at + SAVE_EVERY_S:
                self._save()

    def close(self, service: "Service", summary: Message | None) -> None:
        self._service = service
        with self._reporting():
            self._read_log()
            if self._tally:
                self._tally.finish()
            self._judge(summary or {}, live=False)
            self._save()

    @property
    def _store(self) -> Store:
        return open_store(self._service.home, self._service.rig)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except NoService:
            pass  # `close` finishes the job
        except (HilError, PolicyError, OSError) as error:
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

    def _read_log(self) -> None:
        plan = self._service.plan
        self._timeline = self._timeline or Timeline(Path(plan.log), plan.header, self._service.rig)
        for terms, ticks in self._timeline.new_ticks():
            if terms != self._terms:
                self._change_to(terms)
            if self._tally:
                self._tally.add(ticks)

    def _change_to(self, terms: Terms) -> None:
        """A store that cannot be written must not end the watch for harm."""
        with self._reporting():
            self._save()
        self._terms, self._tally = terms, None
        if terms.counts and terms.share in _STAGES:
            with self._reporting():
                self._tally = self._new_tally(terms)

    def _new_tally(self, terms: Terms) -> Tally:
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
            self._locked_out = self._terms is not None and bool(status.get("locked_out"))
            return
        harm, locked_out = tally.harm, bool(status.get("locked_out"))
        if locked_out and not self._locked_out and not _troubled(tally.base, service):
            harm = harm or "it kept losing its authority"
        if harm and tally.about.stage is not Stage.SHADOW and tally is not self._condemned:
            if live:
                with seat(service.home) as running:
                    if running is None or running.status["policy"] != policy:
                        return
                    self._condemned = tally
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
