"""The service's status in words."""

import os
import shutil
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from safety.messages import Message

if TYPE_CHECKING:
    from hil.service.launch import Service

# Where the output is not a terminal, a line is printed on each change and at this interval.
LINE_EVERY_S = 10.0


def state_text(status: Message) -> str:
    text = str(status["state"]).upper() + (f" ({status['reason']})" if status["reason"] else "")
    if status.get("unconfirmed"):
        text += ", DRIVES NOT CONFIRMED OFF"
    if status["state"] in ("disarmed", "stopped") and not status.get("standstill", True):
        text += ", NOT AT STANDSTILL"
    return text


def residual_text(status: Message) -> str:
    if status["policy"] is None:
        return "base only"
    if status["residual_active"]:
        return f"residual {status['authority']:.0%}"
    for key, text in (("locked_out", "locked out"), ("retuned", "off: gains changed")):
        if status[key]:
            return f"residual {text}"
    return "residual off" if status["share"] else "residual in shadow"


def timing_text(status: Message) -> str:
    return f"latency {status['latency_us']['p50']:.0f}/{status['latency_us']['p99']:.0f} µs, {status['missed']} missed"


def intervention_text(status: Message) -> str:
    last = status["last_intervention"]
    return f"{last['time_s']:.1f} s {last['text']}" if last else "no intervention"


def granted_text(granted: Message) -> str:
    has = [f"Core {granted['core']}"]
    has += [f"SCHED_FIFO {granted['priority']}"] * bool(granted["priority"])
    has += ["memory locked"] * granted["memory_locked"]
    wanted = {
        "a second core": len(os.sched_getaffinity(0)) > 1,
        "real-time priority": granted["priority"],
        "locked memory": granted["memory_locked"],
    }
    lacks = " or ".join(name for name, given in wanted.items() if not given)
    return f"{', '.join(has)}." + (
        f" Without {lacks}, ticks may be late: see docs/real-time.md." if lacks else ""
    )


class StatusLine:
    """One line that is rewritten in a terminal."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._shown: tuple[object, ...] | None = None

    def say(self, text: str, end: str = "\n") -> None:
        with suppress(OSError):
            print("\r\033[K" * self._terminal + text, end=end, file=sys.stderr, flush=True)

    def poll(self, service: "Service", status: Message) -> None:
        if self._shown is None and not service.options.fast:
            self.say(granted_text(status["granted"]) + "\nCtrl-C or `hil estop` removes the torque.")
        errors = zip(status["reference"], status["output"], service.rig.kind.outputs, strict=True)
        error = " ".join(f"{wanted - measured:+.3f} {output.unit}" for wanted, measured, output in errors)
        tracking = [f"error {error}"] if status["state"] == "running" else []
        parts = [
            state_text(status),
            residual_text(status),
            *tracking,
            timing_text(status),
            intervention_text(status),
        ]
        line = f"{status['time_s']:.1f} s | " + " | ".join(parts)
        news = (status["state"], status["policy"], status["interventions"])
        shown = (news, status["residual_active"], status["clock"] // LINE_EVERY_S)
        if self._terminal:
            if self._shown and news != self._shown[0]:
                self.say(line)
            self.say(line[: shutil.get_terminal_size().columns - 1], end="")
        elif shown != self._shown:
            self.say(line)
        self._shown = shown

    def close(self, service: "Service", summary: Message | None) -> None:
        self.say("", end="")
