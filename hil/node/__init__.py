"""The training node, and the link between it and the rigs."""
