"""Real-time hardware-in-the-loop control with a bounded, learned correction."""

__version__ = "0.1.0"
