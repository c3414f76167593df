"""What `hil policy list` and `hil policy show` tell."""

from typing import Any

from hil.lifecycle.promotion import weigh
from hil.lifecycle.selection import EMULATED, PHYSICAL, SIMULATED, misfit, setting_of
from hil.rigs.rig import Rig
from hil.tables import flatten
from policies.errors import PolicyError
from policies.policy import Policy
from policies.store import Store

Json = dict[str, Any]


def _stages(store: Store, policy_id: str, rig: Rig) -> dict[str, str]:
    """Those earned under the present configuration."""
    earned = store.stages(policy_id)
    settings = {plant: setting_of(rig, plant) for plant in (SIMULATED, EMULATED, PHYSICAL)}
    return {plant: earned[setting] for plant, setting in settings.items() if setting in earned}


def _stages_text(stages: dict[str, str]) -> str:
    return ", ".join(f"{stage} ({plant})" for plant, stage in stages.items())


def _printable(text: str) -> str:
    """A file's own words must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


def listing(store: Store, rig: Rig, exploring: bool) -> tuple[Json, str]:
    index = store.versions.index()
    rows: list[Json] = [
        {
            "id": version,
            "added": entry.added,
            "origin": entry.origin,
            "active": version == index.active,
            "rolled_back": index.rolled_back.get(version),
            "stages": _stages(store, version, rig) if entry.notes else {},
        }
        for version, entry in index.entries.items()
        if exploring or entry.origin != "exploring"
    ]
    lines = [f"  {'id':12}  {'added (UTC)':19}  {'origin':9}  standing"]
    for row in rows:
        standing = f"rolled back: {row['rolled_back']}" if row["rolled_back"] else _stages_text(row["stages"])
        mark, added = "*" if row["active"] else " ", row["added"][:19].replace("T", " ")
        lines.append(f"{mark} {row['id']}  {added}  {row['origin']:9}  {standing}".rstrip())
    footer = (
        f"* is active on {rig.config.name}."
        if index.active
        else f"{rig.config.name} is under base-only control."
    )
    data = {"rig": rig.config.name, "active": index.active, "policies": rows}
    return data, "\n".join([*(lines if rows else []), footer])


def _lineage(store: Store, policy: Policy) -> list[str]:
    """Parent first. A child names its parent by content, so there can be no circle."""
    parent = policy.provenance.get("parent")
    try:
        return [str(parent), *_lineage(store, store.get(str(parent)))] if parent else []
    except PolicyError:
        return [str(parent)]


def details(store: Store, policy: Policy, rig: Rig, loss_bound: float) -> tuple[Json, str]:
    index = store.versions.index()
    evidence = []
    for item in store.evidence(policy.id):
        plant, finding = item.setting.partition("-")[0], weigh(store, item, loss_bound)
        standing = {"plant": plant, "void": item.setting != setting_of(rig, plant), **finding._asdict()}
        evidence.append(item.model_dump(exclude={"stretches", "policy", "format"}) | standing)
    data: Json = {
        "id": policy.id,
        "sha256": policy.sha256,
        "file": str(store.versions.path(policy.id)) if policy.id in index.entries else None,
        "active": policy.id == index.active,
        "exploring": policy.exploring,
        "rolled_back": index.rolled_back.get(policy.id),
        "misfit": misfit(policy, rig),
        "signature": policy.signature.model_dump(),
        "bounds": policy.bounds.model_dump(),
        "training_range": policy.training_range and policy.training_range.model_dump(),
        "lineage": _lineage(store, policy),
        "training": policy.provenance,
        "stages": _stages(store, policy.id, rig),
        "evidence": evidence,
        "history": [event.model_dump(exclude={"id"}) for event in store.history(policy.id)],
    }
    return data, _printable(_details_text(policy, data))


def _details_text(policy: Policy, data: Json) -> str:
    marks = [mark for mark in ("active", "exploring") if data[mark]]
    marks += [f"rolled back: {data['rolled_back']}"] if data["rolled_back"] else []
    bounds = zip(policy.signature.levels, policy.bounds.beta, policy.bounds.relative, strict=True)
    sections = {
        "File": [data["file"] or "not in the store"],
        "Rig": [data["misfit"] or f"{policy.signature.rig}, hold {policy.signature.hold_s:g} s"],
        "Bounds": [
            f"{level}: β {beta:g}, {'relative' if relative else 'absolute'}"
            for (level, _), beta, relative in bounds
        ],
        "Lineage": [" < ".join([policy.id, *data["lineage"]])] if data["lineage"] else [],
        "Training": [f"{key} = {value}" for key, value in flatten(policy.provenance) if value is not None],
        "Stages": [_stages_text(data["stages"])] if data["stages"] else [],
        "Evidence": [
            f"[{item['plant']}{', void: another configuration' * item['void']}] {item['text']}"
            for item in data["evidence"]
        ],
        "History": [
            f"{event['time']}  {event['action']}  {event['detail']}".rstrip() for event in data["history"]
        ],
    }
    lines = [", ".join([f"Policy {policy.id}", *marks])]
    for title, items in sections.items():
        lines += [f"{'' if n else title:10}{item}" for n, item in enumerate(items or ["none"])]
    return "\n".join(lines)
