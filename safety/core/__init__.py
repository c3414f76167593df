"""The supervisor's decisions, with no I/O and no clock of their own.

These are plain functions over numpy records. They run as they are in tests, and compiled in the
service and the batch simulator, so all three decide alike. `g` is the guard (limits and state), `x`
what was sensed, `answer` what the loop replied and `result` what the tick did.
"""
