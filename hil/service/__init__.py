"""The running service: `hil run` and its three processes."""
