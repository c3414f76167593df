"""A growing log's ticks, sorted by what was in control."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hil.recording.messages import Json
from hil.recording.tail import Tail
from hil.rigs.rig import Rig
from safety.core.records import tick_dtype


class Terms(NamedTuple):
    policy: str | None
    share: float
    plant: str
    exploring: bool
    adjusted: bool

    @property
    def counts(self) -> bool:
        """A policy that explores, or a run that was adjusted, gives no evidence."""
        return not (self.exploring or self.adjusted)


class Timeline:
    def __init__(self, log: Path, header: Json, rig: Rig) -> None:
        first = header["policy"] or {}
        self._terms = Terms(
            first.get("id"),
            first.get("share", 0.0),
            header["evidence"],
            exploring=bool(first.get("exploring")),
            adjusted=bool(header.get("listen_only")),
        )
        self._coming: deque[tuple[int, Terms]] = deque()  # each from a tick that has not been read yet
        self._tail, self._dtype = Tail(log, len(header["columns"]), self._note), tick_dtype(rig.shape)

    def new_ticks(self) -> Iterator[tuple[Terms, Any]]:
        """Consecutive tick records, with the terms that held for them."""
        for block in self._tail.blocks():
            ticks, start = block.view(self._dtype).reshape(-1), 0
            while start < len(ticks):
                while self._coming and self._coming[0][0] <= block[start, 0]:
                    self._terms = self._coming.popleft()[1]
                end = int(block[:, 0].searchsorted(self._coming[0][0])) if self._coming else len(ticks)
                yield self._terms, ticks[start:end]
                start = end

    def _note(self, event: Json) -> None:
        terms = self._coming[-1][1] if self._coming else self._terms
        if event["kind"] == "policy":
            terms = terms._replace(
                policy=event["policy"], share=event["share"], exploring=bool(event["exploring"])
            )
        elif event["kind"] == "evidence":
            terms = terms._replace(plant=event["evidence"])
        elif (
            event["kind"] == "change" or event.get("flying") or event.get("action") == "withdraw_feedforward"
        ):
            terms = terms._replace(adjusted=True)
        else:
            return
        self._coming.append((event["tick"], terms))
