"""Learned corrections: the policy file, its runtime and store, the learners, and ILC."""

import os

# Or onnxruntime starts a thread that reports to its maker, in the control loop's process too.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
