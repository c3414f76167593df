"""What one tick's `read` and `write` of two drives cost the supervisor, for each protocol.

Host and emulated device take turns in one thread, and only the host's calls are timed.
"""

import time
from contextlib import closing
from pathlib import Path

import numpy as np

from firmware_bridge.clock import Clock
from firmware_bridge.device import Nameplate
from firmware_bridge.drives import Array, Command, Demands, Feedback
from firmware_bridge.emulator import Emulator
from firmware_bridge.links.target import open_link
from firmware_bridge.registry import PROTOCOLS, resolve, wire_for

NAMES = ("m1", "m2")
LINK = {"bitrate": 1_000_000, "baud": 3_000_000}
TICKS = 2000


class StillPlant:
    feedback = np.zeros((len(Feedback), len(NAMES)))

    def step(self, command: Array, dt: float) -> None:
        self.feedback[Feedback.DC_VOLTAGE] = 48.0


class DeviceClock(Clock):
    def __init__(self, emulator: Emulator) -> None:
        self.emulator, self.time = emulator, 0.0

    def now(self) -> float:
        return self.time

    def sleep(self, seconds: float) -> None:
        self.time += seconds
        self.emulator.device.step(self.time)
        time.sleep(50e-6)  # a pseudo-terminal hands its bytes over in a kernel thread


def tick_costs_us(name: str, target: str, rate_hz: float) -> Array:
    table = {**LINK, "protocol": name}
    protocol, setup = resolve(table, NAMES, Path())
    with closing(
        Emulator(target, table, NAMES, Path(), StillPlant(), [Nameplate(100, 400, 70, 1.0)] * 2)
    ) as emulator:
        clock = DeviceClock(emulator)
        host_target = target.replace("pty", emulator.name)
        with closing(open_link(wire_for(host_target, protocol, setup))) as link:
            drives = protocol.host(link, setup, clock)
            limits = (50.0, 50.0)
            drives.preflight(
                Demands(NAMES, rate_hz, 0.05, limits, limits, limits, ((0, 1),) * 2, limits, True)
            )
            command = np.ones((len(Command), len(NAMES)))
            costs = np.zeros(TICKS)
            for tick in range(TICKS):
                clock.sleep(1 / rate_hz)
                started = time.perf_counter()
                drives.read(clock.time)
                drives.write(command, clock.time)
                costs[tick] = time.perf_counter() - started
            if not drives.feedback[Feedback.ENABLED].all():
                raise SystemExit(f"The {name} drives on {target} did not stay enabled.")
    return costs * 1e6


if __name__ == "__main__":
    cases = [("hil", target, rate) for target in ("pty", "slcan:pty", "virtual:bench") for rate in (50, 1000)]
    cases += [(name, "pty", 100) for name in PROTOCOLS if name != "hil"]
    print("| Protocol | Wire | Rate, Hz | Median, µs | p99, µs |\n|---|---|---|---|---|")
    for name, target, rate_hz in cases:
        median, p99 = np.percentile(tick_costs_us(name, target, rate_hz), [50, 99])
        print(f"| {name} | {target} | {rate_hz} | {median:.0f} | {p99:.0f} |")
