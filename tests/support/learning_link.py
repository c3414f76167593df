"""Helpers for the link between a rig and a training node, all on loopback."""

import json
import socket
import threading
import time
from contextlib import contextmanager

import pytest

from hil.node.messages import parse_address
from hil.service.operator import Operator
from hil.simulator import Simulation
from tests.support.logs import blank_run, rows_of, run_command, write_log


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return parse_address(f"127.0.0.1:{probe.getsockname()[1]}")


@contextmanager
def serving(end, answer):
    done = threading.Event()

    def serve():
        while not done.is_set():
            end.serve(answer, 0.02)

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        end.close()


def simulated_log(folder, rig, residual=None):
    """The log that the service would write of `ece15`, made by the batch simulator."""
    ticks = Simulation(rig, rig.reference("ece15"), record=True).run_constant(residual).ticks
    return write_log(folder, rows_of(ticks), header=blank_run(rig, 0)[0] | {"name": folder.name})


def invoke(capsys, *words):
    """A `hil` command in this process: its exit status, its output (parsed, with --json) and its errors."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        status, out, err = run_command(monkeypatch, capsys, *words)
    return status, json.loads(out) if "--json" in words and out else out, err


class Script:
    """A companion of `Service` that runs a generator, which yields each condition on the status to wait for.

    When the generator ends, a paced run goes on freely.
    """

    def __init__(self, steps):
        self._steps, self._condition, self.finished = steps, lambda status: True, False
        self._deadline = time.monotonic() + 240

    def poll(self, service, status):
        assert time.monotonic() < self._deadline, f"stuck at {status}"
        if not self.finished and self._condition(status):
            self._condition = next(self._steps, None)
            if self._condition is None:
                self.finished = True
                if not service.interrupted:
                    with Operator(service.home) as operator:
                        operator.order("pace", tick=2**53)

    def close(self, service, summary):
        pass
