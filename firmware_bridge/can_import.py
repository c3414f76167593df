"""python-can, which cantools and canopen import too, without the cost of a log format that hil never uses."""

import sys
from importlib import import_module


def import_can() -> None:
    """Call it before importing any of the three.

    Where asammdf is installed, python-can imports it for MF4 logs, and with it pandas and sympy: nine tenths of the
    time. That would delay every start on a wire, and an emergency stop.
    """
    if "asammdf" in sys.modules:
        return
    sys.modules["asammdf"] = None  # type: ignore[assignment]
    try:
        import_module("can")
    finally:
        del sys.modules["asammdf"]
