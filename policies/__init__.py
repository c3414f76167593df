"""Learned corrections: the policy file, its runtime and store, the learners, and ILC."""
