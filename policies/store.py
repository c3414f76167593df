"""One rig's policies: versions, the stage that each has reached, and the evidence for it."""

from enum import StrEnum
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from policies.errors import PolicyError
from policies.files import write_atomically
from policies.policy import Policy
from policies.versions import BASE_ONLY, Event, Versions

# A learning run sends policies for days. Those that nobody imported or promoted are thinned to this many.
LEARNED_KEPT = 64
SETTINGS_KEPT = 100
# The share of a trace that counts as all of it.
WHOLE_TRACE = 0.9
_LEARNED_ORIGINS = ("exploring", "learned", "run")


class Stage(StrEnum):
    CANDIDATE = "candidate"
    SHADOW = "shadow"
    REDUCED = "reduced"
    FULL = "full"


class Evidence(BaseModel):
    """What one run showed, stretch by stretch of its trace. It counts only in its own setting.

    A stretch holds the means of one pass through it, or None if it was never passed whole.
    """

    format: Literal[1] = 1
    policy: str | None  # None for base-only control
    stage: Stage
    setting: str
    trace_key: str
    trace: str
    run: str
    stretches: list[tuple[float, float, float] | None] = []  # error, loss in J, interventions
    counts: dict[str, float] = {}
    trip: str | None = None

    @property
    def coverage(self) -> float:
        return sum(stretch is not None for stretch in self.stretches) / max(len(self.stretches), 1)


class Store:
    def __init__(self, folder: Path) -> None:
        self.versions = Versions(folder, ".onnx", "policy")
        self._evidence = folder / "evidence"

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

    def history(self, policy_id: str | None = None) -> list[Event]:
        return [event for event in self.versions.index().events if policy_id in (None, event.id)]

    def rolled_back(self) -> dict[str, str]:
        return self.versions.index().rolled_back

    def readmit(self, policy_id: str, reason: str) -> None:
        """Lets a rolled-back policy start again, with none of its stages."""
        with self.versions.change() as index:
            del index.rolled_back[policy_id]
            index.entries[policy_id].notes.pop("stages", None)
            index.log("readmitted", policy_id, reason)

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

    def evidence(self, policy_id: str | None, setting: str = "*", trace_key: str = "*") -> list[Evidence]:
        """Oldest first. With None, that of base-only control."""
        paths = self._evidence.glob(f"{policy_id or BASE_ONLY}.{setting}.{trace_key}.*.json")
        return sorted(map(_read_evidence, paths), key=lambda evidence: evidence.run)

    def save_evidence(self, new: Evidence) -> None:
        """One is kept per policy, setting, trace and stage: the newest, unless it covers less and is no trip."""
        path = self._evidence / f"{new.policy or BASE_ONLY}.{new.setting}.{new.trace_key}.{new.stage}.json"
        with self.versions.change() as index:
            if (
                (new.trip and new.policy)
                or not path.exists()
                or new.coverage >= min(WHOLE_TRACE, _read_evidence(path).coverage)
            ):
                self._evidence.mkdir(exist_ok=True)
                write_atomically(path, new.model_dump_json().encode())
            others = [setting for setting in index.notes.get("settings", []) if setting != new.setting]
            index.notes["settings"] = [*others[-SETTINGS_KEPT:], new.setting]

    def recent_settings(self) -> list[str]:
        """Where evidence was gathered, newest first."""
        return list(reversed(self.versions.index().notes.get("settings", [])))


def _read_evidence(path: Path) -> Evidence:
    try:
        return Evidence.model_validate_json(path.read_bytes())
    except ValidationError:
        raise PolicyError(f"{path} is damaged or from a newer hil. Delete it, and repeat that run.") from None
