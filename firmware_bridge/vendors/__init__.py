"""Drivers and emulated devices for inverters that are sold with their own protocol."""
