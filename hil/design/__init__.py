"""From a run to a model (`identify`), from the model to gains (`tune`), and from both to bounds (`analyze`).

All three work through a rig's own laws and training plant, and know nothing of the simulator's truth.
"""
