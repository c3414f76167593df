"""Wall and CPU time of every command and of the Python API, on a small and a large input, on two rigs.

Each is run once. CPU time includes every process that the command started. A * marks a time that includes
compiling: run the script again. `--scale` sets the large input, and `--only TEXT` leaves out other rows.
"""

import argparse
import os
import pty
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import hil
from firmware_bridge.registry import PROTOCOLS
from hil import api
from hil.cli.app import COMMANDS
from hil.evaluation.score import Scorer
from hil.rigs.rig import load_rig
from policies.policy import Policy

HIL = (sys.executable, "-P", "-m", "hil")
RIGS = ("dual-drive", "pick-place")
SMALL_TICKS = 3000
# Starting one command beside a service must not trip it on a busy computer.
PATIENT = {"limits.hold_s": 2, "limits.feedback_age_s": 2}
EXPORTS = ("csv", "parquet", "mf4", "mat", "mcap")


def cpu_s():
    usage = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in usage)


def kernels():
    return len(list(Path(os.environ.get("NUMBA_CACHE_DIR") or hil.__path__[0]).rglob("*.nbc")))


def run(line, passing=(0,)):
    done = subprocess.run([*HIL, *line.split()], capture_output=True, text=True)
    if done.returncode not in passing or "Traceback" in done.stderr:
        sys.exit(f"hil {line} ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


@contextmanager
def serving(line, **how):
    """A command that runs until it is ended."""
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, **how}
    with subprocess.Popen([*HIL, *line.split()], text=True, **how) as process:
        try:
            yield process
        finally:
            process.terminate()


def first_line(line):
    with serving(line) as process:
        assert process.stdout.readline(), line


def jog_and_quit(options):
    keyboard, terminal = pty.openpty()
    with serving(f"jog {options}", stdin=terminal, stderr=subprocess.PIPE) as process:
        assert any("q ends" in said for said in process.stderr)
        os.write(keyboard, b"q")
        assert process.wait() == 0
    os.close(keyboard)
    os.close(terminal)


class Table:
    def __init__(self, only):
        self._only, self._cells = only, defaultdict(dict)
        self.column = ""

    def wants(self, name):
        return not self._only or any(text in name for text in self._only)

    def time(self, name, act, needed=False):
        """A step that later ones need is taken even if its row is left out."""
        if not self.wants(name):
            return act() if needed else None
        compiled, began, used = kernels(), time.perf_counter(), cpu_s()
        result = act()
        cell = f"{time.perf_counter() - began:.2f} / {cpu_s() - used:.2f}" + "*" * (kernels() > compiled)
        self._cells[name][self.column] = cell
        print(f"{self.column}: {name}: {cell}", file=sys.stderr)
        return result

    def command(self, name, options="", passing=(0,), needed=False):
        """The row's name is the command line up to any comma."""
        line = f"{name.partition(',')[0]} {options}"
        return self.time(f"hil {name}", partial(run, line, passing), needed)

    def show(self, title):
        """Prints the rows so far, starts anew, and returns their names."""
        cells, self._cells = self._cells, defaultdict(dict)
        columns = list(dict.fromkeys(column for row in cells.values() for column in row))
        rows = [[name, *(row.get(column, "") for column in columns)] for name, row in cells.items()]
        for name, *rest in [[title, *columns], *rows] if rows else []:
            print(f"{name:38}" + "".join(f"{cell:>20}" for cell in rest))
        print(flush=True)
        return list(cells)


