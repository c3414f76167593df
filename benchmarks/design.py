"""CPU time of tuning, analysis and identification on each bundled rig, with compiled kernels at hand."""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from hil.design.analysis import Analysis
from hil.design.excitation import excite
from hil.design.findings import findings
from hil.design.identify import identify
from hil.design.tune import tuned_gains
from hil.recording import open_run
from hil.rigs.rig import Rig, load_rig
from hil.service.plan import RunOptions


def cpu_s(work: Callable[[], object]) -> float:
    work()
    start = time.process_time()
    work()
    return time.process_time() - start


def analyse(rig: Rig) -> None:
    bands = np.array([limits.tracking_band for limits in rig.limits.outputs.values()])
    findings(Analysis(rig, rig.reference(), bands))


def main() -> None:
    print("| Rig | tune, s | analyze, s | identify, s | ticks in its log |\n|---|---|---|---|---|")
    for name in ("dual-drive-loaded", "single-drive", "pick-place"):
        rig = load_rig(name)
        run = open_run(excite(rig, RunOptions(fast=True), 0.5, None))
        jobs = partial(tuned_gains, rig), partial(analyse, rig), partial(identify, rig, run)
        print(f"| {name} | {' | '.join(f'{cpu_s(job):.2f}' for job in jobs)} | {len(run)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HIL_HOME"] = os.environ["HIL_WIRES"] = folder
        main()
