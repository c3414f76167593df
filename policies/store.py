"""One rig's policies: versions, the stage that each has reached, and the evidence for it."""

from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel

from policies.policy import Policy
from policies.versions import Event, Versions

# A learning run sends policies for days. Those that nobody imported or promoted are thinned to this many.
LEARNED_KEPT = 64
EVIDENCE_KEPT = 200
_LEARNED_ORIGINS = ("exploring", "learned")


class Stage(StrEnum):
    CANDIDATE = "candidate"
    SHADOW = "shadow"
    REDUCED = "reduced"
    FULL = "full"


class Evidence(BaseModel):
    """What one run showed. It counts only in its own setting: one configuration, simulated or physical."""

    setting: str
    stage: Stage
    run: str
    trace: str
    completed: bool
    figures: dict[str, float]


class Store:
    def __init__(self, folder: Path) -> None:
        self.versions = Versions(folder, ".onnx", "policy")

    def add(self, policy: Policy, origin: str = "imported") -> str:
        limit = LEARNED_KEPT if origin in _LEARNED_ORIGINS else None
        return self.versions.add(policy.data, origin, keep_at_most=limit)

    def get(self, id_or_prefix: str) -> Policy:
        version = self.versions.resolve(id_or_prefix)
        return Policy.from_bytes(self.versions.read(version), str(self.versions.path(version)))

    def active(self) -> Policy | None:
        version = self.versions.index().active
        return self.get(version) if version else None

    def activate(self, id_or_prefix: str, detail: str = "") -> None:
        self.versions.activate(self.versions.resolve(id_or_prefix), detail)

    def rollback(
        self, to: str | None = None, reason: str = "by hand", leaving: str | None = None
    ) -> Policy | None:
        """The policy that is now active, or None for base-only control."""
        version = self.versions.rollback(to, reason, leaving)
        return self.get(version) if version else None

    def history(self, policy_id: str | None = None) -> list[Event]:
        return [event for event in self.versions.index().events if policy_id in (None, event.id)]

    def rolled_back(self) -> dict[str, str]:
        return self.versions.index().rolled_back

    def stages(self, policy_id: str) -> dict[str, Stage]:
        """By setting."""
        entry = self.versions.index().entries.get(policy_id)
        return (
            {where: Stage(stage) for where, stage in entry.notes.get("stages", {}).items()} if entry else {}
        )

    def set_stage(self, policy_id: str, setting: str, stage: Stage, detail: str) -> None:
        with self.versions.change() as index:
            entry = index.entries[policy_id]
            entry.kept = True
            entry.notes.setdefault("stages", {})[setting] = stage
            index.log(f"stage {stage}", policy_id, detail)

    def evidence(self, policy_id: str | None) -> list[Evidence]:
        """Oldest first. With None, that of the runs under base-only control."""
        index = self.versions.index()
        holder = index if policy_id is None else index.entries.get(policy_id)
        return [Evidence(**item) for item in holder.notes.get("evidence", [])] if holder else []

    def add_evidence(self, policy_id: str | None, evidence: Evidence) -> None:
        with self.versions.change() as index:
            if holder := index if policy_id is None else index.entries.get(policy_id):
                earlier = holder.notes.get("evidence", [])[1 - EVIDENCE_KEPT :]
                holder.notes["evidence"] = [*earlier, evidence.model_dump()]
