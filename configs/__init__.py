"""Bundled rigs, drive profiles, recipes and policies."""
