"""The live page, served by a process of its own so that no viewer can disturb a tick."""
