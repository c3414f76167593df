"""Rigs: the one extension point. `kind.py` says what a rig consists of."""
