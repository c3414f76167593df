"""A folder of files named by their content, with a record of which was active when.

Every change writes a new index and renames it into place under a lock, so readers need no lock and the folder
opens after a kill at any moment.
"""

import fcntl
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from policies.errors import BadPolicyFile, PolicyError
from policies.files import write_atomically

BASE_ONLY = "none"
EVENTS_KEPT = 1000


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Entry(BaseModel):
    origin: str
    added: str = Field(default_factory=_now)
    kept: bool = True  # never pruned
    notes: dict[str, Any] = {}


class Event(BaseModel):
    time: str = Field(default_factory=_now)
    action: str
    id: str | None
    detail: str = ""


class Index(BaseModel):
    format: Literal[1] = 1
    entries: dict[str, Entry] = {}  # oldest first
    line: list[str] = []  # the active version last, and before it those that rollback returns to
    rolled_back: dict[str, str] = {}  # why each is out
    events: list[Event] = []
    notes: dict[str, Any] = {}

    @property
    def active(self) -> str | None:
        return self.line[-1] if self.line else None

    def log(self, action: str, version: str | None, detail: str = "") -> None:
        self.events = [*self.events[1 - EVENTS_KEPT :], Event(action=action, id=version, detail=detail)]


class Versions:
    """`noun` names the files in messages, such as "policy" or "feedforward"."""

    def __init__(self, folder: Path, suffix: str, noun: str) -> None:
        self.folder, self._suffix, self._noun = folder, suffix, noun
        self._index_file = folder / "index.json"

    def index(self) -> Index:
        try:
            return Index.model_validate_json(self._index_file.read_bytes())
        except FileNotFoundError:
            return Index()
        except (OSError, ValidationError):
            raise PolicyError(
                f"{self._index_file} is unreadable or from a newer hil. Restore it, or move it away "
                "and import the files beside it again."
            ) from None

    @contextmanager
    def change(self) -> Iterator[Index]:
        """The index to edit. It is saved unless the block raises."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with (self.folder / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                index = self.index()
                before = set(index.entries)
                yield index
                write_atomically(self._index_file, index.model_dump_json().encode())
                for dropped in before - index.entries.keys():
                    self.path(dropped).unlink(missing_ok=True)
        except OSError as error:
            raise PolicyError(f"Cannot write to {self.folder}: {error.strerror}.") from None

    def path(self, version: str) -> Path:
        return self.folder / f"{version}{self._suffix}"

    def resolve(self, prefix: str) -> str:
        """The one stored id that starts with `prefix`."""
        known, wanted = self.index().entries, prefix.strip().lower()[:12]
        matches = [version for version in known if wanted and version.startswith(wanted)]
        if len(matches) > 1:
            raise BadPolicyFile(f"{prefix!r} could be {' or '.join(matches[:5])}. Give more of the id.")
        if not matches:
            newest = ", ".join(list(known)[:-6:-1]) or "none"
            raise BadPolicyFile(
                f"No {self._noun} {prefix!r} is stored in {self.folder}. The newest: {newest}."
            )
        return matches[0]

    def read(self, version: str) -> bytes:
        path = self.path(version)
        try:
            data = path.read_bytes()
        except OSError as error:
            raise PolicyError(f"Cannot read {path}: {error.strerror}. Import it again.") from None
        if id_of(data) != version:
            raise PolicyError(f"{path} has changed since it was stored. Import the original again.")
        return data

    def add(self, data: bytes, origin: str, *, keep_at_most: int | None = None) -> str:
        """Stores `data` and returns its id. With `keep_at_most`, older files of this origin are thinned."""
        version = id_of(data)
        with self.change() as index:
            write_atomically(self.path(version), data)
            entry = index.entries.setdefault(version, Entry(origin=origin, kept=False))
            if keep_at_most is not None:
                _thin(index, origin, keep_at_most)
            elif not entry.kept:
                entry.kept = True
                index.log("added", version, origin)
        return version

    def activate(self, version: str, detail: str = "") -> None:
        with self.change() as index:
            self._refuse_if_out(index, version)
            if version != index.active:
                index.entries[version].kept = True
                index.line = [*(earlier for earlier in index.line if earlier != version), version]
                index.log("activated", version, detail)

    def rollback_target(self, to: str | None = None, leaving: str | None = None) -> str | None:
        """What `rollback` would return to."""
        return self._target(self.index(), to, leaving)

    def rollback(
        self, to: str | None = None, reason: str = "by hand", leaving: str | None = None
    ) -> str | None:
        """Returns to the previous version, to `to`, or to none; the one that it leaves stays out.

        `leaving` is the version in use, where that is not the active one.
        """
        with self.change() as index:
            target = self._target(index, to, leaving)
            left = leaving or index.active
            if left is not None and left != target:
                index.rolled_back[left] = reason
                index.log("rolled back", left, f"to {target or BASE_ONLY}: {reason}")
            line = [version for version in index.line if version != left or version == target]
            if target is None:
                index.line = []
            else:
                index.line = [*line[: line.index(target) if target in line else None], target]
                index.entries[target].kept = True
        return target

    def _target(self, index: Index, to: str | None, leaving: str | None) -> str | None:
        if to is None:
            current = leaving or index.active
            earlier = index.line[: index.line.index(current)] if current in index.line else index.line
            return earlier[-1] if earlier else None
        if to.lower() == BASE_ONLY:
            return None
        target = self.resolve(to)
        self._refuse_if_out(index, target)
        return target

    def _refuse_if_out(self, index: Index, version: str) -> None:
        if version in index.rolled_back:
            reason = index.rolled_back[version]
            raise PolicyError(f"The {self._noun} {version} was rolled back ({reason}) and stays out.")


def id_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _thin(index: Index, origin: str, limit: int) -> None:
    """Keeps the newer half whole and every other one of the rest, so gaps grow with age."""
    loose = [version for version, entry in index.entries.items() if entry.origin == origin and not entry.kept]
    if len(loose) > limit:
        for version in loose[1 : len(loose) - limit // 2 : 2]:
            del index.entries[version]
