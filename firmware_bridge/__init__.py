"""Drives: the host side of each inverter protocol, and its emulated device side."""
