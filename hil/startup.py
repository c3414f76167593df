"""What each of hil's processes sets before its heavy imports. `hil estop` imports this, so it stays light."""

import atexit
import gc

# Idle numerical thread pools spin, and would take time from the loop.
SINGLE_THREADED = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def collect_less() -> None:
    """Searching numba's and torch's objects for garbage, on import and on exit, takes a third of a short command."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
