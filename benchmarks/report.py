"""`hil report` on six minutes and on an hour at 1 kHz: time, memory, and whether a one-tick peak shows.

The logs repeat half a minute of a simulated run with sensor noise, and are deleted afterwards.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from hil.recording.log import RunLog
from hil.recording.settings import RecordingSettings
from hil.rigs.rig import load_rig
from hil.service.columns import columns
from hil.simulator import Simulation

PEAK_A = 77.77


def sample_run() -> tuple[dict[str, object], np.ndarray]:
    rig = load_rig(
        "dual-drive", ["rate_hz=1000", "plant.noise_share=0.002", "plant.model.speed_noise_m_s=0.005"]
    )
    simulation = Simulation(rig, rig.reference("eudc"), fidelity="detailed", duration_s=60, record=True)
    ticks = simulation.run_constant(np.full(rig.shape.level_outputs, 0.5)).ticks[30_000:60_000].copy()
    ticks["result"]["latency_us"], ticks["result"]["lateness_us"] = np.random.default_rng(0).lognormal(
        [[4], [1]], 0.3, (2, len(ticks))
    )
    header = {"columns": columns(rig), **rig.export(), "evidence": "simulated", "started": time.time()}
    return header, ticks.view(np.float64).reshape(len(ticks), -1)


def write_log(folder: Path, header: dict, sample: np.ndarray, seconds: int) -> None:
    log = RunLog(folder, header, RecordingSettings())
    current = [column["field"] for column in header["columns"]].index("current")
    for start in range(0, 1000 * seconds, 500):
        rows = sample[start % len(sample) :][:500].copy()
        rows[:, 0] = np.arange(start, start + 500)
        rows[:, 1] = rows[:, 0] / 1000
        if start == 123_500:
            rows[77, current] = PEAK_A
        log.add_ticks(rows.tobytes())
        log.flush()
    log.close({})


def measure(folder: Path) -> str:
    # A child's peak memory starts at its parent's, so a small process of its own launches the report.
    launcher = (
        "import resource, subprocess, sys, time; began = time.monotonic(); subprocess.run(sys.argv[1:], check=True);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(time.monotonic() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1000)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, "-m", "hil", "report", str(folder), "--json"]
    result, figures = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    wall_s, cpu_s, memory_mb = map(float, figures.split())
    page = (folder / "report.html").read_text()
    return (
        f"{json.loads(result)['runs'][0]['ticks']:,} ticks, "
        f"{sum(map(os.path.getsize, folder.glob('*.mcap'))) / 1e6:.0f} MB: {wall_s:.2f} s ({cpu_s:.2f} s of CPU), "
        f"{memory_mb:.0f} MB of memory, page {len(page) / 1e3:.0f} kB, peak shown: {f'>{PEAK_A}<' in page}"
    )


def main() -> None:
    header, sample = sample_run()
    print(f"{sample.shape[1]} columns")
    for seconds in (360, 3600):
        with tempfile.TemporaryDirectory() as scratch:
            write_log(Path(scratch, "run"), header, sample, seconds)
            print(measure(Path(scratch, "run")))


if __name__ == "__main__":
    main()
