"""The cases that a design must cover: plants from [randomise], each at points across the envelope."""

from dataclasses import dataclass

import numpy as np

from hil.design.linearise import Lineariser, Point
from hil.design.twin import Twin, crossing_time_s, delay_range, is_noise
from hil.errors import Refused
from hil.tables import flatten

MODEL = "model"


@dataclass(frozen=True)
class Case:
    plant: str
    changes: dict[str, float]
    point: Point
    delay_ticks: int


def corners(twin: Twin) -> dict[str, dict[str, float]]:
    """The model, and the corners of [randomise] that need the least and the most torque to follow a trace."""
    rig = twin.rig
    trace = rig.training_reference(0, 6 * crossing_time_s(rig))

    def effort(changes: dict[str, float]) -> float:
        ticks = twin.start(trace, twin.plant(changes), record=True).run_constant().ticks
        return float(np.abs(ticks["result"]["command"]["torque"]).mean())

    light, heavy = {}, {}
    for key, (low, high) in rig.random_ranges.items():
        if key != "delay_ticks" and not is_noise(key):
            light[key], heavy[key] = (low, high) if effort({key: high}) > effort({key: low}) else (high, low)
    return {MODEL: {}} | ({"lightest": light, "heaviest": heavy} if light else {})


def design_cases(lineariser: Lineariser, plants: dict[str, dict[str, float]]) -> list[Case]:
    """At the present gains. Every plant has the longest delay, and the model the shortest too."""
    twin, cases = lineariser.twin, []
    shortest, longest = delay_range(twin.rig)
    silent = {key: 0.0 for key, size in flatten(twin.rig.model.model_dump()) if is_noise(key) and size}
    for name, changes in plants.items():
        if not (points := lineariser.points(twin.plant(changes | silent))):
            plant = "the model" if name == MODEL else f"the {name} plant of [randomise]"
            raise Refused(
                f"{twin.rig.origin.path}: with these [gains], {plant} oscillates, saturates or strays everywhere "
                "in its envelope. Check [model] and [envelope], and start from gains that hold it, however loosely."
            )
        delays = sorted({shortest, longest}) if name == MODEL else [longest]
        cases += [Case(name, changes, point, delay) for point in points for delay in delays]
    return cases
