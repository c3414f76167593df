"""Real-time hardware-in-the-loop control with a bounded, learned correction."""

__version__ = "0.2.0"
