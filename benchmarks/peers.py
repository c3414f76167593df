"""Latency and lateness at 1 kHz: the floor, hil and the usual way, interleaved. Medians of five rounds."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median

from hil.bench.floor import measure_floor
from hil.bench.measure import at_rate, measure_service
from hil.rigs.rig import load_rig

RATE_HZ = 1000


def peer(name, privilege):
    command = [sys.executable, Path(__file__).with_name("usual_way.py"), name, str(RATE_HZ)]
    return lambda seconds: json.loads(subprocess.check_output([*command, str(seconds), privilege]))


def main(rounds=5, seconds=3):
    rig = at_rate(load_rig(), RATE_HZ)
    cases = {"floor": lambda s: measure_floor(RATE_HZ, s), "hil": lambda s: measure_service(rig, s)}
    cases |= {
        f"{name}, {how}": peer(name, how) for name in ("limiter", "rtgym") for how in ("plain", "privileged")
    }
    runs = [{name: case(seconds) for name, case in cases.items()} for _ in range(rounds)]

    def typical(name, key, quantile=None):
        values = [run[name].get(key) for run in runs]
        return (
            median(value[quantile] if quantile else value for value in values)
            if values[0] is not None
            else None
        )

    columns = [
        (key, quantile) for key in ("latency_us", "lateness_us") for quantile in ("p50", "p99", "p999")
    ]
    print(f"{'':20}", *(f"{key[:-3]} {quantile}".rjust(13) for key, quantile in columns), "   drift")
    for name in cases:
        cells = (typical(name, *column) for column in columns)
        drift = "" if typical(name, "drift") is None else f"{typical(name, 'drift'):8.2%}"
        print(f"{name:20}", *("".rjust(13) if cell is None else f"{cell:13.1f}" for cell in cells), drift)
    for quantile in ("p50", "p99"):
        ratio = typical("hil", "latency_us", quantile) / typical(
            "limiter, privileged", "latency_us", quantile
        )
        print(f"latency {quantile}, against the usual way at equal priority: {ratio:.2f} times")
    best = min(typical(name, "lateness_us", "p99") for name in cases if "," in name)
    print(f"lateness p99, against the best peer: {typical('hil', 'lateness_us', 'p99') / best:.3f} times")
    print(
        f"hil's processes together: {typical('hil', 'cpu_share'):.1%} of a core; granted {runs[0]['hil']['granted']}"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
