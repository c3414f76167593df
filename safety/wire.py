"""The drives as the supervisor holds them: failures become stops, and every arming is on record until undone."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from firmware_bridge import wires
from firmware_bridge.drives import Array, Demands, Drives, Feedback
from firmware_bridge.errors import BridgeError
from safety.requests import Refusal


class HeldWire:
    """`on_failure` is told of each link failure, and must leave `command` disabled."""

    def __init__(
        self,
        drives: Drives,
        command: Array,
        demands: Demands,
        sockets: str,
        latch: Path,
        listen_only: bool,
        on_failure: Callable[[str], None],
    ) -> None:
        self.drives, self.listen_only = drives, listen_only
        self._command, self._demands, self._on_failure = command, demands, on_failure
        self._sockets, self._latch = sockets, latch
        self._recorded: dict[str, Any] | None = None  # kept, because a replugged port may have another name
        # True from before an arming until feedback confirms that every drive is disabled again.
        self.live = False
        self.failure: str | None = None
        recipe = drives.stop_recipe()
        if recipe and not listen_only and any(armed.wire == recipe["name"] for armed in wires.armed_wires()):
            self.record_arming()  # an earlier run died armed, and now it is ours to confirm the stop

    def read(self, now: float) -> None:
        try:
            self.drives.read(now)
            self.failure = None
        except BridgeError as error:
            self._fail(error)

    def write(self, now: float) -> None:
        try:
            if self.listen_only:
                self.drives.poll(now)
            else:
                self.drives.write(self._command, now)
        except BridgeError as error:
            enabled = bool(self._command.any())
            self._fail(error)
            if enabled:
                self.write(now)

    def _fail(self, error: BridgeError) -> None:
        self.failure = str(error)
        self._on_failure(self.failure)

    def check(self) -> None:
        """The pre-flight check, which blocks."""
        if self.listen_only:
            raise Refusal("this run only listens; start it again without --listen-only")
        try:
            failed = [finding for finding in self.drives.preflight(self._demands) if not finding.passed]
        except BridgeError as error:
            raise Refusal(str(error)) from None
        if failed:
            raise Refusal(
                "\n".join(["the pre-flight check failed:", *(f"  {f.check}: {f.detail}" for f in failed)])
            )

    def clear_faults(self, now: float) -> None:
        try:
            if not self.listen_only:
                self.drives.clear_faults(now)
        except BridgeError as error:
            raise Refusal(str(error)) from None

    def record_arming(self) -> None:
        try:
            if recipe := self.drives.stop_recipe():
                wires.record_armed(recipe, self._sockets, str(self._latch))
                if self._recorded and self._recorded["name"] != recipe["name"]:
                    wires.clear_armed(self._recorded)
                self._recorded = recipe
        except BridgeError as error:
            raise Refusal(str(error)) from None
        self.live = True

    def confirm_disabled(self, since_s: float) -> None:
        """Look at feedback that is newer than the disable, which went out `since_s` ago."""
        if self.drives.all_disabled() and (self.drives.feedback[Feedback.AGE] < since_s).all():
            self.live = False
            if self._recorded:
                wires.clear_armed(self._recorded)
                self._recorded = None
