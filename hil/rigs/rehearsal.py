"""Mistakes in a user's own rig module, found as it is loaded and reported with their file and line.

Compiled code checks no index, so every law first runs as plain Python, where a wrong one raises.
"""

import re
import traceback
from math import nan

import numpy as np

from hil.compile import bind
from hil.config import Config
from hil.errors import BadInput, HilError
from hil.plant import new_plant
from hil.rigs.kind import PlantModel
from hil.rigs.laws import (
    base_law,
    brake,
    derive,
    level_count,
    observe,
    plant_sense,
    plant_step,
    to_commands,
    update,
)
from hil.rigs.rig import Rig
from hil.tables import Origin
from hil.world import new_world
from safety.core.records import Record, as_floats

MODULE_PREFIX = "hil_rig_"
TICKS = 3


def describe(error: BaseException) -> str | None:
    """The message for an exception that came out of a user's rig module; None for any other."""
    frames = [
        (frame.f_code, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX)
    ]
    if not frames:
        return None
    code, line = frames[-1]
    text = str(error).replace("'record' object has no attribute", "there is no field")
    where = "" if code.co_name == "<module>" else f", in {code.co_name}"
    return f"{code.co_filename}, line {line}{where}: {type(error).__name__}: {text}"


def checked_rig(config: Config, origin: Origin) -> Rig:
    """The rig of a file whose `kind` is a Python file."""
    try:
        rig = Rig(config, origin)
        _check_names(rig)
        for plant in rig.kind.plants.values():
            _rehearse(rig, plant)
    except HilError:
        raise
    except SyntaxError as error:
        raise BadInput(f"{error.filename or config.kind}, line {error.lineno}: {error.msg}") from None
    except Exception as error:
        # Without a frame of the user's, the mistake is in what KIND names, such as a law's arguments.
        general = f"{config.kind}: {type(error).__name__}: {re.sub('_[0-9a-f]{20}', '', str(error))}"
        raise BadInput(describe(error) or f"{general}. Compare KIND with `hil init --python`.") from None
    return rig


def _check_names(rig: Rig) -> None:
    kind = rig.kind
    groups = {
        "drives": list(kind.drives),
        "levels": [level.name for level in kind.levels],
        "level outputs": [signal.name for signal in rig.level_outputs],
        "outputs": [signal.name for signal in kind.outputs],
        "observation": [signal.name for signal in kind.observation],
    }
    for group, names in groups.items():
        if not names or len(set(names)) < len(names):
            raise BadInput(f"{rig.config.kind}: KIND needs at least one name in {group}, and each only once.")
    for signal in (*kind.outputs, *rig.level_outputs, *kind.observation):
        if not 0 < signal.scale < np.inf:
            raise BadInput(f"{rig.config.kind}: the size of the signal {signal.name} must be above 0.")


def _decide(w: Record) -> None:
    x, answer = w.tick.sensed, w.tick.answer
    plant_sense(w.plant.q, w.plant.z, x.drives, w.tick.result.truth)
    derive(w.p, x)
    observe(w.p, x, w.control.memory, answer.observation)
    for level in range(level_count()):
        base_law(level, w.p, x, w.control.memory, answer.applied, answer.applied)
    to_commands(w.p, x, answer.applied, answer.command)
    brake(w.p, x, answer.base_command)


def _advance(w: Record) -> None:
    update(w.p, w.tick.sensed, w.control.memory, w.tick.answer.applied)
    plant_step(w.plant.q, w.plant.z, w.tick.answer.command, w.tick.sensed.dt)


def _both(w: Record) -> None:
    _decide(w)
    _advance(w)


def _rehearse(rig: Rig, plant: PlantModel) -> None:
    w, bindings = new_world(rig, plant=new_plant(rig, plant)), rig.bindings(plant)
    w.tick.sensed.dt = rig.period_s
    w.tick.sensed.reference = [np.mean(envelope.range) for envelope in rig.envelope]
    results = {
        "the plant's sense must set truth": as_floats(w, "tick", "result", "truth"),
        "derive must set x.output": as_floats(w, "tick", "sensed", "output"),
        "observe must set observation": as_floats(w, "tick", "answer", "observation"),
        "a level's law must set base": as_floats(w, "tick", "answer", "applied"),
        "to_commands must set command.torque": as_floats(w, "tick", "answer", "command", "torque"),
        "brake must set command.torque": as_floats(w, "tick", "answer", "base_command", "torque"),
    }
    memory = as_floats(w, "control", "memory")
    for _ in range(TICKS):
        for values in results.values():
            values[:] = nan
        before = memory.copy()
        with np.errstate(all="ignore"):
            bind(_decide, w, (), bindings, jit=False)()
            if not np.array_equal(before, memory, equal_nan=True):
                raise BadInput(f"{rig.config.kind}: only update may change the memory m.")
            for duty, values in results.items():
                if not np.isfinite(values).all():
                    index = int(np.argmin(np.isfinite(values)))
                    raise BadInput(f"{rig.config.kind}: {duty}[{index}] to a finite number.")
            bind(_advance, w, (), bindings, jit=False)()
    if rig.kind.compiled:
        _compile(rig, w, plant)


def _compile(rig: Rig, w: Record, plant: PlantModel) -> None:
    from numba.core.errors import NumbaError, UnsupportedBytecodeError

    try:
        rig.bind(_both, w, plant=plant)
    except (NumbaError, UnsupportedBytecodeError) as error:
        text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
        cause = next((line for line in text.splitlines() if line.strip() and "Failed in" not in line), "")
        place = re.search(r'File "([^"]+)", line (\d+)', text)
        where = f"{place[1]}, line {place[2]}" if place else rig.config.kind
        raise BadInput(
            f"{where}: numba cannot compile this: {cause.strip()[:200]}\n"
            "Keep to numbers, loops and `math`, or set compiled=False in KIND to run it as plain Python."
        ) from None
