import os
import tempfile
import threading
from contextlib import closing
from math import inf
from select import select
from types import SimpleNamespace

import numpy as np
import pytest

from safety.loop_link import ANSWER, NOTE, REPLY, TICK, LoopLink, SupervisorLink
from safety.realtime import Alarm


def always():
    return True


@pytest.fixture
def ends():
    sensed, answer = np.array([7.0, 1.0]), np.zeros(3)
    with tempfile.TemporaryDirectory() as folder:
        loop = SupervisorLink(folder, 0.01)
        assert not loop.connect()
        with closing(LoopLink(folder, sensed.data.cast("B"), answer.data.cast("B"))) as supervisor:
            assert not supervisor.accept(lambda: False)
            assert loop.connect() and supervisor.accept(always)
            with closing(loop):
                yield SimpleNamespace(supervisor=supervisor, loop=loop, sensed=sensed, answer=answer)


def answer(*values):
    return np.array(values, float).tobytes()


def test_only_a_whole_answer_to_this_tick_is_taken(ends):
    for body in (answer(6, 9, 9), answer(7, 9), None, "text"):
        ends.loop.send(ANSWER, body)
    ends.loop.send(REPLY, {"note": 99})
    assert not ends.supervisor.exchange(inf, lambda: False)
    assert not ends.answer.any()
    ends.loop.send(ANSWER, answer(7, 2, 3))
    assert ends.supervisor.exchange(inf, always)
    assert ends.answer.tolist() == [7, 2, 3]
    assert ends.loop.receive() == (TICK, ends.sensed.tobytes())


def test_a_note_larger_than_any_packet_arrives_before_the_next_tick_and_leaves_no_descriptor(ends):
    weights, replies, descriptors = os.urandom(8 << 20), [], len(os.listdir("/proc/self/fd"))
    assert ends.supervisor.tell({"weights": weights}, replies.append)
    ends.supervisor.exchange(0.0, always)
    kind, note = ends.loop.receive()
    assert (kind, note["weights"] == weights, ends.loop.receive()[0]) == (NOTE, True, TICK)
    ends.loop.send(REPLY, {"note": note["note"], "ok": True})
    ends.supervisor.collect_replies(inf, always)
    assert [reply["ok"] for reply in replies] == [True]
    assert len(os.listdir("/proc/self/fd")) == descriptors


def test_a_loop_that_reads_nothing_never_blocks_the_supervisor(ends):
    while ends.supervisor.tell({}, print):
        pass
    assert not ends.supervisor.exchange(inf, always)


def test_a_loop_that_dies_ends_the_wait(ends):
    killer = threading.Thread(target=lambda: (select([ends.loop._socket], [], []), ends.loop.close()))
    killer.start()
    assert not ends.supervisor.exchange(inf, always)
    killer.join()
    assert not ends.supervisor.exchange(inf, always)
    assert not ends.supervisor.tell({}, print)


def test_the_loop_tells_silence_from_the_end(ends):
    assert ends.loop.receive() == (None, None)
    ends.supervisor.close()
    with pytest.raises(ConnectionError):
        ends.loop.receive()


def test_an_alarm_that_is_overdue_rings_until_it_is_set_again():
    alarm = Alarm()
    alarm.set(-1.0)
    for _ in range(2):
        assert select([alarm.descriptor], [], [], 30)[0]
    alarm.set(3600.0)
    assert not select([alarm.descriptor], [], [], 0)[0]
    os.close(alarm.descriptor)
