"""Keeps a `--fast` run from getting far ahead of its learner."""

import time
from contextlib import suppress

from hil.errors import HilError
from hil.home import Home
from hil.rigs.rig import Rig
from hil.service.operator import Operator

LEAD_DECISIONS, LEAD_MIN_S = 50, 10.0
# Ticks that died with a recorder never reach the log, so a paused run waits only this long for them.
LOST_AFTER_S = 2.0
_UNPACED = 2**53


class Pacer:
    """`limit` is the tick at which the run pauses, or None while it goes freely."""

    def __init__(self, home: Home, rig: Rig) -> None:
        self._home = home
        self._lead = max(LEAD_DECISIONS * rig.hold_ticks, round(LEAD_MIN_S / rig.period_s))
        self._paused_at: float | None = None
        self.limit: int | None = None

    def begin(self) -> None:
        """Before the run starts."""
        self.limit = self._lead

    def note(self, tick: int) -> None:
        """Where the run is now."""
        paused = self.limit is not None and tick >= self.limit - 1
        self._paused_at = (self._paused_at or time.monotonic()) if paused else None

    def learned_up_to(self, tick: int) -> None:
        paused_at, limit = self._paused_at, self.limit or 0
        lost = paused_at is not None and time.monotonic() > paused_at + LOST_AFTER_S
        self._order(max(limit, (limit if lost else tick) + self._lead))

    def let_go(self) -> None:
        self._order(None)

    def _order(self, limit: int | None) -> None:
        if limit != self.limit:
            with suppress(HilError), Operator(self._home) as operator:
                operator.order("pace", 5.0, tick=limit or _UNPACED)
                self.limit, self._paused_at = limit, None
