"""Cascaded constrained residual soft actor-critic. `settings`, `task` and `initial` import no torch."""
