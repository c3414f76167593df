"""End-to-end protection of one cyclic message: only a sound frame with an advancing counter is fresh."""

from collections import Counter
from collections.abc import Callable

from firmware_bridge.native.messages import COUNTER_MASK, MAX_COUNTER_JUMP, Message

# A sound frame takes 1 off the score, so errors in more than a quarter of the frames add up.
ERROR_SCORE = 3
TRIP_SCORE = 30


class Stream:
    def __init__(
        self,
        message: Message,
        store: Callable[[list[float]], None],
        counts: Counter[str],
        on_persistent_errors: Callable[[str], None],
    ) -> None:
        self._message = message
        self._store = store
        self._counts = counts
        self._on_persistent_errors = on_persistent_errors
        self._accepted: int | None = None
        self._seen = 0
        self._score = 0

    def take(self, data: bytes) -> bool:
        values = self._message.unpack(data)
        if values is None:
            self._error("corrupted")
            return False
        counter = data[5] >> 4
        jump = 1 if self._accepted is None else (counter - self._accepted) & COUNTER_MASK
        previous, self._seen = self._seen, counter
        if jump == 1:
            if self._score:
                self._score -= 1
        elif jump == 0:
            self._error("repeated")
            return False
        # After a long gap the counter seems to have gone back, until two frames in a row agree.
        elif jump <= MAX_COUNTER_JUMP or (counter - previous) & COUNTER_MASK == 1:
            self._error("lost")
        else:
            self._error("out of order")
            return False
        self._accepted = counter
        self._store(values)
        return True

    def _error(self, kind: str) -> None:
        self._counts[kind] += 1
        self._score += ERROR_SCORE
        if self._score >= TRIP_SCORE:
            self._score = 0
            self._on_persistent_errors(f"{self._message.name} frames keep being {kind}")
