"""Idle numerical thread pools spin, and would take time from the loop. `hil estop` imports this."""

SINGLE_THREADED = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
