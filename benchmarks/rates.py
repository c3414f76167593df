"""Missed ticks beside the floor's: at 4 kHz, without privileges, beside training, and with five dashboards open.

    python benchmarks/rates.py [SECONDS [CASE ...]]

Each figure is the median of five runs, which alternate with the floor's. All cases take about 45 minutes.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from statistics import median
from urllib.parse import urlsplit

from hil.bench.floor import measure_floor
from hil.bench.measure import at_rate, measure_service
from hil.rigs.rig import load_rig

HIL = [sys.executable, "-m", "hil"]
ROUNDS = 5


@contextmanager
def training():
    with tempfile.TemporaryDirectory() as folder:
        other = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
        recipe = ["--recipe", "paper", "--plant-hours", "100"]
        command = [*other, *HIL, "train", *recipe, "--out", f"{folder}/p.onnx"]
        with subprocess.Popen(
            command, stderr=subprocess.DEVNULL, env=os.environ | {"HIL_HOME": folder}
        ) as process:
            time.sleep(5)
            yield
            assert process.poll() is None, "the training ended early"
            process.kill()


class Dashboards:
    """Four viewers that ask as often as the page does, and one that asks and never reads."""

    def __init__(self):
        self.stack, self.views, self.open = ExitStack(), 0, False

    def poll(self, service, status):
        if not self.open:
            self.open, home = True, {"HIL_HOME": str(service.home.folder)}
            process = subprocess.Popen(
                [*HIL, "dashboard"], stdout=subprocess.PIPE, text=True, env=os.environ | home
            )
            self.stack.callback(process.kill)
            url = urlsplit(process.stdout.readline().split()[-1])
            for viewer in [self.view] * 4 + [self.stall]:
                threading.Thread(target=viewer, args=[url], daemon=True).start()

    def view(self, url):
        run, since = "", 0
        with suppress(OSError):
            while self.open:
                view = json.load(
                    urllib.request.urlopen(f"http://{url.netloc}/view?{url.query}&run={run}&since={since}")
                )
                run, since = view["about"]["run"] if view["about"] else run, view["count"]
                self.views += bool(view["points"])
                time.sleep(0.2)

    def stall(self, url):
        with suppress(OSError):
            while self.open:
                with socket.create_connection((url.hostname, url.port)) as connection:
                    connection.sendall(
                        f"GET /view?{url.query} HTTP/1.1\r\nHost: {url.netloc}\r\n\r\n".encode()
                    )
                    time.sleep(10)

    def close(self, service, summary):
        self.open = False
        self.stack.close()
        assert self.views > 4, "the viewers got no data"


def compare(name, rate_hz, seconds, load=nullcontext, companions=tuple, floor=True):
    rig, floors, runs = at_rate(load_rig(), rate_hz), [], []
    for _ in range(ROUNDS):
        with load():
            if floor:
                floors.append(measure_floor(rate_hz, seconds)["missed_share"])
            runs.append(measure_service(rig, seconds, beside=companions()))

    def spread(shares):
        return f"{median(shares):.3%} ({min(shares):.3%} to {max(shares):.3%})"

    latency = "/".join(str(median(run["latency_us"][key] for run in runs)) for key in ("p50", "p99"))
    parts = [
        f"missed {spread([run['missed_share'] for run in runs])}",
        *([f"floor {spread(floors)}"] if floors else []),
        f"latency {latency} µs",
        f"CPU {median(run['cpu_share'] for run in runs):.1%}",
        f"priority {runs[0]['granted']['priority']}",
        f"{sum(run['state'] == 'stopped' for run in runs)} stopped",
    ]
    print(f"{name}:", "; ".join(parts), flush=True)


def main(seconds="60", *cases):
    seconds = float(seconds)
    for case in cases or ("50", "4000", "unprivileged", "training", "dashboards"):
        if case == "unprivileged":
            drop = ["setpriv", "--bounding-set=-sys_nice", "--inh-caps=-sys_nice"] * (os.geteuid() == 0)
            subprocess.run(
                [*drop, "prlimit", "--rtprio=0", sys.executable, __file__, str(seconds), "1000"], check=True
            )
        elif case == "training":
            compare("1000 Hz beside training", 1000, seconds, training)
        elif case == "dashboards":
            compare("1000 Hz, no dashboard", 1000, seconds, floor=False)
            compare(
                "1000 Hz, five dashboards", 1000, seconds, companions=lambda: (Dashboards(),), floor=False
            )
        elif case == "50":  # for its CPU share, which needs no long run
            compare("50 Hz", 50, min(seconds, 10), floor=False)
        else:
            compare(f"{case} Hz", float(case), seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
