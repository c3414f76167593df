import json
import resource
import signal

import numpy as np
import pytest
from mcap.reader import NonSeekingReader, make_reader
from mcap.writer import Writer
from mcap_protobuf.decoder import DecoderFactory

from hil.errors import BadInput
from hil.recording import open_run
from hil.recording.log import RunLog
from hil.recording.settings import RecordingSettings, disk_problem
from tests.support.logs import HEADER, ticks, write_log

TRIP = {"kind": "intervention", "tick": 7, "time_s": 0.007, "cause": "not finite", "value": float("nan")}


def test_the_reference_reader_gets_equal_values(tmp_path):
    rows = ticks(0, 1200)
    rows[5, 2:] = np.nan, -np.inf, 5e-324
    with (write_log(tmp_path / "run", rows, [TRIP]) / "0001.mcap").open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        decoded = list(reader.iter_decoded_messages(topics=["ticks"]))
        events = [json.loads(message.data) for _, _, message in reader.iter_messages(topics=["events"])]
        assert reader.get_summary().statistics.message_count == 1202
        assert json.loads(next(reader.iter_metadata()).metadata["header"]) == HEADER
    np.testing.assert_array_equal([[v for _, v in d.decoded_message.ListFields()] for d in decoded], rows)
    assert decoded[9].decoded_message.speed_left_rad_s == rows[9, 2]
    assert decoded[9].message.log_time == 1772359200_009_000_000
    assert decoded[0].channel.metadata["torque_nm"] == "N·m"
    assert events[0] == {**TRIP, "value": "nan"}


def test_columns_by_name_and_field(tmp_path):
    rows = ticks(0, 2000)
    run = open_run(write_log(tmp_path / "run", rows, [{"kind": "evidence", "evidence": "emulated"}]))
    np.testing.assert_array_equal(run.read(), rows)
    np.testing.assert_array_equal(run["torque_nm"], rows[:, 4])
    np.testing.assert_array_equal(run.field("speed"), rows[:, 2:4])
    assert (len(run), run.evidence, run.summary["state"], run.damage) == (2000, "emulated", "disarmed", [])
    with pytest.raises(BadInput, match=r"no column or field 'sped'.*torque_nm"):
        run["sped"]


@pytest.mark.parametrize("threads", [1, 2])
def test_blocks_give_every_tick_in_order(tmp_path, threads):
    rows = ticks(0, 330_000)
    blocks = list(open_run(write_log(tmp_path / "run", rows)).blocks(["tick", "speed"], 1234, threads))
    assert len(blocks) > 3
    np.testing.assert_array_equal(np.concatenate(blocks), rows[1234:, [0, 2, 3]])


def test_a_growing_log_is_followed_across_rotation(tmp_path):
    log = RunLog(tmp_path / "run", HEADER, RecordingSettings(segment_s=0.25))
    run, seen = open_run(tmp_path / "run"), []
    for start in range(0, 1000, 100):
        log.add_ticks(ticks(start, start + 100).tobytes())
        log.flush()
        seen += [tick for block in run.blocks(["tick"], len(seen)) for tick in block[:, 0]]
        assert len(seen) == start + 100
    assert run.summary is None
    log.close({})
    assert seen == list(range(1000))
    assert run.summary["recording"]["recorded_ticks"] == 1000
    assert open_run(tmp_path / "run" / "0002.mcap")["tick"].tolist() == list(range(300, 600))


def test_rotation_by_size_loses_nothing(tmp_path):
    folder = write_log(tmp_path / "run", ticks(0, 20_000), segment_mb=0.1)
    sizes = [path.stat().st_size for path in folder.glob("*.mcap")]
    assert len(sizes) > 5
    assert max(sizes) < 140_000
    np.testing.assert_array_equal(open_run(folder).read(), ticks(0, 20_000))


