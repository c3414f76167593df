"""Long runs of `hil run --learn` beside `hil trainer`: no false stop, flat memory and descriptors, a whole log.

    python benchmarks/endurance.py real-time|lock-step [HOURS]

`real-time` is an hour at 1 kHz, and `lock-step` 24 simulated hours at 50 Hz. It exits 1 if a check fails.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from hil.recording import open_run

HIL = [sys.executable, "-m", "hil"]
CASES = {"real-time": (1.0, ["--rate", "1000"]), "lock-step": (24.0, ["--fast"])}
# Between the second quarter of the run and the last. The trainer's replay buffer fills, so it is only shown.
GROWTH_MAX_MB = 2.0


def usage(pid):
    """Private resident megabytes, and open descriptors."""
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) / 1000, len(os.listdir(f"/proc/{pid}/fd"))


def running_pids(run):
    while run.poll() is None:
        answer = subprocess.run([*HIL, "status", "--json"], capture_output=True)
        if answer.returncode == 0 and (status := json.loads(answer.stdout)).get("state") == "running":
            return status["pids"]
        time.sleep(1)
    sys.exit("the run did not start")


def watch(run, pids):
    samples = []
    while run.poll() is None:
        with suppress(OSError, KeyError):  # the run is ending
            samples.append([usage(pid) for pid in pids.values()])
        time.sleep(2)
    return np.array(samples)


def check_usage(names, samples):
    _, early, _, late = (np.median(quarter, axis=0) for quarter in np.array_split(samples, 4))
    for name, (was_mb, was_open), (mb, now_open) in zip(names, early, late, strict=True):
        flat = now_open <= was_open and (name == "trainer" or mb - was_mb <= GROWTH_MAX_MB)
        yield flat, f"{name}: {was_mb:.1f} to {mb:.1f} MB, {was_open:.0f} to {now_open:.0f} descriptors"


def check_log(summary):
    log, logged, in_order, running = open_run(summary["log"]), 0, True, 0
    for block in log.blocks(["tick", "running"]):
        in_order &= np.array_equal(block[:, 0], np.arange(logged, logged + len(block)))
        logged, running = logged + len(block), running + int(block[:, 1].sum())
    ticks, swaps = summary["ticks"], sum(1 for _ in log.iter_events("policy"))
    yield in_order and logged == ticks and not log.damage, f"{logged:,} of {ticks:,} ticks are in the log"
    # The first tick arms.
    yield running >= ticks - 2, f"{running:,} ticks running, with {summary['interventions']} interventions"
    yield swaps > 1, f"{swaps} swaps"


def main(case, hours=None):
    default_hours, options = CASES[case]
    with tempfile.TemporaryDirectory(prefix="hil-endurance-") as home:
        os.environ |= {"HIL_HOME": home, "HIL_WIRES": f"{home}/wires"}
        address, duration_s = f"ipc://{home}/node", 3600 * float(hours or default_hours)
        with subprocess.Popen([*HIL, "trainer", "--listen", address], stderr=subprocess.DEVNULL) as trainer:
            try:
                while not os.path.exists(f"{home}/node") and trainer.poll() is None:
                    time.sleep(0.2)
                command = [
                    "run",
                    "--target",
                    "sim",
                    "--duration",
                    str(duration_s),
                    "--learn",
                    address,
                    "--json",
                ]
                run = subprocess.Popen([*HIL, *command, *options], stdout=subprocess.PIPE)
                pids = {"hil run": run.pid, **running_pids(run), "trainer": trainer.pid}
                samples = watch(run, pids)
            finally:
                trainer.terminate()
        summary = json.loads(run.communicate()[0])
        checks = [(run.returncode == 0, f"ended {summary['state']}"), *check_log(summary)]
    checks += check_usage(pids, samples)
    print({key: summary[key] for key in ("missed", "latency_us", "lateness_us", "granted", "learning")})
    for passed, text in checks:
        print("ok    " if passed else "FAILED", text)
    return not all(passed for passed, _ in checks)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
