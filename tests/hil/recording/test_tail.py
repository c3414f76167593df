import tracemalloc

import numpy as np

from hil.recording.log import RunLog
from hil.recording.settings import RecordingSettings
from hil.recording.tail import Tail
from tests.support.logs import HEADER, ticks, write_log

WIDTH = len(HEADER["columns"])


def test_each_tick_and_event_comes_once_across_rotation_and_a_killed_recorder(tmp_path):
    folder, seen = tmp_path / "run", []
    tail = Tail(folder, WIDTH, lambda event: seen.append(event["kind"]))
    assert not list(tail.blocks())
    for first in (0, 500):
        log = RunLog(folder, HEADER, RecordingSettings(segment_s=0.25))
        for start in range(first, first + 500, 100):
            log.add_event({"kind": f"before {start}"})
            log.add_ticks(ticks(start, start + 100).tobytes())
            log.flush()
            for block in tail.blocks():
                seen += block[:, 0].tolist()
    expected = [
        item for start in range(0, 1000, 100) for item in (f"before {start}", *range(start, start + 100))
    ]
    assert [item for item in seen if item != "recording"] == expected
    assert len(list(folder.iterdir())) == 4


def test_a_damaged_chunk_is_left_out(tmp_path):
    file = write_log(tmp_path / "run", ticks(0, 1500)) / "0001.mcap"
    data = file.read_bytes()
    file.write_bytes(data[:3000] + bytes(8) + data[3008:])
    np.testing.assert_array_equal(np.concatenate(list(Tail(file, WIDTH).blocks())), ticks(500, 1500))


def test_memory_does_not_grow_with_the_log(tmp_path):
    log, tail = RunLog(tmp_path, HEADER, RecordingSettings()), Tail(tmp_path, WIDTH, lambda event: None)
    held = []
    tracemalloc.start()
    try:
        for tick in range(301):
            log.add_event({"kind": "policy"})
            log.add_ticks(ticks(tick, tick + 1).tobytes())
            log.flush()
            assert [block[:, 0].tolist() for block in tail.blocks()] == [[tick]]
            if tick in (100, 300):
                readers = [tracemalloc.Filter(True, f"*/recording/{name}.py") for name in ("tail", "segment")]
                held.append(
                    sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(readers).traces)
                )
    finally:
        tracemalloc.stop()
        log.close({})
    assert held[1] - held[0] < 5000  # an entry for each chunk would take ten times that
