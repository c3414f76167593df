"""Time as blocking code sees it, so that tests can run host and device in lock-step."""

import time


class Clock:
    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
