"""Faults inside the service's processes. Only the campaign's own services load this module.

`install` is their `RunOptions.adapt`. On SIGUSR1 a process takes on the fault that the home's file names.
Run as a program, this is such a service's `hil run`.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import numpy as np

from hil.home import Home
from hil.rigs.rig import Rig
from safety.core.records import as_floats

FILE = "sabotage"
_undo = ExitStack()


def _after(target: str, method: str, damage: Callable[[Any], None]) -> Any:
    module, _, name = target.rpartition(".")
    owner = getattr(sys.modules[module], name)
    original = getattr(owner, method)

    def damaged(self: Any, *arguments: Any) -> None:
        original(self, *arguments)
        damage(self)

    return patch.object(owner, method, damaged)


def _actor(damage: Callable[[Any], None]) -> Any:
    return _after("policies.runtime.Actor", "run", damage)


def _answer(value: float, *path: str) -> Any:
    def add(controller: Any) -> None:
        as_floats(controller.world, "tick", "answer", *path)[0] += value

    return _after("hil.service.controller.Controller", "tick", add)


def _fail(_: Any) -> None:
    raise RuntimeError("an injected failure")


def _shifted(clock: Callable[[], float], seconds: float) -> Callable[[], float]:
    return lambda: clock() + seconds


def _sabotage(name: str, rig: Rig) -> Any:
    faults: dict[str, Callable[[], Any]] = {
        "none": ExitStack,
        "actor NaN": lambda: _actor(lambda actor: actor.residual.fill(np.nan)),
        "actor infinite": lambda: _actor(lambda actor: actor.residual.fill(np.inf)),
        "actor raises": lambda: _actor(_fail),
        "actor slow": lambda: _actor(lambda _: time.sleep(0.6 * rig.period_s / len(rig.kind.levels))),
        "actor hangs": lambda: _actor(lambda _: time.sleep(3600)),
        "input unfamiliar": lambda: _answer(1e9, "observation"),
        "residual out of bounds": lambda: _answer(1e3 * rig.level_outputs[0].scale, "applied"),
        "residual NaN": lambda: _answer(np.nan, "applied"),
        "feedforward out of bounds": lambda: _answer(1e3 * rig.level_outputs[0].scale, "feedforward"),
        "command does not follow": lambda: _answer(1.0, "command", "torque"),
        "base law NaN": lambda: _answer(np.nan, "base_command", "torque"),
        "loop raises": lambda: _after("hil.service.controller.Controller", "tick", _fail),
        "wall clock steps": lambda: patch("time.time", _shifted(time.time, -3600)),
        "monotonic clock leaps": lambda: patch("safety.supervisor.monotonic", _shifted(time.monotonic, 60)),
    }
    return faults[name]()


def install(rig: Rig) -> Rig:
    def on_signal(number: int, frame: object) -> None:
        _undo.close()
        _undo.enter_context(_sabotage((Home().folder / FILE).read_text(), rig))

    signal.signal(signal.SIGUSR1, on_signal)
    return rig


def main(target: str) -> None:
    from hil.lifecycle.selection import Selection
    from hil.reference import Reference
    from hil.service.display import StatusLine
    from hil.service.launch import Service
    from hil.service.plan import RunOptions
    from policies.policy import Policy

    home = Home()
    given = home.folder.parent
    rig = Rig.restore(json.loads((given / "rig.json").read_bytes()))
    reference = Reference("fault campaign", np.load(given / "reference.npy"))
    cores = sorted(os.sched_getaffinity(0))  # benches that share a core take time from each other's ticks
    options = RunOptions(
        target, duration_s=1e9, core=cores[os.getppid() % len(cores)], adapt="hil.faults.sabotage:install"
    )
    with Service(home, rig, reference, options, Selection(Policy.load(given / "policy.onnx"))) as service:
        service.wait([StatusLine()])


if __name__ == "__main__":
    main(sys.argv[1])
