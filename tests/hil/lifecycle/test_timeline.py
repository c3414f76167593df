import pytest

from hil.lifecycle.timeline import Timeline
from hil.recording.log import RunLog
from hil.recording.settings import RecordingSettings
from hil.rigs.rig import load_rig
from tests.support.logs import blank_run, rows_of


def swap(tick, policy, exploring=False):
    return {"kind": "policy", "tick": tick, "policy": policy, "share": 1.0, "exploring": exploring}


@pytest.mark.parametrize(
    "adjustment",
    [
        {"kind": "change"},
        {"kind": "operator", "action": "arm", "flying": True},
        {"kind": "operator", "action": "withdraw_feedforward"},
    ],
)
def test_each_tick_gets_the_terms_that_held_for_it(tmp_path, adjustment):
    rig = load_rig()
    header, records = blank_run(rig, 30)
    log, timeline = RunLog(tmp_path, header, RecordingSettings()), Timeline(tmp_path, header, rig)
    flushes = [
        [swap(4, "a"), swap(4, "b"), swap(12, "c", exploring=True)],
        [{"kind": "state", "tick": 13}, swap(15, "a")],
        [{"kind": "evidence", "tick": 19, "evidence": "emulated"}, {**adjustment, "tick": 27}],
    ]
    found = []
    for number, events in enumerate(flushes):
        for event in events:
            log.add_event(event)
        log.add_ticks(rows_of(records)[10 * number :][:10].tobytes())
        log.flush()
        for terms, ticks in timeline.new_ticks():
            found.append((terms.policy, terms.plant, terms.counts, ticks["sensed"]["tick"].tolist()))
    log.close({})
    assert found == [
        (None, "simulated", True, [0, 1, 2, 3]),
        ("b", "simulated", True, [4, 5, 6, 7, 8, 9]),
        ("b", "simulated", True, [10, 11]),
        ("c", "simulated", False, [12, 13, 14]),
        ("a", "simulated", True, [15, 16, 17, 18, 19]),
        ("a", "emulated", True, [20, 21, 22, 23, 24, 25, 26]),
        ("a", "emulated", False, [27, 28, 29]),
    ]
