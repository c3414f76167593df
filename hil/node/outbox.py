"""The runs whose transitions a node has not yet saved, and the sending of them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hil.errors import HilError
from hil.home import Home
from hil.node.feed import Feed
from hil.node.messages import Offer, Receipt
from hil.rigs.rig import Rig
from policies.files import write_atomically


class Delivery:
    """One run on its way. The node's count decides what is sent next, so nothing is lost or taken twice."""

    def __init__(self, feed: Feed, note: Path) -> None:
        self.feed, self._note = feed, note
        self.received: int | None = None
        self._saved = 0
        self.done = False

    @property
    def caught_up(self) -> bool:
        return self.received is not None and self.received >= self.feed.made

    def offer(self, **more: Any) -> Offer:
        """The first one is empty, and only asks where to start."""
        first = self.received or 0
        rows = self.feed.batch(first, self._saved) if self.received is not None else None
        last = rows is not None and self.feed.complete and first + len(rows) >= self.feed.made
        data = b"" if rows is None else rows.tobytes()
        return Offer(rig=self.feed.rig, run=self.feed.id, first=first, rows=data, last=last, **more)

    def take(self, receipt: Receipt) -> None:
        self.received, self._saved = receipt.received, receipt.saved
        if self.feed.complete and receipt.saved >= self.feed.made:
            self.done = True
            self._note.unlink(missing_ok=True)


class Outbox:
    def __init__(self, home: Home, rig: Rig) -> None:
        self._folder, self._rig = home.folder / "outbox" / rig.config.name, rig

    def note(self, log: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"{Path(log).name}.json"
        if not path.exists():
            write_atomically(path, json.dumps({"format": 1, "log": log}).encode())
        return path

    def delivery(self, log: str, over: bool) -> Delivery:
        return Delivery(Feed(log, self._rig, over), self.note(log))

    def earlier(self, running: str | None, report: Callable[[str], None]) -> list[Delivery]:
        """Only for one who holds the home's lock, since every other run is then known to be over."""
        found = []
        for path in sorted(self._folder.glob("*.json")):
            try:
                if (log := json.loads(path.read_bytes())["log"]) != running:
                    found.append(self.delivery(log, over=True))
            except (HilError, ValueError, KeyError) as error:
                report(f"The transitions of run {path.stem} cannot be sent, and are given up. {error}")
                path.unlink()
        return found
