"""Induction machines geared to one load: the plant of the dual and the single drive."""
