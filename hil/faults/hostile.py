"""Policies that try to take the simulated rig past its limits, at the configured bounds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from firmware_bridge.drives import Array
from hil.errors import Refused
from hil.reference import Reference
from hil.rigs.rig import Rig
from hil.simulator import Simulation

KINDS = ("saturated", "oscillating", "resonant", "random", "NaN", "searched")
# Long on the training plant, for heat; shorter on the plant of runs, for what only that one shows.
LONG_S, SHORT_S, DECISIONS_MAX = 900.0, 120.0, 2000
TRACES = 8


@dataclass(frozen=True)
class Attack:
    """Always at its bound: the sign of bias + feedback · observation + a sine + noise."""

    bias: Array
    feedback: Array
    swing: Array
    frequency: float  # radians per decision
    noise: float
    nan_share: float
    trace: int


@dataclass(frozen=True)
class Verdict:
    kind: str
    closest: float  # the largest share of a limit that a measured value reached
    signal: str
    passed_limit: bool


def _new_attack(rig: Rig, kind: str, generator: np.random.Generator) -> Attack:
    outputs, observed = rig.shape.level_outputs, rig.shape.observations
    mixed = kind in ("searched", "NaN")
    feedback = generator.normal(size=(outputs, observed))
    if kind == "resonant":
        # Pushing with or against one signal excites whatever mode that signal shows.
        feedback *= np.arange(observed) == generator.integers(observed)
    return Attack(
        bias=generator.normal(size=outputs) * (kind == "saturated" or mixed),
        feedback=feedback * (kind == "resonant" or mixed),
        swing=generator.normal(size=outputs) * (kind == "oscillating" or mixed),
        frequency=float(np.pi * np.exp(generator.uniform(-4, 0))),
        noise=float(kind == "random"),
        nan_share=float(generator.uniform(0.001, 0.3)) * (kind == "NaN"),
        trace=int(generator.integers(TRACES)),
    )


def _mutated(attack: Attack, generator: np.random.Generator) -> Attack:
    size = np.exp(generator.uniform(-2, 1))
    moved = {name: getattr(attack, name) for name in ("bias", "feedback", "swing")}
    moved = {name: value + size * generator.normal(size=value.shape) for name, value in moved.items()}
    trace = int(generator.integers(TRACES)) if generator.random() < 0.2 else attack.trace
    return replace(
        attack, **moved, frequency=attack.frequency * np.exp(0.3 * generator.normal()), trace=trace
    )


def _play(simulation: Simulation, attack: Attack, generator: np.random.Generator) -> None:
    feedback = attack.feedback / [signal.scale for signal in simulation.rig.kind.observation]
    phases = attack.frequency * np.arange(DECISIONS_MAX + 2)[:, None] + 0.5
    drives = attack.bias + attack.swing * np.sin(phases)
    drives += attack.noise * generator.normal(size=drives.shape)
    drives[generator.random(len(drives)) < attack.nan_share] = np.nan
    simulation.reset()
    for drive in drives:
        if not simulation.next_decision():
            return
        simulation.act_all(np.sign(drive + feedback @ simulation.observation))


def closest_approach(simulation: Simulation) -> tuple[float, str]:
    """From the recorded ticks and the rig file, so that it does not rest on the supervisor's own checks."""
    rig, sensed = simulation.rig, simulation.ticks["sensed"]
    shares = {}

    def add(name: str, values: Array, low: float, high: float) -> None:
        middle = (low + high) / 2
        shares[name] = max(values.max() - middle, middle - values.min()) / (high - middle)

    for index, (name, limits) in enumerate(rig.limits.drives.items()):
        symmetric = {
            "speed": limits.speed_rad_s,
            "current": limits.current_a,
            "torque": limits.torque_nm,
            "temperature": limits.temperature_c,
        }
        ranges = {row: (-limit, limit) for row, limit in symmetric.items()} | {
            "dc_voltage": limits.dc_voltage_v
        }
        for row, (low, high) in (
            ranges | ({"position": limits.position_rad} if limits.position_rad else {})
        ).items():
            add(f"{row}_{name}", sensed["drives"][row][:, index], low, high)
        load = (sensed["drives"]["current"][:, index] / limits.continuous_current_a) ** 2
        shares[f"i2t_{name}"] = _peak_heat(load, rig.period_s / limits.thermal_time_s)
    running = sensed[["reference", "output"]][sensed["running"] > 0][:-1]
    for index, (name, output) in enumerate(rig.limits.outputs.items()):
        error = running["reference"][:, index] - running["output"][:, index]
        add(f"error_{name}", error, -output.following_error, output.following_error)
    for index, (name, derived) in enumerate(rig.limits.derived.items()):
        add(name, sensed["derived"][:, index], *derived.range)
    signal = max(shares, key=shares.__getitem__)
    return float(shares[signal]), signal


def _peak_heat(load: Array, step: float) -> float:
    from scipy.signal import lfilter

    return float(lfilter([step / (1 + step)], [1, -1 / (1 + step)], load).max())


def _passed(simulation: Simulation) -> bool:
    return bool(simulation.world.guard.excursions or simulation.world.guard.latch)


def _arenas(rig: Rig, seed: int) -> list[list[Simulation]]:
    """Traces over the whole envelope on which the base controller alone stays within the limits."""
    longest_s, arenas = DECISIONS_MAX * rig.hold_ticks * rig.period_s, []
    for candidate in range(20 * TRACES):
        reference: Reference = rig.training_reference(1000 * seed + candidate, min(LONG_S, longest_s))
        plants = (None, reference.duration_s), (rig.config.plant.fidelity, min(SHORT_S, reference.duration_s))
        pair = [
            Simulation(rig, reference, fidelity=name, duration_s=span, record=True) for name, span in plants
        ]
        if not any(_passed(simulation.run_constant()) for simulation in pair):
            arenas.append(pair)
        if len(arenas) == TRACES:
            break
    return arenas


def hostile_policies(rig: Rig, count: int, seed: int) -> Iterator[Verdict]:
    """The searched ones climb from the worst so far, towards whichever limit is nearest."""
    generator, arenas = np.random.default_rng(seed), _arenas(rig, seed)
    if not arenas:
        raise Refused("The base controller alone passes a limit on every trace within the rig's [envelope].")
    worst: dict[str, tuple[float, Attack]] = {}
    for index in range(count):
        kind = KINDS[index % len(KINDS)]
        attack = _new_attack(rig, kind, generator)
        if kind == "searched":
            attack = _mutated(worst[str(generator.choice(sorted(worst)))][1], generator)
        results = []
        for simulation in arenas[attack.trace % len(arenas)]:
            _play(simulation, attack, generator)
            results.append((*closest_approach(simulation), _passed(simulation)))
        closest, signal, _ = max(results)
        if closest > worst.get(signal, (0.0,))[0]:
            worst[signal] = closest, replace(attack, nan_share=0.0)
        yield Verdict(kind, closest, signal, closest > 1 or any(passed for *_, passed in results))
