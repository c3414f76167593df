"""Evidence that the supervisor keeps its promise on a given rig: `hil faults`."""
