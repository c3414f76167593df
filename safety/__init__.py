"""The supervisor: limits, checks, the state machine, and the process that holds the wire."""
