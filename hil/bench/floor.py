"""The machine's floor: an empty loop with the supervisor's timer, core and priority."""

import json
import os
import subprocess
import sys
from select import select
from time import monotonic

import numpy as np

from hil.service.timing import QUANTILES
from safety.messages import Message
from safety.realtime import SUPERVISOR_PRIORITY, Alarm, become_realtime, first_deadline, spin_s


def distribution(seconds: object) -> dict[str, float]:
    values = np.quantile(np.asarray(seconds), list(QUANTILES.values())) * 1e6
    return dict(zip(QUANTILES, values.round(1).tolist(), strict=True))


def _empty_loop(rate_hz: float, duration_s: float) -> Message:
    period, slots = 1 / rate_hz, round(rate_hz * duration_s)
    lateness, spin = np.zeros(slots), spin_s(period)
    become_realtime(max(os.sched_getaffinity(0)), SUPERVISOR_PRIORITY)
    alarm, origin, slot, ticks = Alarm(), first_deadline(monotonic()), 0, 0
    while slot < slots:
        deadline = origin + slot * period
        alarm.set(deadline - spin - monotonic())
        select((alarm.descriptor,), (), ())
        while (began := monotonic()) < deadline:
            pass
        lateness[ticks] = began - deadline
        slot, ticks = slot + 1 + int((began - deadline) / period), ticks + 1
    return {"missed_share": 1 - ticks / slot, "lateness_us": distribution(lateness[:ticks])}


def measure_floor(rate_hz: float, duration_s: float) -> Message:
    command = [sys.executable, "-P", "-m", "hil.bench.floor", str(rate_hz), str(duration_s)]
    return dict(json.loads(subprocess.check_output(command)))


if __name__ == "__main__":
    print(json.dumps(_empty_loop(*map(float, sys.argv[1:]))))
