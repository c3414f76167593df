"""Cuts the link and kills node and recorder at random moments, then checks that each transition came once.

The node's final replay buffer must equal, row for row, one that is filled straight from the run log.
All traffic is on loopback, through a relay that plays the cable.
"""

import argparse
import json
import os
import random
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np

from hil.home import Home
from hil.recording import open_run
from hil.rigs.rig import load_rig
from hil.training.learners import learning_task
from hil.training.recipes import load_recipe
from hil.training.transitions import TransitionMaker
from policies.learning.replay import Replay
from policies.store import Store

FAULTS = ("cut", "node", "recorder")
SETTINGS = ("residual.hold_s=0.1", "plant.fidelity=averaged")
TICKS_APART = 400
REPLAY = 1_000_000
RECIPE = f'extends = "online"\n[learner]\nupdates_per_transition = 0.2\nreplay = {REPLAY}\n'


class Cable:
    """Relays TCP. While it is cut, bytes vanish and neither end is told."""

    def __init__(self, port: int) -> None:
        self._target, self._server = ("127.0.0.1", port), socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        self.cut, self.carried, self._open = False, 0, True
        self._thread = threading.Thread(target=self._relay)
        self._thread.start()

    def _relay(self) -> None:
        peers: dict[socket.socket, socket.socket] = {}
        broken: set[socket.socket] = set()
        while self._open:
            for end in select.select([self._server, *peers], [], [], 0.05)[0][:1]:
                near = self._server.accept()[0] if end is self._server else end
                try:
                    if end is self._server:
                        far = socket.create_connection(self._target)
                        peers |= {near: far, far: near}
                    elif not (data := end.recv(65536)):
                        raise ConnectionResetError
                    elif self.cut or end in broken:
                        broken |= {end, peers[end]}
                    else:
                        peers[end].sendall(data)
                        self.carried += len(data)
                except OSError:
                    for dead in {near, peers.get(near, near)}:
                        peers.pop(dead, None)
                        dead.close()
        for end in (self._server, *peers):
            end.close()

    def close(self) -> None:
        self._open = False
        self._thread.join()


class Campaign:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack, self.home = folder, stack, Home(folder / "rig")
        (folder / "recipe.toml").write_text(RECIPE)
        self._output = stack.enter_context((folder / "output.txt").open("w"))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.cable = stack.enter_context(closing(Cable(self._port)))
        self.node, self.run = self._start_node(), self.start_run(1e6)

    def _spawn(self, home: str, *words: object) -> subprocess.Popen[bytes]:
        places = {"HIL_HOME": str(self._folder / home), "HIL_WIRES": str(self._folder / "wires")}
        command = [
            sys.executable,
            "-m",
            "hil",
            *map(str, words),
            *(f"--set={setting}" for setting in SETTINGS),
        ]
        process = subprocess.Popen(command, env=os.environ | places, stdout=self._output, stderr=self._output)
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        return process

    def _start_node(self) -> subprocess.Popen[bytes]:
        recipe = self._folder / "recipe.toml"
        return self._spawn("node", "trainer", "--listen", self._port, "--recipe", recipe, "--checkpoint-s", 1)

    def start_run(self, duration_s: float) -> subprocess.Popen[bytes]:
        trace = ["--cycle", "ece15", "--duration", duration_s]
        return self._spawn("rig", "run", "--fast", "--policy", "none", *trace, "--learn", self.cable.port)

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + 240
        while not condition():
            if time.monotonic() > deadline or self.node.poll() is not None or self.run.poll() is not None:
                raise RuntimeError((self._folder / "output.txt").read_text()[-3000:])
            time.sleep(0.05)

    def wait_for_transitions(self) -> None:
        """Until the paced run has moved on, with traffic on the cable, so that no fault hits an idle link."""
        self.wait_until(lambda: any(path.stat().st_size > 20_000 for path in self.home.runs.glob("*/*.mcap")))
        log = open_run(min(self.home.runs.iterdir()))
        tick, carried = log.last_tick or 0, self.cable.carried
        self.wait_until(
            lambda: (log.last_tick or 0) >= tick + TICKS_APART and self.cable.carried > carried + 100_000
        )

    def inflict(self, fault: str, moments: random.Random) -> None:
        if fault == "cut":
            self.cable.cut = True
            time.sleep(moments.uniform(0.1, 1.0))
            self.cable.cut = False
        elif fault == "node":
            self.node.kill()
            self.node.wait()
            self.node = self._start_node()
        else:
            victim = self._recorder()
            with suppress(ProcessLookupError):
                os.kill(victim, signal.SIGKILL)
            self.wait_until(lambda: self._recorder() != victim)
        store = Store(self.home.policies / "dual-drive")
        for version in list(store.versions.index().entries)[-3:]:
            store.get(version)

    def _recorder(self) -> int:
        return int(json.loads(self.home.service.read_bytes())["pids"]["recorder"])


def campaign(folder: Path, faults: int, seed: int = 0) -> dict[str, int]:
    moments = random.Random(seed)
    plan = [FAULTS[number % len(FAULTS)] for number in range(faults)]
    moments.shuffle(plan)
    with ExitStack() as stack:
        bench = Campaign(folder, stack)
        for fault in plan:
            bench.wait_for_transitions()
            time.sleep(moments.uniform(0, 1.0))
            bench.inflict(fault, moments)
        # The run ends in an outage, so the next one must deliver its rest.
        bench.wait_for_transitions()
        bench.cable.cut = True
        bench.run.terminate()
        bench.run.wait()
        bench.cable.cut = False
        while any((bench.home.folder / "outbox").glob("*/*.json")):
            if bench.start_run(1).wait() or bench.node.poll() is not None:
                raise RuntimeError((folder / "output.txt").read_text()[-3000:])
    return dict(Counter(plan)) | _check(
        bench.home, folder / "node" / "trainer" / "dual-drive" / "checkpoint.npz"
    )


def _check(home: Home, checkpoint: Path) -> dict[str, int]:
    rig = load_rig("dual-drive", SETTINGS)
    expected, unrecorded = Replay(learning_task(rig, load_recipe("online")), REPLAY, False), 0
    for run in map(open_run, sorted(home.runs.iterdir())):
        maker = TransitionMaker(rig)
        for block in run.blocks():
            expected.add(maker.feed(block))
        expected.add(maker.feed(np.zeros((0, len(run.columns))), ends=True))
        unrecorded += sum(gap["ticks"] for gap in run.iter_events("gap"))
    with np.load(checkpoint) as saved:
        tables = (
            np.hstack([arrays["replay.table"], arrays["replay.contexts"]])
            for arrays in (expected.arrays(), saved)
        )
        recorded, arrived = (Counter(row.tobytes() for row in table) for table in tables)
    return {
        "recorded": recorded.total(),
        "lost": (recorded - arrived).total(),
        "duplicated": (arrived - recorded).total(),
        "unrecorded_ticks": unrecorded,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        result = campaign(Path(scratch), options.faults, options.seed)
    print(result)
    sys.exit(bool(result["lost"] or result["duplicated"]))
