"""Hold-to-run from a terminal, which shows a held key only by repeating it."""

import os
import termios
import time
import tty
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from select import select

from hil.commissioning.jog import torque_signal
from hil.errors import Refused
from hil.home import Home
from hil.rigs.rig import Rig
from hil.service.operator import Operator

DIRECTIONS = {"f": 1.0, "r": -1.0}
QUIT = "q"
FIRST_REPEAT_S = 0.8
RELEASE_S = 0.15
# The supervisor lets go by itself if this process stops telling it to hold.
DEAD_MAN_S = 0.3
HOLD_EVERY_S = 0.05
LONGEST_PUSH_S = 10.0
_STDIN = 0


@contextmanager
def single_keys() -> Iterator[None]:
    saved = termios.tcgetattr(_STDIN)
    tty.setcbreak(_STDIN)
    try:
        yield
    finally:
        termios.tcsetattr(_STDIN, termios.TCSAFLUSH, saved)


def newest_key(patience_s: float) -> str:
    """Keys that queued up count once, so pasted text holds nothing down. Empty if none came."""
    if not select([_STDIN], [], [], patience_s)[0]:
        return ""
    try:
        typed = os.read(_STDIN, 1 << 16).decode("ascii", "replace").lower()
    except OSError:  # the terminal has gone
        return QUIT
    return QUIT if not typed or QUIT in typed else typed[-1]


class JogKeys:
    """`rig` is the jog rig that runs in `home`."""

    def __init__(self, home: Home, rig: Rig, say: Callable[[str], None]) -> None:
        self._home, self._rig, self._say = home, rig, say
        self._drive = rig.kind.drives[0]
        self.ended = False

    def run(self) -> None:
        """Until the operator quits, or `ended` is set. A refusal or a trip raises `Refused`."""
        choices = {str(number): name for number, name in enumerate(self._rig.kind.drives, 1)}
        with Operator(self._home) as operator:
            while not self._answers(operator):
                if self.ended:
                    return
            termios.tcflush(_STDIN, termios.TCIFLUSH)
            choose = "".join(f"{key} chooses {name}, " for key, name in choices.items() if len(choices) > 1)
            self._say(f"Hold f for forward or r for reverse; letting go removes the torque. {choose}q ends.")
            self._choose(self._drive)
            while not self.ended and (key := newest_key(HOLD_EVERY_S)) != QUIT:
                if key in choices:
                    self._choose(choices[key])
                elif key in DIRECTIONS:
                    self._push(operator, key)

    @staticmethod
    def _answers(operator: Operator) -> bool:
        try:
            operator.status(0.25)
        except Refused:
            return False
        return True

    def _choose(self, drive: str) -> None:
        self._drive, limits = drive, self._rig.limits.drives[drive]
        self._say(f"{drive}: up to {limits.torque_command_nm:g} N·m; trips at {limits.speed_rad_s:g} rad/s.")

    def _push(self, operator: Operator, key: str) -> None:
        # One tap moves nothing: the key must repeat before the arming, and again after it.
        if self._next_key(FIRST_REPEAT_S) != key:
            return
        try:
            self._arm(operator)
            if self._next_key(0.0) in ("", key) and self._next_key(RELEASE_S) == key:
                self._hold(operator, key)
        except Refused as refusal:
            if "a stop came first" not in str(refusal):
                raise
        finally:
            operator.stop()
        status = operator.status()
        if status["state"] == "stopped":
            raise Refused(f"Stopped and latched: {status['reason']}")
        self._say(
            f"{self._drive}: torque off at {status['speed'][self._rig.kind.drives.index(self._drive)]:.3g} rad/s."
        )

    def _next_key(self, patience_s: float) -> str:
        key = newest_key(patience_s)
        self.ended = self.ended or key == QUIT
        return "" if self.ended else key

    def _arm(self, operator: Operator) -> None:
        """The dead man runs during the drives' handshake too."""

        def arm() -> None:
            with Operator(self._home) as second:
                second.order("arm")

        with ThreadPoolExecutor(1) as pool:
            arming = pool.submit(arm)
            while not arming.done():
                with suppress(Refused):  # the supervisor is deaf during a long pre-flight check
                    operator.order("hold")
                wait([arming], HOLD_EVERY_S)
            arming.result()

    def _hold(self, operator: Operator, key: str) -> None:
        torques = {
            f"setpoint.{torque_signal(name).key}": DIRECTIONS[key]
            * limits.torque_command_nm
            * (name == self._drive)
            for name, limits in self._rig.limits.drives.items()
        }
        operator.order("hold")
        with suppress(Refused):  # the dead man was quicker
            operator.order("change", values=torques)
        until = time.monotonic() + LONGEST_PUSH_S
        while self._next_key(RELEASE_S) == key:
            operator.order("hold")
            if time.monotonic() > until or operator.status()["state"] != "running":
                operator.stop()
                # A stuck key must not start the next push, and nothing restarts after another's stop.
                while self._next_key(FIRST_REPEAT_S) == key:
                    pass
                return
