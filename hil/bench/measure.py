"""Runs the whole service on the simulator, in a scratch home, with the actor evaluated on every tick."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np

from hil.bench import phases
from hil.errors import Refused
from hil.home import Home
from hil.lifecycle.selection import Selection
from hil.rigs.rig import Rig
from hil.service.launch import Companion, Service
from hil.service.plan import RunOptions
from policies.graph import build_policy
from policies.network import Head, Layer, Network
from policies.policy import Policy
from safety.messages import Message

# The size of the actors that `hil train` makes.
COMMON, HIDDEN = (32, 32), 16
# A rate holds if it misses no more than this share of its ticks beyond what the empty loop misses.
MISSED_SHARE_MAX = 0.001


def at_rate(rig: Rig, rate_hz: float) -> Rig:
    return rig.changed({"rate_hz": float(rate_hz), "residual.hold_s": 1 / rate_hz})


def idle_network(rig: Rig, seed: int = 0) -> Network:
    """As much work as a trained actor, with next to no effect."""
    generator, observed, sizes = (
        np.random.default_rng(seed),
        rig.shape.observations,
        rig.signature.level_sizes,
    )

    def layer(inputs: int, outputs: int, gain: float = 1.0) -> Layer:
        return Layer(gain * generator.normal(size=(outputs, inputs)) / np.sqrt(inputs), np.zeros(outputs))

    common = tuple(map(layer, (observed + sizes[0], *COMMON), COMMON))
    heads = tuple(Head((layer(COMMON[-1] + size, HIDDEN),), layer(HIDDEN, size, 0.01)) for size in sizes)
    seen, acted = (
        np.array([s.scale for s in signals], float) for signals in (rig.kind.observation, rig.level_outputs)
    )
    return Network(0 * seen, seen, 0 * acted, acted, common, heads)


def idle_policy(rig: Rig, seed: int = 0) -> Policy:
    return build_policy(idle_network(rig, seed), rig.signature, rig.bounds)


def cpu_s(pid: int) -> float:
    return (
        sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


class _Meter:
    """CPU time of all four processes, between the first and the last status of the run."""

    def __init__(self) -> None:
        self.readings: list[tuple[float, float]] = []

    def poll(self, service: Service, status: Message) -> None:
        if status["state"] == "running":
            self.readings.append((time.monotonic(), sum(map(cpu_s, [os.getpid(), *service.pids.values()]))))

    def close(self, service: Service, summary: Message | None) -> None:
        """Nothing is left to read."""

    @property
    def share(self) -> float | None:
        if len(self.readings) < 3:
            return None
        wall, cpu = np.subtract(self.readings[-2], self.readings[0])
        return float(cpu / wall)


def measure_service(
    rig: Rig,
    duration_s: float,
    *,
    timed_phases: bool = False,
    fast: bool = False,
    beside: tuple[Companion, ...] = (),
) -> Message:
    """The run's summary, with `missed_share`, `cpu_share` of one core and, if asked, `phases_us`."""
    options = RunOptions(
        duration_s=duration_s, fast=fast, adapt="hil.bench.phases:install" if timed_phases else None
    )
    reference, meter = rig.training_reference(0, duration_s + 10), _Meter()
    with (
        tempfile.TemporaryDirectory(prefix="hil-bench-") as folder,
        Service(Home(Path(folder)), rig, reference, options, Selection(idle_policy(rig))) as service,
    ):
        summary = service.wait([meter, *beside])
        if summary["problem"]:
            raise Refused(summary["problem"])
        if timed_phases:
            summary["phases_us"] = phases.medians_us(service.plan.sockets)
    return summary | {
        "missed_share": summary["missed"] / round(duration_s * rig.config.rate_hz),
        "cpu_share": meter.share,
    }


def holds(summary: Message, floor: Message) -> bool:
    return bool(
        summary["state"] != "stopped" and summary["missed_share"] - floor["missed_share"] <= MISSED_SHARE_MAX
    )
