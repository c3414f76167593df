"""A policy's way to authority on a rig, and back."""
