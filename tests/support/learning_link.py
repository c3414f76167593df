"""Helpers for the link between a rig and a training node, all on loopback."""

import socket
import threading
import time
from contextlib import contextmanager

from hil.node.messages import parse_address


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return parse_address(f"127.0.0.1:{probe.getsockname()[1]}")


def wait_for(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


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
