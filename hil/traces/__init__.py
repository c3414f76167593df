"""Reference speed traces: built-in cycles and users' files."""

from hil.traces.cycles import modal_trace
from hil.traces.loading import load_speed_trace
from hil.traces.speed_trace import SpeedTrace

__all__ = ["SpeedTrace", "load_speed_trace", "modal_trace"]