def test_a_file_cut_anywhere_gives_its_whole_chunks(tmp_path):
    data = (write_log(tmp_path / "run", ticks(0, 1500)) / "0001.mcap").read_bytes()
    cut, lengths = tmp_path / "cut.mcap", set()
    for size in range(1000, len(data), 331):
        cut.write_bytes(data[:size])
        run = open_run(cut)
        np.testing.assert_array_equal(run.read(), ticks(0, len(run)))
        assert run.damage == []
        lengths.add(len(run))
    assert lengths == {0, 500, 1000, 1500}
    cut.write_bytes(data[: len(data) // 2])
    with cut.open("rb") as file:
        assert next(NonSeekingReader(file).iter_messages(log_time_order=False))[1].topic == "ticks"


def test_a_flipped_bit_never_gives_a_wrong_value(tmp_path):
    file = write_log(tmp_path / "run", ticks(0, 1500)) / "0001.mcap"
    data, noticed = file.read_bytes(), 0
    for position in [*range(0, 1500, 7), *range(1500, len(data), 397)]:
        file.write_bytes(data[:position] + bytes([data[position] ^ 4]) + data[position + 1 :])
        try:
            run = open_run(file)
        except BadInput:
            continue
        rows = run.read()
        np.testing.assert_array_equal(rows, ticks(0, 1500)[rows[:, 0].astype(int)])
        assert len(rows) == 1500 or run.damage
        noticed += bool(run.damage)
    assert noticed > 10


def test_p3_a_full_disk_is_survived_and_counted(tmp_path, capsys):
    log = RunLog(tmp_path / "run", HEADER, RecordingSettings())
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    def write(start):
        log.add_ticks(ticks(start, start + 500).tobytes())
        log.flush()

    write(0)
    try:
        resource.setrlimit(
            resource.RLIMIT_FSIZE, ((tmp_path / "run/0001.mcap").stat().st_size + 50, limits[1])
        )
        log.add_event(TRIP)
        write(500)
        write(1000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert log.status["unrecorded_ticks"] == 1000
    write(1500)
    log.close({})
    run = open_run(tmp_path / "run")
    assert run["tick"].tolist() == [*range(500), *range(1500, 2000)]
    assert [event["kind"] for event in run.events] == ["intervention", "recording", "gap", "end"]
    counts = run.summary["recording"]
    assert (counts["unrecorded_ticks"], counts["write_errors"], counts["problem"]) == (1000, 2, None)
    assert capsys.readouterr().err.count("cannot be written") == 1


def test_ticks_lost_at_either_end_of_a_run_are_counted(tmp_path):
    RunLog(tmp_path / "run", HEADER, RecordingSettings()).close(None)  # killed before its first tick
    run = open_run(write_log(tmp_path / "run", ticks(20, 100), summary={"ticks": 107}))
    assert [(gap["tick"], gap["ticks"]) for gap in run.iter_events("gap")] == [(20, 20)]
    assert run.summary["recording"]["unrecorded_ticks"] == 27


def test_the_last_of_the_disk_is_left_alone(tmp_path):
    run = open_run(write_log(tmp_path / "run", ticks(0, 600), [TRIP], min_free_mb=1e12))
    assert (len(run), run.summary["recording"]["unrecorded_ticks"]) == (0, 600)
    assert len(list(run.iter_events("intervention"))) == 1


def test_too_little_disk_or_a_spent_budget_is_a_problem_and_deletes_nothing(tmp_path):
    assert disk_problem(tmp_path / "not" / "yet", RecordingSettings(min_free_mb=0)) is None
    assert "recording.min_free_mb" in disk_problem(tmp_path, RecordingSettings(min_free_mb=1e12))
    settings = {"budget_mb": 0.05, "segment_mb": 0.03, "min_free_mb": 0}
    run = open_run(write_log(tmp_path / "run", ticks(0, 5000), **settings))
    assert "recording.budget_mb" in disk_problem(tmp_path, RecordingSettings(**settings))
    assert ["budget" in event["message"] for event in run.iter_events("recording")] == [True]
    assert len(run) == 5000


def test_runs_are_found_by_name_and_as_last(home):
    with pytest.raises(BadInput, match="no run in"):
        open_run("last")
    write_log(home / "runs" / "first", ticks(0, 10))
    assert len(open_run("first")) == len(open_run("last")) == 10


def test_copies_and_system_files_in_the_folder_are_no_part_of_the_run(tmp_path):
    folder = write_log(tmp_path / "run", ticks(0, 10))
    (folder / "0001 - Copy.mcap").write_bytes((folder / "0001.mcap").read_bytes())
    (folder / "._0001.mcap").write_bytes(b"\0\5\x16\7")
    assert open_run(folder)["tick"].tolist() == open_run(folder / "0001 - Copy.mcap")["tick"].tolist()
    assert len(open_run(folder)) == 10


def test_other_files_are_refused_by_name(tmp_path):
    (tmp_path / "notes.mcap").write_text("time,speed\n")
    with pytest.raises(BadInput, match="not an MCAP file"):
        open_run(tmp_path / "notes.mcap")
    writer = Writer(str(tmp_path / "newer.mcap"))
    writer.start()
    writer.add_metadata("hil", {"format_version": "2"})
    writer.finish()
    with pytest.raises(BadInput, match="format 2"):
        open_run(tmp_path / "newer.mcap")
    with pytest.raises(BadInput, match="no run at"):
        open_run(tmp_path / "absent")
