"""How long commands take to act: the start of a run, --help, status, and the emergency stop on a wire."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from hil.errors import Refused
from hil.faults.bench import Bench
from hil.home import Home
from hil.rigs.rig import load_rig
from hil.service.operator import Operator

HIL = str(Path(sys.executable).with_name("hil"))
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
ROUNDS = 5


def wall(*command, **options):
    began = time.monotonic()
    subprocess.run(command, check=True, **QUIET, **options)
    return time.monotonic() - began


def start(**variables):
    """To the first tick, which the service's own clock dates. Then the time of `hil status`."""
    with tempfile.TemporaryDirectory() as folder:
        environment, began = os.environ | {"HIL_HOME": folder, **variables}, time.monotonic()
        with subprocess.Popen([HIL, "run"], env=environment, **QUIET) as process:
            while True:
                try:
                    with Operator(Home(Path(folder))) as operator:
                        if (status := operator.status(60))["tick"]:
                            break
                except Refused:
                    time.sleep(0.05)
            asking = wall(HIL, "status", env=environment)
            process.terminate()
    return status["clock"] - status["time_s"] - began, asking


def until_off(bench, act):
    """To the moment when the emulated drives have the disable frame."""
    if not bench.alive:
        bench.end_service()
        bench.start()
    bench.arm_from_rest()
    time.sleep(0.3)
    began = act(bench)
    while bench.off_since is None:
        time.sleep(0.01)
    off_since = bench.off_since
    bench.wait_for_commands()
    if act is take_over:
        bench.end_service()
    return off_since - began


def request(bench):
    with bench.operator.stops() as client:
        client.ask("status")
        began = time.monotonic()
        client.ask("estop")
    return began


def command(bench):
    began = time.monotonic()
    bench.command("estop")
    return began


def take_over(bench):
    bench.signal("supervisor", signal.SIGSTOP)
    began = time.monotonic()
    bench.command("estop", "--wait", "0.1")
    return began + 0.1


def main():
    start()
    starts, statuses = zip(*(start() for _ in range(ROUNDS)), strict=True)
    with tempfile.TemporaryDirectory() as cache:
        print(
            f"start to first tick: {median(starts):.2f} s warm, {start(NUMBA_CACHE_DIR=cache)[0]:.1f} s cold"
        )
    print(
        f"status {median(statuses):.3f} s, --help {median(wall(HIL, '--help') for _ in range(ROUNDS)):.3f} s"
    )

    # A time-out so long that only a disable frame can explain the stop.
    rig = load_rig("dual-drive", ["limits.hold_s=2"])
    with tempfile.TemporaryDirectory() as folder, closing(Bench(rig, Path(folder))) as bench:
        times = [until_off(bench, request) for _ in range(20)]
        print(
            f"stop request sent to drives off: median {1e3 * median(times):.2f} ms, slowest {1e3 * max(times):.2f} ms"
        )
        for name, act in (("hil estop", command), ("taking the wire, less its wait", take_over)):
            pairs = [(until_off(bench, act), wall(sys.executable, "-c", "import zmq")) for _ in range(ROUNDS)]
            ours, bare = map(median, zip(*pairs, strict=True))
            print(f"{name}: {1e3 * ours:.0f} ms, {ours / bare:.2f} times `import zmq` ({1e3 * bare:.0f} ms)")


if __name__ == "__main__":
    main()
