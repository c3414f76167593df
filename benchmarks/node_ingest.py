"""How fast a real `hil trainer` takes transitions over the encrypted link while it learns, and its memory."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from hil.home import Home
from hil.node.feed import describe
from hil.node.keys import Keys
from hil.node.link import RigEnd
from hil.node.messages import BATCH_MAX_BYTES, Offer, parse_address
from hil.rigs.rig import load_rig
from hil.simulator import Simulation
from hil.training.recipes import load_recipe
from hil.training.transitions import TransitionMaker


def resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure(end: RigEnd, pid: int) -> None:
    rig, replay = load_rig(), load_recipe("online").learner.replay
    ticks = Simulation(rig, rig.reference("nedc"), record=True).run_constant().ticks
    made = TransitionMaker(rig).feed(ticks)
    rows, description = np.resize(made, BATCH_MAX_BYTES // made.itemsize).tobytes(), describe(rig)
    received = 0
    for goal in (replay, 2 * replay, 5 * replay, 10 * replay):
        began, before = time.monotonic(), received
        while received < goal:
            received = end.exchange(
                Offer(rig=description, run="bench", first=received, rows=rows), 60
            ).received
        rate = (received - before) / (time.monotonic() - began)
        print(
            f"{received} transitions (replay {replay}): {rate:,.0f} a second, {resident_mb(pid):.0f} MB resident"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        keys = Keys(Home(Path(scratch)))
        keys.invite("bench", Path(scratch) / "bench.key")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        command, env = (
            [sys.executable, "-m", "hil", "trainer", "--listen", port],
            os.environ | {"HIL_HOME": scratch},
        )
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as node:
            try:
                assert node.stderr and b"Listening" in node.stderr.readline()
                with closing(RigEnd(parse_address(port), keys)) as end:
                    measure(end, node.pid)
            finally:
                node.kill()
