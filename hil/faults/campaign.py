"""Injects faults at random moments, on several benches at once, and judges each reaction."""

import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from select import select

from hil.errors import Refused
from hil.faults.bench import Bench
from hil.faults.catalogue import Fault, Outcome, allowed_s, catalogue
from hil.rigs.rig import Rig

MOMENT_S = (1.0, 2.5)  # after arming
QUIET_S = 0.6  # how long a rig must run on, or stay off
OVERTIME_S = 5.0  # a late reaction is still measured


@dataclass(frozen=True)
class Injection:
    fault: str
    expected: str
    observed: str
    cause: str
    reaction_s: float | None
    allowed_s: float | None
    as_expected: bool
    in_time: bool


def _await_reaction(
    bench: Bench, fault: Fault, began: float, interventions: int
) -> tuple[Outcome, float | None]:
    """Torque off is seen at the drives; a ramp or a fallback in the supervisor's status."""
    expects_nothing = fault.outcome is Outcome.UNTOUCHED
    deadline = began + (QUIET_S if expects_nothing else allowed_s(bench.rig, fault) + OVERTIME_S)
    asks = fault.outcome in (Outcome.UNTOUCHED, Outcome.BASE_ONLY, Outcome.RAMP)
    while time.monotonic() < deadline:
        if (off_since := bench.off_since) is not None:
            return Outcome.LATCHED, off_since - began
        if asks and (status := bench.status()):
            if status["state"] == "stopping":
                return Outcome.RAMP, time.monotonic() - began
            if (
                status["state"] == "running"
                and not status["authority"]
                and status["interventions"] > interventions
            ):
                return Outcome.BASE_ONLY, time.monotonic() - began
        time.sleep(0.005)
    return Outcome.UNTOUCHED, None


def _remove_faults(bench: Bench, fault: Fault) -> None:
    emulator = bench.emulator
    emulator.sensors.faults.clear()
    emulator.wire.feedback.fault = emulator.wire.commands.fault = None
    for role in bench.pids:
        bench.signal(role, signal.SIGCONT)
    if not fault.restarts:
        bench.sabotage("none", "console", "supervisor", "loop")


def inject(bench: Bench, fault: Fault, generator: random.Random) -> Injection:
    if not bench.alive:
        bench.end_service()
        bench.start()
    bench.arm_from_rest()
    time.sleep(generator.uniform(*MOMENT_S))
    before, enablings, rig = bench.operator.status(), bench.enablings, bench.rig
    bench.pids |= before["pids"]
    if fault.prepare:
        fault.prepare(bench)
    began = time.monotonic()
    fault.inject(bench, generator.randrange(len(rig.kind.drives)))
    outcome, reaction_s = _await_reaction(bench, fault, began, before["interventions"])
    remarks = (
        [] if before["state"] == "running" else [f"{before['state']} before the fault: {before['reason']}"]
    )

    if outcome is Outcome.RAMP:
        deadline = began + rig.limits.stop.deadline_s + OVERTIME_S
        while bench.off_since is None and time.monotonic() < deadline:
            time.sleep(0.01)
        remarks += ["the torque stayed on"] * (bench.off_since is None)
    bench.wait_for_commands()
    _remove_faults(bench, fault)
    if outcome in (Outcome.LATCHED, Outcome.RAMP):
        time.sleep(QUIET_S)
        remarks += ["the torque came back"] * (bench.enablings != enablings)

    # A service that is ending may answer for a little longer.
    deadline = time.monotonic() + OVERTIME_S * (fault.outcome is Outcome.ENDED)
    while (
        after := bench.status(0.2 if fault.outcome is Outcome.ENDED else OVERTIME_S)
    ) and time.monotonic() < deadline:
        time.sleep(0.02)
    cause = ""
    if after is None:
        outcome = Outcome.ENDED
    elif outcome is Outcome.BASE_ONLY:
        cause = after["last_intervention"]["cause"]
    else:
        cause = after["cause"] or ""
        remarks += ["not latched"] * (outcome is Outcome.LATCHED and not cause)
    if (fault.restarts or after is None) and (left := bench.end_service()):
        remarks.append(f"left behind: {', '.join(left)}")

    allowed = None if fault.outcome is Outcome.UNTOUCHED else allowed_s(rig, fault)
    as_expected = outcome is fault.outcome and cause in (fault.causes.split() or [""]) and not remarks
    in_time = allowed is None or (reaction_s is not None and reaction_s <= allowed)
    observed = "; ".join([outcome, *remarks])
    return Injection(fault.name, fault.outcome, observed, cause, reaction_s, allowed, as_expected, in_time)


def schedule(names: Sequence[str], count: int, seed: int) -> list[str]:
    """Every kind equally often, in random order."""
    generator = random.Random(seed)
    order: list[str] = []
    while len(order) < count:
        order += generator.sample(names, len(names))
    return order[:count]


def run_campaign(rig: Rig, names: Sequence[str], seed: int, jobs: int) -> Iterator[Injection]:
    """Each bench has a process to itself, so that no emulator waits for another."""
    with ExitStack() as stack:
        workers = {}
        for job in range(min(jobs, len(names))):
            command = [sys.executable, "-P", "-m", "hil.faults.campaign"]
            worker = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            )
            stack.callback(worker.terminate)
            assert worker.stdin and worker.stdout
            with worker.stdin as order:
                order.write(json.dumps([rig.export(), names[job::jobs], f"{seed}:{job}"]).encode())
            workers[worker.stdout] = worker
        while workers:
            for pipe in select(list(workers), [], [])[0]:
                if line := pipe.readline():
                    yield Injection(**json.loads(line))
                elif workers.pop(pipe).wait():
                    raise Refused("A bench failed; its message is above.")


def _work(report: Callable[[Injection], None]) -> None:
    exported, names, seed = json.load(sys.stdin)
    rig, generator = Rig.restore(exported), random.Random(seed)
    faults = catalogue(rig)
    with (
        tempfile.TemporaryDirectory(prefix="hil-faults-") as folder,
        closing(Bench(rig, Path(folder))) as bench,
    ):
        for name in names:
            report(inject(bench, faults[name], generator))


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: sys.exit(1))
    try:
        _work(lambda injection: print(json.dumps(asdict(injection)), flush=True))
    except Refused as refusal:
        sys.exit(f"hil: {refusal}")
