"""Missed ticks at 1 kHz in runs with 100 live swaps and without, and how soon a rollback acts."""

import os
import tempfile
import time
from pathlib import Path
from threading import Thread

import numpy as np

from hil.home import Home
from hil.lifecycle.live import roll_back, seat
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

SWAPS, DURATION_S, ROUNDS = 100, 10.0, 2
RIG = load_rig("dual-drive", ["rate_hz=1000", "limits.hold_s=1", "limits.feedback_age_s=1"])
POLICIES = [first_policy(RIG, load_recipe("online"), seed) for seed in range(SWAPS + 1)]


class Swapper:
    """Does all that a learning rig does with a new policy, then rolls back."""

    def __init__(self, home: Home, vetter: Vetter, count: int) -> None:
        self._home, self._vetter, self._count = home, vetter, count
        self._thread = Thread(target=self._swap)
        self.rollback: Message = {}

    def poll(self, service: Service, status: Message) -> None:
        if self._count and not self._thread.ident:
            self._thread.start()

    def close(self, service: Service, summary: Message | None) -> None:
        if self._thread.ident:
            self._thread.join()

    def _swap(self) -> None:
        store, began = open_store(self._home, RIG), time.monotonic()
        for number, policy in enumerate(POLICIES[1 : 1 + self._count]):
            time.sleep(max(0.0, began + 0.07 * number - time.monotonic()))
            store.add(self._vetter.vet(policy.data, RIG.signature, 1.0).policy, "exploring")
            with seat(self._home) as live:
                assert live
                live.give(policy)
        with seat(self._home) as live:
            self.rollback = roll_back(self._home, RIG, live).ticks


def run(home: Home, vetter: Vetter, swaps: int) -> None:
    store = open_store(home, RIG)
    store.add(POLICIES[0], "exploring")
    selection = Selection(POLICIES[0], preload=[policy for policy in [store.active()] if policy])
    swapper = Swapper(home, vetter, swaps)
    with Service(home, RIG, RIG.reference("ece15"), RunOptions(duration_s=DURATION_S), selection) as service:
        summary = service.wait([Steward(), swapper])
    log, latency = open_run(summary["log"]), summary["latency_us"]
    at = np.flatnonzero(np.diff(log["policy"])) + 1
    text = f"{len(at)} swaps: {summary['missed']} of {summary['ticks']} ticks missed, p99 {latency['p99']:.0f} µs"
    if swapper.rollback:
        near = np.unique(np.add.outer(at, [-1, 0, 1]))
        text += f"; {log['missed'][near].sum():.0f} missed within a tick of a swap"
        text += f"; swap ticks take {np.median(log['latency_us'][at]):.0f} µs (median)"
        text += f"; the last, a rollback, acted after {at[-1] - swapper.rollback['received_tick']} tick(s)"
    print(text, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Vetter() as vetter:
        os.environ["HIL_WIRES"] = scratch
        for number, swaps in enumerate([0, SWAPS] * ROUNDS):
            run(Home(Path(scratch) / str(number)), vetter, swaps)
