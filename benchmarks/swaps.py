"""Missed ticks at 1 kHz in runs with 100 live swaps and without, and how soon a rollback acts."""

import os
import tempfile
import time
from pathlib import Path
from threading import Thread

import numpy as np

from hil.home import Home
from hil.lifecycle.live import seat
from hil.lifecycle.rollback import roll_back
from hil.lifecycle.selection import Selection, open_store
from hil.lifecycle.steward import Steward
from hil.recording import open_run
from hil.rigs.rig import load_rig
from hil.service.launch import Service
from hil.service.plan import RunOptions
from hil.training.learners import first_policy
from hil.training.recipes import load_recipe
from policies.vet import Vetter
from safety.messages import Message

SWAPS, ROUNDS = 100, 2
RIG = load_rig("dual-drive", ["rate_hz=1000", "limits.hold_s=1", "limits.feedback_age_s=1"])
POLICIES = [first_policy(RIG, load_recipe("online"), seed) for seed in range(SWAPS + 1)]


class Swapper:
    """Does all that a learning rig does with a new policy, then rolls back and ends the run."""

    def __init__(self, home: Home, vetter: Vetter, count: int) -> None:
        self._home, self._vetter, self._count = home, vetter, count
        self._thread: Thread | None = None
        self.rollback: Message = {}

    def poll(self, service: Service, status: Message) -> None:
        if self._count and not self._thread:
            self._thread = Thread(target=self._swap, args=[service])
            self._thread.start()

    def close(self, service: Service, summary: Message | None) -> None:
        if self._thread:
            self._thread.join()

    def _swap(self, service: Service) -> None:
        store = open_store(self._home, RIG)
        try:
            for policy in POLICIES[1 : 1 + self._count]:
                store.add(self._vetter.vet(policy.data, RIG.signature, 1.0).policy, "exploring")
                with seat(self._home) as live:
                    assert live
                    live.give(policy)
                time.sleep(0.03)
            with seat(self._home) as live:
                self.rollback = roll_back(self._home, RIG, live).ticks
            time.sleep(RIG.config.residual.blend_s)
        finally:
            service.interrupt()


def run(home: Home, vetter: Vetter, swaps: int, duration_s: float) -> float:
    store = open_store(home, RIG)
    store.add(POLICIES[0], "exploring")
    selection = Selection(POLICIES[0], preload=[policy for policy in [store.active()] if policy])
    swapper = Swapper(home, vetter, swaps)
    with Service(home, RIG, RIG.reference("ece15"), RunOptions(duration_s=duration_s), selection) as service:
        summary = service.wait([Steward(), swapper])
    log, latency = open_run(summary["log"]), summary["latency_us"]
    at = np.flatnonzero(np.diff(log["policy"]) * log["policy"][:-1]) + 1
    text = f"{len(at)} changes: {summary['missed']} of {summary['ticks']} ticks missed, p99 {latency['p99']:.0f} µs"
    if swapper.rollback:
        near = np.unique(np.add.outer(at, [-1, 0, 1]))
        text += f"; {log['missed'][near].sum():.0f} missed within a tick of a swap"
        text += (
            f"; swaps take {np.median(log['latency_us'][at]):.0f} µs (median of all: {latency['p50']:.0f})"
        )
        text += f"; the last, a rollback, acted after {at[-1] - swapper.rollback['received_tick']} tick(s)"
    print(text, flush=True)
    return float(log["time_s"][-1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Vetter() as vetter:
        os.environ["HIL_WIRES"] = scratch
        for number in range(ROUNDS):
            taken_s = run(Home(Path(scratch) / f"with-{number}"), vetter, SWAPS, 600.0)
            run(Home(Path(scratch) / f"without-{number}"), vetter, 0, taken_s)
