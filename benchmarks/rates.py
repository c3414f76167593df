"""Missed ticks beside the floor's: at 4 kHz, without privileges, beside training, and with five dashboards open.

python benchmarks/rates.py [SECONDS [CASE ...]]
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
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

from hil.bench.floor import measure_floor
from hil.bench.measure import at_rate, measure_service
from hil.rigs.rig import load_rig

HIL = [sys.executable, "-m", "hil"]


@contextmanager
def training():
    with tempfile.TemporaryDirectory() as folder:
        other = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
        command = [
            *other,
            *HIL,
            "train",
            "--recipe",
            "paper",
            "--plant-hours",
            "100",
            "--out",
            f"{folder}/p.onnx",
        ]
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


def compare(name, rate_hz, seconds, beside=(), floor=True):
    empty = f"floor {measure_floor(rate_hz, seconds)['missed_share']:.3%}" if floor else ""
    run = measure_service(at_rate(load_rig(), rate_hz), seconds, beside=beside)
    latency, priority = run["latency_us"], run["granted"]["priority"]
    figures = f"latency {latency['p50']}/{latency['p99']} µs, CPU {run['cpu_share']:.1%}, priority {priority}"
    print(f"{name}: missed {run['missed_share']:.3%} {empty}; {figures}; {run['state']}", flush=True)


def main(seconds="60", *cases):
    seconds = float(seconds)
    for case in cases or ("50", "4000", "unprivileged", "training", "dashboards"):
        if case == "unprivileged":
            drop = ["setpriv", "--bounding-set=-sys_nice", "--inh-caps=-sys_nice"] * (os.geteuid() == 0)
            subprocess.run(
                [*drop, "prlimit", "--rtprio=0", sys.executable, __file__, str(seconds), "1000"], check=True
            )
        elif case == "training":
            with training():
                compare("1000 Hz beside training", 1000, seconds)
        elif case == "dashboards":
            compare("1000 Hz, no dashboard", 1000, seconds, floor=False)
            compare("1000 Hz, five dashboards", 1000, seconds, (Dashboards(),), floor=False)
        else:
            compare(
                f"{case} Hz", float(case), min(seconds, 20) if case == "50" else seconds, floor=case != "50"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
