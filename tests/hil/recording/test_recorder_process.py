import json
import socket
import subprocess
import sys
import tempfile
import time

import msgpack
import numpy as np
import pytest
import zmq

from hil.errors import BadInput
from hil.recording import open_run
from tests.support.logs import HEADER, ticks

PROGRAM = """
import json, pathlib, sys
from hil.recording.recorder import record
from hil.recording.settings import RecordingSettings
address, live, folder, header, settings = json.loads(sys.argv[1])
record(address, live, pathlib.Path(folder), header, RecordingSettings(**settings))
"""


class Bench:
    def __init__(self, folder, sockets):
        self.folder, self.address, self.live = folder, f"ipc://{sockets}/in", f"ipc://{sockets}/live"
        self.context = zmq.Context()
        self.push = self.context.socket(zmq.PUSH)
        self.push.sndtimeo = 60_000
        self.push.bind(self.address)
        self.processes = []

    def start(self, **settings):
        arguments = json.dumps([self.address, self.live, str(self.folder), HEADER, settings])
        self.processes.append(
            subprocess.Popen([sys.executable, "-c", PROGRAM, arguments], stdin=subprocess.PIPE)
        )
        return self.processes[-1]

    def send(self, kind, body):
        self.push.send(msgpack.packb([kind, body.tobytes() if kind == "ticks" else body]))

    def listen(self, address):
        listener = self.context.socket(zmq.SUB)
        listener.rcvtimeo = 60_000
        listener.subscribe(b"")
        listener.connect(address)
        return listener

    def wait_for(self, condition):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            try:
                if condition(open_run(self.folder)):
                    return
            except BadInput:
                pass
            time.sleep(0.05)
        pytest.fail("the recorder did not write")


@pytest.fixture
def bench(tmp_path):
    with tempfile.TemporaryDirectory() as sockets:
        bench = Bench(tmp_path / "run", sockets)
        yield bench
        for process in bench.processes:
            process.kill()
            process.wait()
            process.stdin.close()
        bench.context.destroy(linger=0)


def test_a_killed_recorder_leaves_its_ticks_and_its_successor_counts_the_gap(bench):
    first = bench.start()
    bench.send("ticks", ticks(0, 300))
    bench.wait_for(lambda run: len(run) == 300)
    first.kill()
    first.wait()
    np.testing.assert_array_equal(open_run(bench.folder).read(), ticks(0, 300))
    second = bench.start()
    bench.wait_for(lambda run: run.events)
    bench.send("ticks", ticks(420, 500))
    bench.send("end", {"state": "disarmed"})
    assert second.wait(60) == 0
    run = open_run(bench.folder)
    assert run["tick"].tolist() == [*range(300), *range(420, 500)]
    assert list(run.iter_events("gap")) == [{"kind": "gap", "tick": 420, "time_s": 0.42, "ticks": 120}]
    assert run.summary["recording"]["unrecorded_ticks"] == 120
    assert run.summary["recording"]["recorded_ticks"] == 380


def test_an_orphaned_recorder_finishes_its_file(bench):
    recorder = bench.start()
    bench.send("ticks", ticks(0, 50))
    bench.wait_for(len)
    recorder.stdin.close()
    assert recorder.wait(60) == 0
    assert (bench.folder / "0001.mcap").read_bytes().endswith(b"MCAP0\r\n")
    assert open_run(bench.folder).summary is None


def test_z2_live_streams_flow_past_a_stalled_listener(bench):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    recorder = bench.start(plotjuggler=True, plotjuggler_port=port)
    live, stalled, scope = (bench.listen(a) for a in (bench.live, bench.live, f"tcp://127.0.0.1:{port}"))
    assert msgpack.unpackb(live.recv())[1]["columns"] == HEADER["columns"]
    stalled.recv()
    sent = 0
    while not scope.poll(20):
        bench.send("ticks", ticks(sent, sent := sent + 10))
    topic, payload, stamp = scope.recv_multipart()
    sample = msgpack.unpackb(payload)
    assert (topic, float(stamp)) == (b"hil", sample["timestamp"])
    assert sample["torque_nm"] == np.sqrt(sample["tick"])
    while (message := msgpack.unpackb(live.recv()))[0] != "ticks":
        pass
    assert message[1] == ticks(0, 10).tobytes()
    for _ in range(3000):
        bench.send("ticks", ticks(sent, sent := sent + 5))
    bench.send("end", {})
    assert recorder.wait(60) == 0
    assert len(open_run(bench.folder)) == sent
