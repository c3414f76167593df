"""A node's folder. Replay, learner and the count of what has arrived are one file, so they always agree."""

import fcntl
import json
import zipfile
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hil.errors import Refused
from policies.errors import PolicyError
from policies.files import replacing, write_atomically
from policies.policy import Policy

if TYPE_CHECKING:
    from policies.learning.learner import Learner

FORMAT = 1


class NodeFolder:
    """One node at a time. With `fresh`, what was learned before is set aside, not deleted."""

    def __init__(self, path: Path, fresh: bool = False) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path, self._lock = path, (path / "lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise Refused(f"A trainer is already running in {path}. Give this one its own --state.") from None
        self.checkpoint, self.curves = path / "checkpoint.npz", path / "tensorboard"
        self._start = path / "start.onnx"
        if fresh and (earlier := [p for p in (self.checkpoint, self._start, self.curves) if p.exists()]):
            (aside := path / f"before-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}").mkdir()
            for item in earlier:
                item.rename(aside / item.name)

    def close(self) -> None:
        self._lock.close()

    def starting_policy(self, given: Policy | None) -> Policy | None:
        """A resumed node remembers which policy it is fine-tuning."""
        if self.checkpoint.exists():
            return given or (Policy.load(self._start) if self._start.exists() else None)
        self._start.unlink(missing_ok=True)
        if given:
            write_atomically(self._start, given.data)
        return given

    def save(self, learner: "Learner", received: dict[str, int]) -> None:
        link = json.dumps({"format": FORMAT, "received": received}).encode()
        arrays = learner.state() | {"link": np.frombuffer(link, np.uint8)}
        with replacing(self.checkpoint) as file:
            np.savez(file, allow_pickle=False, **arrays)

    def restore(self, learner: "Learner") -> dict[str, int]:
        """Returns how many transitions of each run the learner has had."""
        if not self.checkpoint.exists():
            return {}
        try:
            with np.load(self.checkpoint, allow_pickle=False) as arrays:
                link = json.loads(arrays["link"].tobytes())
                if link["format"] != FORMAT:
                    raise ValueError(f"it has format {link['format']}, not {FORMAT}")
                learner.restore(arrays)
                return dict(link["received"])
        except (PolicyError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise Refused(
                f"Cannot carry on from {self.checkpoint}: {str(error).rstrip('.')}. --fresh sets it aside."
            ) from None
