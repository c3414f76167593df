"""Run logs with known contents."""

import numpy as np
import pytest

from hil.recording.log import RunLog
from hil.recording.settings import RecordingSettings


def column(name, unit="", field=None, label=""):
    return {"name": name, "unit": unit, "field": field or name, "label": label}


HEADER = {
    "columns": [
        column("tick"),
        column("time_s", "s"),
        column("speed.left_rad_s", "rad/s", "speed", "left"),
        column("speed.right_rad_s", "rad/s", "speed", "right"),
        column("torque_nm", "N·m", "torque", "left"),
    ],
    "config": {"rate_hz": 1000},
    "policy": None,
    "version": "0",
    "target": "sim",
    "evidence": "simulated",
    "trace": "ece15",
    "seed": 0,
    "started": "2026-03-01T10:00:00+00:00",
}


def ticks(start, stop):
    tick = np.arange(start, stop, dtype=float)
    return np.column_stack([tick, tick / 1000, np.sin(tick), np.cos(tick), np.sqrt(tick)])


def write_log(folder, rows, events=(), header=HEADER, summary=None, **settings):
    log = RunLog(folder, header, RecordingSettings(**settings))
    for start in range(0, len(rows), 500):
        log.add_ticks(np.ascontiguousarray(rows[start : start + 500]).tobytes())
        log.flush()
    for event in events:
        log.add_event(event)
    log.close(summary or {"state": "disarmed"})
    return folder


def blank_run(rig, count):
    """A header as the service writes it, and `count` running ticks to fill in."""
    from hil.service.columns import columns
    from safety.core.records import tick_dtype

    records = np.zeros(count, tick_dtype(rig.shape))
    sensed = records["sensed"]
    sensed["tick"], sensed["dt"], sensed["running"] = np.arange(count), rig.period_s, 1
    sensed["time_s"] = sensed["tick"] * rig.period_s
    records["result"]["answered"] = 1
    return {**HEADER, **rig.export(), "columns": columns(rig)}, records


def rows_of(records):
    return records.view(np.float64).reshape(len(records), -1)


def run_command(monkeypatch, capsys, *arguments):
    """Exit status, standard output and standard error of a command, in this process."""
    from hil.cli.app import main

    monkeypatch.setattr("sys.argv", ["hil", *map(str, arguments)])
    with pytest.raises(SystemExit) as ended:
        main()
    return (ended.value.code or 0, *capsys.readouterr())
