import json
import re
from functools import partial

import numpy as np
import pytest

from hil.recording import open_run
from hil.recording.log import RunLog
from hil.recording.settings import Criteria, RecordingSettings
from hil.report.run_page import run_page
from hil.report.verdict import judge
from hil.rigs.rig import load_rig
from safety.core.codes import Cause
from tests.support.logs import blank_run, rows_of, run_command, write_log

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def hil(monkeypatch, capsys):
    return partial(run_command, monkeypatch, capsys)


def known_run(*settings, count=20_000):
    """An error of 0.25 m/s, but 3 m/s on one tick. The first 100 ticks are not running."""
    header, ticks = blank_run(load_rig("dual-drive", settings), count)
    ticks["sensed"]["reference"], ticks["result"]["truth"] = 10, 9.75
    ticks["sensed"]["running"][:100], ticks["result"]["truth"][:100] = 0, -50
    ticks["result"]["truth"][777] = 13
    ticks["sensed"]["drives"]["current"][778, 1] = 41.25
    ticks["result"]["latency_us"] = 50
    return header, ticks


def test_metrics_and_a_one_tick_peak(tmp_path):
    header, ticks = known_run()
    verdict = judge(open_run(write_log(tmp_path / "run", rows_of(ticks), header=header)), Criteria())
    metrics = verdict.digest.metrics()
    assert verdict.passed is None
    assert metrics["mae"] == pytest.approx((19_899 * 0.25 + 3) / 19_900)
    assert (metrics["outputs"]["speed"]["peak_error"], metrics["latency_us"]["p99"]) == (3, 50)
    assert metrics["running_s"] == pytest.approx(398)
    assert verdict.digest.envelopes.line("current", 1)[1].max() == 41.25
    html = run_page([verdict]).html()
    assert ">41.25<" in html
    assert "Simulated evidence" in html
    assert not re.search(r"src=|href=|url\(|<script", html)


def test_an_export_without_the_columns_to_judge_it_by_is_refused(tmp_path, hil):
    header, ticks = known_run("criteria.stops_max=0", count=1000)
    run, part = write_log(tmp_path / "run", rows_of(ticks), header=header), tmp_path / "part.mcap"
    assert hil("export", run, "--out", part, "--columns", "current")[0] == 0
    status, _, said = hil("report", part)
    assert (status, "cause" in said, "--columns" in said) == (2, True, True)


def test_criteria_set_the_exit_status(tmp_path, hil):
    header, ticks = known_run("criteria.mae_max=0.3", "criteria.peak_max.current=41.25", count=1000)
    run = write_log(tmp_path / "run", rows_of(ticks), header=header)
    assert hil("report", run)[0] == 0
    assert "Passed." in (run / "report.html").read_text()
    status, out, _ = hil("report", run, "--set", "criteria.peak_max.current=41", "--json")
    failed = [check["subject"] for check in json.loads(out)["runs"][0]["checks"] if not check["passed"]]
    assert (status, failed) == (1, ["current_m2_a"])
    (tmp_path / "strict.toml").write_text(
        'format = 1\nextends = "dual-drive"\ncriteria.peak_error_max = 2.9\n'
    )
    status, out, _ = hil("report", run, "--rig", tmp_path / "strict.toml")
    assert (status, "peak_error_max (speed): 3, limit 2.9" in out) == (1, True)
    for setting, message in [
        ("criteria.mae_mx=1", "did you mean criteria.mae_max"),
        ("criteria.peak_max.amps=1", "no column"),
        ("rate_hz=1", "only keys of"),
    ]:
        status, _, said = hil("report", run, "--set", setting)
        assert (status, message in said) == (2, True)


@pytest.mark.parametrize(
    ("flaw", "criterion"),
    [
        ("gap", "unrecorded_ticks_max"),
        ("killed", "log_complete"),
        ("tripped", "stops_max"),
        ("never ran", "mae_max"),
        ("not a number", "mae_max"),
        ("lock-step", "latency_p99_max_us"),
    ],
)
def test_what_the_log_cannot_show_does_not_pass(tmp_path, flaw, criterion):
    header, ticks = known_run(count=1000)
    header["fast"] = flaw == "lock-step"
    ticks["result"]["cause"][900:] = Cause.CURRENT * (flaw == "tripped")
    ticks["sensed"]["running"] *= flaw != "never ran"
    ticks["result"]["truth"][500] = np.nan if flaw == "not a number" else 10
    log = RunLog(tmp_path / "run", header, RecordingSettings())
    log.add_ticks((np.delete(ticks, 300) if flaw == "gap" else ticks).tobytes())
    log.close(None if flaw == "killed" else {})
    verdict = judge(open_run(tmp_path / "run"), Criteria(mae_max=1, latency_p99_max_us=100))
    assert [check.criterion for check in verdict.checks if not check.passed] == [criterion]
    assert "Failed." in run_page([verdict]).html()


def test_runs_of_any_rig_side_by_side_with_text_kept_as_text(tmp_path, hil):
    header, ticks = known_run(count=1000)
    events = [
        {"kind": "operator", "reason": HOSTILE},
        {"kind": "evidence", "evidence": "physical"},
        {"kind": "intervention", "cause": "emergency_stop", "reaction": "torque_off", "text": HOSTILE},
    ]
    first = write_log(tmp_path / HOSTILE, rows_of(ticks), events, {**header, "trace": HOSTILE})
    header, ticks = blank_run(load_rig("pick-place"), 500)
    second = write_log(tmp_path / "arm", rows_of(ticks), header=header)
    empty = write_log(tmp_path / "empty", [], header=header)
    assert hil("report", first, second, empty, "--title", HOSTILE, "-o", tmp_path / "both.html")[0] == 0
    html = (tmp_path / "both.html").read_text()
    assert "<img" not in html
    assert html.count("&lt;img") >= 6
    for text in (
        "Run 1: physical evidence",
        "Run 2, Run 3: simulated",
        "elbow: error",
        "m2: current",
        "differ in trace",
    ):
        assert text in html


def test_a_flood_of_clippings_hides_no_stop(tmp_path):
    header, ticks = known_run(count=1000)
    events = [{"kind": "intervention", "cause": "slew_clipped", "reaction": "note"}] * 5000
    events.append({"kind": "intervention", "cause": "current", "reaction": "torque_off", "value": 91.5})
    verdict = judge(open_run(write_log(tmp_path / "run", rows_of(ticks), events, header)), Criteria())
    html = run_page([verdict]).html()
    assert (verdict.digest.intervention_count, ">91.5<" in html, ">5,000<" in html) == (1, True, True)
    assert len(html) < 300_000


def test_export_command(tmp_path, hil, monkeypatch):
    header, ticks = known_run(count=1000)
    run = write_log(tmp_path / "run", rows_of(ticks), header=header)
    monkeypatch.chdir(tmp_path)
    status, out, _ = hil("export", run, "--columns", "current, reference", "--start", 10, "--json")
    assert (status, json.loads(out)["ticks"]) == (0, 500)
    assert (
        (tmp_path / "run.csv").read_text().startswith("tick,time_s [s],current_m1_a [A],current_m2_a [A],ref")
    )
    assert hil("export", run, "--format", "mat", "-o", "run.csv")[0] == 2
