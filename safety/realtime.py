"""What Linux offers a fixed-rate loop, taken as far as this user is allowed."""

import contextlib
import ctypes
import gc
import os
import resource
import time
from dataclasses import dataclass

SUPERVISOR_PRIORITY = 80
LOOP_PRIORITY = 70

_PR_SET_TIMERSLACK = 29
_MCL_CURRENT_FUTURE_ONFAULT = 1 | 2 | 4
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Granted:
    core: int
    priority: int  # 0 without SCHED_FIFO
    memory_locked: bool


def become_realtime(core: int, priority: int) -> Granted:
    """Pin this thread to a core and raise it. Call it after warm-up: it also ends garbage collection.

    ZeroMQ's threads carry the stops, so they are raised too, but kept off that core if there is another.
    """
    _libc.prctl(_PR_SET_TIMERSLACK, 1, 0, 0, 0)
    granted, others = 0, os.sched_getaffinity(0) - {core} or {core}
    for thread, cores in [(0, {core}), *((thread, others) for thread in zeromq_threads())]:
        os.sched_setaffinity(thread, cores)
        if priority:
            with contextlib.suppress(PermissionError):
                os.sched_setscheduler(thread, os.SCHED_FIFO, os.sched_param(priority))
                granted = priority
    # Under a finite limit, locking future pages succeeds and later allocations fail.
    unlimited = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY
    locked = bool(priority) and unlimited and _libc.mlockall(_MCL_CURRENT_FUTURE_ONFAULT) == 0
    gc.freeze()
    gc.disable()
    return Granted(core, granted, locked)


def leave_realtime(pid: int = 0) -> None:
    """Before a process ends: freeing its memory at real-time priority would hold up another service's ticks."""
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid or 'self'}/task"):
            os.sched_setscheduler(int(thread), os.SCHED_OTHER, os.sched_param(0))


def zeromq_threads() -> list[int]:
    threads = []
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/comm") as name:
            if name.read().startswith("ZMQbg"):
                threads.append(int(thread))
    return threads


class Alarm:
    """A descriptor that becomes readable after a time, and stays so until it is set again.

    Setting the computer's earliest timer takes microseconds, many in a virtual machine. This one is set before a
    tick for the next, so it is the earliest, and no time-out within the tick has that cost.
    """

    def __init__(self) -> None:
        self.descriptor: int = _libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC)
        if self.descriptor < 0:
            raise OSError(ctypes.get_errno(), "cannot create a timer")
        self._itimerspec = (ctypes.c_long * 4)()
        self.set(0.0)

    def set(self, after_s: float) -> None:
        self._itimerspec[2:] = list(divmod(max(1, int(1e9 * after_s)), 10**9))  # zero would switch it off
        _libc.timerfd_settime(self.descriptor, 0, self._itimerspec, None)


def spin_s(period_s: float) -> float:
    """How long before a deadline to stop sleeping. A core that has idled longer wakes more slowly."""
    return min(max(0.1 * period_s, 40e-6), 300e-6)


def first_deadline(now: float) -> float:
    """Clear of the whole millisecond, where the kernel's own timer delays a wake-up."""
    return (int(now * 1000) + 2.35) / 1000