@contextmanager
def scratch():
    """A home and a folder of wires of its own, so that `hil estop` reaches no other service."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ.update(HIL_HOME=f"{folder}/home", HIL_WIRES=f"{folder}/wires")
        yield


def write_trace(rig, ticks):
    """Random moves, with a row for each tick."""
    moves = rig.training_reference(7, ticks * rig.period_s)
    time_s = np.arange(ticks + 1) * rig.period_s
    row = np.searchsorted(moves.time_s, time_s, "right") - 1
    value, rate, acceleration = np.hsplit(moves.table[row, 1:], 3)
    since = (time_s - moves.time_s[row])[:, None]
    table = np.column_stack([time_s, value + rate * since + 0.5 * acceleration * since**2])
    header = ",".join(["time_s", *(output.key for output in rig.kind.outputs)])
    np.savetxt("trace.csv", table, "%.9f", ",", header=header, comments="")


def with_an_input(table, name, ticks):
    rig, on_trace = load_rig(name), f"--rig {name} --cycle trace.csv"
    write_trace(rig, ticks)
    table.command("cycle", f"trace.csv --rig {name}")
    table.command("run --fast", on_trace, needed=True)
    table.command("report")
    for kind in EXPORTS:
        table.command(f"export --format {kind}")
    table.command("replay")
    table.command("identify last")
    table.command("analyze", on_trace)
    table.command("evaluate", on_trace)
    table.command("ilc --trials 3", on_trace, passing=(0, 1))  # it may halt
    table.command("policy promote", f"{on_trace} --target sim")
    table.command(
        "train, twin, 500 times the ticks", f"--rig {name} --set recipe.ticks={500 * ticks} --out twin.onnx"
    )
    hours = ticks / 20 * rig.config.residual.hold_s / 3600
    table.command(
        "train, online, a hold to 20 ticks",
        f"--recipe online {on_trace} --plant-hours {hours} --out online.onnx",
    )
    table.command("trainer --from last", f"--rig {name}", passing=(0, 1))  # it may be too short for a policy

    log = table.time("open_run", partial(api.open_run, "last"), needed=True)
    table.time("Run.field", partial(log.field, "current"))
    table.time("Run.blocks", lambda: sum(map(len, log.blocks())))
    table.time("check", partial(api.check, log, api.Criteria(mae_max=1)))
    trace = table.time("Rig.reference", partial(rig.reference, "trace.csv"), needed=True)
    table.time("Scorer", lambda: Scorer(rig, trace)(Policy.load(rig.bundled_policy)))


def with_a_service(table, name):
    start = partial(api.start, rig=name, settings=PATIENT, duration_s=600)
    with table.time("start", start, needed=True) as session:
        change = f"beta.{load_rig(name).kind.levels[0].name}"
        table.command("status")
        table.time("Session.status", session.status)
        table.command("set", f"{change}=0.1")
        table.time("Session.set", partial(session.set, {change: 0.15}))
        table.command("rollback")
        table.command("stop, with its ramp", needed=True)
        table.command("arm", "--flying")
        table.command("estop")
        table.command("reset")
        table.time("hil dashboard, to its address", partial(first_line, "dashboard"))
        table.time("Session.close, with the run's CPU", session.close)


def with_a_rig(table, name):
    rig = f"--rig {name}"
    table.time("load_rig", partial(load_rig, name))
    table.command("policy list", rig)
    table.command("policy show", rig)
    table.command("policy import", f"{load_rig(name).bundled_policy} {rig}")
    table.command("ilc list", rig)
    table.command("tune", rig)
    table.time("hil emulate, to its path", partial(first_line, f"emulate {rig}"))
    with_a_service(table, name)


def with_each_driver(table):
    for protocol in PROTOCOLS:
        rig = f"--rig {protocol}.toml"
        if table.wants(f"hil check, {protocol}") or (protocol == "hil" and table.wants("hil jog")):
            run(f"init {protocol}.toml --protocol {protocol}")
            with serving(f"emulate {rig}") as emulator:
                options = f"{rig} --target {emulator.stdout.readline().strip()}"
                table.command(f"check, {protocol}", options)
                if protocol == "hil":
                    table.time("hil jog, to its prompt and out", partial(jog_and_quit, options))


def the_others(table):
    Path("study.toml").write_text(
        'format = 1\nrig = "dual-drive"\nrecipe = "online"\nseeds = 2\ntrain_cycle = "ece15"\n'
        'test_cycle = "eudc"\n[variants.short]\nset.recipe.plant_hours = 0.05\n'
    )
    for name in ("--help", "run --help", "init", "init --python", "codegen", "keys invite rig", "keys list"):
        table.command(name)
    table.command("study, two seeds of 3 min", "study.toml")
    table.command("faults, one of each part", "--only NaN --injections 1 --hostile 1 --healthy-hours 0.01")
    table.command("bench, 1 s at 250 Hz", "--rate 250 --duration 1")
    with_each_driver(table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=5)
    parser.add_argument("--only", action="append", metavar="TEXT")
    given = parser.parse_args()
    table = Table(given.only)
    for name in RIGS:
        for ticks in (SMALL_TICKS, given.scale * SMALL_TICKS):
            table.column = f"{name} {ticks}"
            with scratch():
                with_an_input(table, name, ticks)
    timed = table.show("Wall / CPU in s, by rig and ticks")
    for table.column in RIGS:
        with scratch():
            with_a_rig(table, table.column)
    timed += table.show("By rig")
    table.column = "once"
    with scratch():
        the_others(table)
    timed += table.show("The others")
    untimed = set(COMMANDS) - {name.split()[1].rstrip(",") for name in timed if name.startswith("hil ")}
    if untimed and not given.only:
        sys.exit(f"Not timed: {', '.join(sorted(untimed))}")


if __name__ == "__main__":
    main()
