"""Bringing a new bench up: its rig file, its emulator, and its first motion."""
