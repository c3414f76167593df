"""A stopwatch around each phase of a tick, inside the real processes. `install` is a `RunOptions.adapt`."""

import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from hil.rigs.rig import Rig

SAMPLES = 4096
# The phase, and the method that it is.
PHASES = {
    "read feedback": ("safety.wire", "HeldWire", "read"),
    "check feedback": ("hil.service.ticks", "RigTicks", "judge_feedback"),
    "round trip to the loop": ("safety.loop_link", "LoopLink", "exchange"),
    "  of which cascade and actor": ("hil.service.controller", "Controller", "tick"),
    "check the answer": ("hil.service.ticks", "RigTicks", "judge_answer"),
    "write the command": ("safety.wire", "HeldWire", "write"),
    "afterwards: record, and simulate the plant": ("hil.service.ticks", "RigTicks", "finish"),
}


def samples(sockets: str, mode: Any = "r+") -> Any:
    return np.memmap(Path(sockets) / "phases", np.float64, mode, shape=(len(PHASES), SAMPLES))


def _timed(method: Callable[..., Any], times: memoryview) -> Callable[..., Any]:
    calls = 0

    def timed(*arguments: Any) -> Any:
        nonlocal calls
        began = perf_counter()
        result = method(*arguments)
        times[calls % SAMPLES] = perf_counter() - began  # type: ignore[call-overload]
        calls += 1
        return result

    return timed


def install(rig: Rig) -> Rig:
    role, sockets = ["", "", *sys.argv][-2:]
    if role in ("supervisor", "loop"):
        (Path(sockets) / "phases").touch()
        for (module, owner, method), times in zip(PHASES.values(), samples(sockets), strict=True):
            if timed := getattr(sys.modules.get(module), owner, None):
                setattr(timed, method, _timed(getattr(timed, method), times.data))
    return rig


def medians_us(sockets: str) -> dict[str, float]:
    return {
        name: round(1e6 * float(np.median(row[row > 0])), 1)
        for name, row in zip(PHASES, samples(sockets), strict=True)
    }
