"""Feedforward tables: their file, their versions, and which one a run may use.

A file is one line of JSON and then the table as little-endian doubles. Each rig and trace has two lines of
versions, for the simulator and for hardware, so that a rehearsal never replaces what the real rig learned.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from firmware_bridge.drives import Array
from hil.errors import BadInput, Refused
from hil.home import Home
from hil.reference import Reference
from hil.rigs.rig import Rig
from policies.versions import BASE_ONLY, Versions

ACTIVE = "active"
SUFFIX = ".feedforward"


class Header(BaseModel):
    format: Literal[1] = 1
    controller: str
    trace: str
    trace_digest: str
    columns: tuple[str, ...]
    hardware: bool
    policy: str | None  # the one that was acting while the table was learned
    method: str
    trials: int
    first_mae: float
    mae: float


@dataclass(frozen=True)
class Feedforward:
    header: Header
    table: Array

    def to_bytes(self) -> bytes:
        return self.header.model_dump_json().encode() + b"\n" + self.table.astype("<f8").tobytes()

    @classmethod
    def read(cls, versions: Versions, version: str) -> "Feedforward":
        line, _, numbers = versions.read(version).partition(b"\n")
        try:
            header = Header.model_validate_json(line)
        except ValidationError:
            raise Refused(
                f"{versions.path(version)} is from another version of hil. Use that, or run `hil ilc` again."
            ) from None
        return cls(header, np.frombuffer(numbers, "<f8").reshape(-1, len(header.columns)).copy())


def controller_of(rig: Rig) -> str:
    """Changes with the base controller, whose shortcomings a table makes up for."""
    parts = rig.kind.name, rig.signature.levels, rig.gains.model_dump(), rig.model.model_dump()
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def columns_of(rig: Rig) -> tuple[str, ...]:
    return ("time_s", *(signal.key for signal in rig.level_outputs))


def _open(folder: Path) -> Versions:
    return Versions(folder, SUFFIX, "feedforward")


def _folder(home: Home, rig: Rig) -> Path:
    return home.folder / "feedforward" / rig.config.name


def versions_of(home: Home, rig: Rig, reference: Reference, hardware: bool) -> Versions:
    return _open(_folder(home, rig) / f"{reference.digest}-{'hardware' if hardware else 'sim'}")


def all_versions(home: Home, rig: Rig) -> list[Versions]:
    return [_open(index.parent) for index in sorted(_folder(home, rig).glob("*/index.json"))]


def listing(home: Home, rig: Rig) -> list[dict[str, Any]]:
    rows = []
    for versions in all_versions(home, rig):
        index = versions.index()
        for version, entry in index.entries.items():
            status = (
                "active"
                if version == index.active
                else "rolled back"
                if version in index.rolled_back
                else "kept"
            )
            header = Feedforward.read(versions, version).header.model_dump()
            rows.append({"id": version, "status": status, "added": entry.added, **header})
    return rows


def find(home: Home, rig: Rig, prefix: str) -> tuple[Versions, str]:
    """The rig's one table whose id starts with `prefix`, whatever its trace."""
    stored = [(versions, v) for versions in all_versions(home, rig) for v in versions.index().entries]
    wanted = prefix.strip().lower()
    matches = [match for match in stored if wanted and match[1].startswith(wanted)]
    if len(matches) > 1:
        raise BadInput(f"{prefix!r} could be {' or '.join(v for _, v in matches[:5])}. Give more of the id.")
    if not matches:
        raise BadInput(
            f"The rig {rig.config.name} has no feedforward {prefix!r}. `hil ilc list` shows its own."
        )
    return matches[0]


def save(home: Home, rig: Rig, reference: Reference, feedforward: Feedforward) -> tuple[str, bool]:
    """Store a table and make it active. Returns its id, and false if this very table was rolled back before."""
    versions = versions_of(home.create(), rig, reference, feedforward.header.hardware)
    version = versions.add(feedforward.to_bytes(), "learned")
    if version in versions.index().rolled_back:
        return version, False
    versions.activate(version, f"error {feedforward.header.mae:.3g}")
    return version, True


def misfit(feedforward: Feedforward, rig: Rig, reference: Reference) -> str | None:
    header = feedforward.header
    if header.trace_digest != reference.digest:
        return f"was learned for another trace ({header.trace}, not this {reference.name})"
    if header.controller != controller_of(rig):
        return "was learned with other values in [gains] or [model]"
    peaks = np.split(np.abs(feedforward.table[:, 1:]).max(axis=0), rig.level_starts[1:-1])
    for level, settings, peak in zip(rig.kind.levels, rig.level_settings, map(max, peaks), strict=True):
        if not peak <= settings.feedforward_max:
            return f"reaches {peak:.4g}, beyond residual.levels.{level.name}.feedforward_max"
    return None


def select_feedforward(
    home: Home,
    rig: Rig,
    reference: Reference,
    requested: str | None,
    *,
    hardware: bool = False,
    policy: str | Literal[False] | None = False,
) -> tuple[Array | None, str | None, list[str]]:
    """`--feedforward ID|active|none`: the table, its id, and what to tell the user.

    One that is asked for by id must fit. `policy` is the id of the run's policy, or None if it has none.
    """
    requested = BASE_ONLY if requested is None else requested.strip().lower()
    if requested == BASE_ONLY:
        return None, None, []
    if requested == ACTIVE:
        versions = versions_of(home, rig, reference, hardware)
        if (version := versions.index().active) is None:
            where = "hardware" if hardware else "the simulator"
            return None, None, [f"No feedforward is active for {reference.name} on {where}, so none is used."]
    else:
        versions, version = find(home, rig, requested)
        if reason := versions.index().rolled_back.get(version):
            raise Refused(f"Feedforward {version} was rolled back ({reason}) and stays out.")
    feedforward = Feedforward.read(versions, version)
    if problem := misfit(feedforward, rig, reference):
        if requested == ACTIVE:
            return (
                None,
                None,
                [f"Feedforward {version} {problem}, so none is used. `hil ilc` learns another."],
            )
        raise Refused(f"Feedforward {version} {problem}. `hil ilc` learns another.")
    notices, header = [], feedforward.header
    if hardware and not header.hardware:
        notices.append(f"Feedforward {version} was learned on the simulator, not on this rig.")
    if policy is not False and policy != header.policy:
        notices.append(
            f"Feedforward {version} was learned with --policy {header.policy or BASE_ONLY}, and this run has "
            f"{policy or BASE_ONLY}. An error may now be corrected twice, or not at all."
        )
    return feedforward.table, version, notices
