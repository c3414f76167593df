"""Scores of controllers on the batch simulator, and their comparison with the baselines."""
