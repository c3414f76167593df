"""What Linux offers a fixed-rate loop, taken as far as this user is allowed."""

import contextlib
import ctypes
import gc
import os
import resource
from dataclasses import dataclass

SUPERVISOR_PRIORITY = 80
LOOP_PRIORITY = 70

_PR_SET_TIMERSLACK = 29
_MCL_CURRENT_FUTURE_ONFAULT = 1 | 2 | 4


@dataclass(frozen=True)
class Granted:
    core: int
    priority: int  # 0 without SCHED_FIFO
    memory_locked: bool


def become_realtime(core: int, priority: int, threads: list[int]) -> Granted:
    """Pin these threads to one core and raise them. Call it after warm-up: it also ends garbage collection."""
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_TIMERSLACK, 1, 0, 0, 0)
    granted = 0
    for thread in threads:
        os.sched_setaffinity(thread, {core})
        if priority:
            with contextlib.suppress(PermissionError):
                os.sched_setscheduler(thread, os.SCHED_FIFO, os.sched_param(priority))
                granted = priority
    # Under a finite limit, locking future pages succeeds and later allocations fail.
    unlimited = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY
    locked = bool(priority) and unlimited and libc.mlockall(_MCL_CURRENT_FUTURE_ONFAULT) == 0
    gc.freeze()
    gc.disable()
    return Granted(core, granted, locked)


def leave_realtime(pid: int = 0) -> None:
    """Before a process ends: freeing its memory at real-time priority would hold up another service's ticks."""
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid or 'self'}/task"):
            os.sched_setscheduler(int(thread), os.SCHED_OTHER, os.sched_param(0))


def tick_threads() -> list[int]:
    """This thread and ZeroMQ's I/O threads, through which every message passes."""
    threads = [os.getpid()]
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/comm") as name:
            if name.read().startswith("ZMQbg"):
                threads.append(int(thread))
    return threads


def spin_s(period_s: float) -> float:
    """How long before a deadline to stop sleeping. A core that has idled longer wakes more slowly."""
    return min(max(0.1 * period_s, 40e-6), 300e-6)


def first_deadline(now: float) -> float:
    """Clear of the whole millisecond, where the kernel's own timer delays a wake-up."""
    return (int(now * 1000) + 2.35) / 1000
