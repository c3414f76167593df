import json
import socket
import sys
from collections import Counter
from dataclasses import replace

import pytest
from scipy import stats

from hil.cli.app import main
from hil.reference import Reference
from hil.study.plan import load_study
from hil.study.results import Results
from hil.study.summary import Estimate, summarise
from hil.study.trial import Outcome, Result
from hil.study.workers import run_locally

STUDY = """
format = 1
seeds = 2
train_cycle = "ece15"
test_cycle = "up.csv"
epoch_s = 30
checkpoints_hours = [0.025]
set.recipe = { plant_hours = 0.04, learner.warm_up = 40 }

[variants."<b>online"]
published = 0.147

[variants.flat]
seeds = 1
set.recipe.learner.structure = "flat"
set.residual.beta = 0.1
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study/up.csv").write_text("time_s,speed_m_s\n0,0\n10,4\n20,4\n30,0\n")
    (tmp_path / "study/small.toml").write_text(STUDY)
    return tmp_path / "study/small.toml"


@pytest.fixture
def study(monkeypatch, capsys, tmp_path, file):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["hil", "study", str(file), *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def improvements(ended):
    status, out, err = ended
    assert status == 0, err
    return [variant["improvements"] for variant in json.loads(out)["variants"]]


def test_a_study_resumes_and_reports(study, tmp_path):
    first = improvements(study("--workers", "1", "--seeds", "1", "--json"))
    status, out, _ = study("--report-only")
    assert status == 0 and "1/2" in out and "Not all seeds" in out and "14.7 %" in out

    ended = study("--json")
    assert "1 of 4 runs to do" in ended[2]
    (kept, new), flat = improvements(ended)
    assert [[kept], flat] == first and new != kept
    told = json.loads(ended[1])
    online = told["variants"][0]
    assert told["complete"] and told["best_constant"] > 0.15
    assert online["improvement"]["low"] < online["improvement"]["mean"] == pytest.approx((kept + new) / 2)
    assert online["checkpoints"]["0.025"]["mean"] != online["improvement"]["mean"]
    page = (tmp_path / "study-small/small.html").read_text()
    assert "error above base" in page and "&lt;b&gt;online" in page and "<b>online" not in page
    assert "3 of 4 runs" in study("--workers", "1", "--set", "recipe.learner.batch=8")[2]


def test_processes_and_a_cluster_give_the_same_results(study):
    from distributed import LocalCluster

    options = "--only", "flat", "--json", "--out"
    alone = improvements(study("--workers", "1", *options, "alone"))
    assert improvements(study("--workers", "2", *options, "processes")) == alone
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, worker_dashboard_address="127.0.0.1:0", **loopback
    ) as cluster:
        assert all(
            a.startswith("tcp://127.0.0.1:") for a in (cluster.scheduler_address, *cluster.scheduler.workers)
        )
        assert improvements(study("--scheduler", cluster.scheduler_address, *options, "cluster")) == alone


def test_a_scheduler_that_does_not_answer_is_named(study, monkeypatch):
    monkeypatch.setattr("hil.study.workers.CONNECT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        status, _, err = study("--scheduler", address)
    assert status == 1 and f"No Dask scheduler answers at {address}" in err


def test_the_bundled_study_has_the_papers_experiments_and_stays_balanced():
    paper = load_study("paper")
    assert {v.name: v.published for v in paper.variants if v.published} == {
        "cascaded": 0.147,
        "separate": 0.005,
        "sequential": 0.109,
        "gradient-halted": 0.113,
        "no-cascading": 0.011,
    }
    names = [name for name, _ in paper.jobs()[1:]]
    assert len(names) == 20 + 8 * 5
    assert Counter(names[:24]) == {v.name: 2 * len(v.jobs) // 5 for v in paper.variants}
    # Studies that share a folder share these runs.
    assert load_study("online").variants[1].jobs[3].key == paper.variants[0].jobs[3].key


def test_the_interval_is_students_and_a_failed_seed_counts(file, tmp_path):
    values = [0.1, 0.14, 0.2, 0.11]
    estimate = Estimate.of(values)
    assert (estimate.low, estimate.high) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    planned, results = load_study(str(file)), Results(tmp_path)
    for job, outcome in zip(planned.variants[0].jobs, [{"improvement": 0.2}, {"failure": "no"}], strict=True):
        results.put(job, Result(final=Outcome(**outcome)).model_dump_json())
    summary = summarise(planned, results).variants[0]
    assert (summary.improvement.mean, summary.failures) == (0.1, ["seed 1: no"])


def test_a_test_run_that_trips_is_a_failure_and_not_a_figure(file):
    job = replace(
        load_study(str(file)).variants[0].jobs[0], test=Reference.linear("steep", [0, 3, 9], [0, 35, 35])
    )
    [(_, text)] = run_locally([job], 1)
    final = Result.model_validate_json(text).final
    assert final.improvement is None and "trips" in final.failure


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds = 2", "seed = 2", "seed: unknown key"),
        ("seeds = 2", "seeds = 100000", "seeds"),
        ("residual.beta", "residual.bta", "variants.flat: set: residual.bta: unknown key"),
        ('"flat"', '"flatter"', "variants.flat: set: recipe.learner.structure"),
        ("up.csv", "down.csv", "down.csv"),
        ("0.04", "0.001", "before the first update"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(study, file, tmp_path, old, new, message):
    file.write_text(STUDY.replace(old, new))
    status, _, err = study()
    assert status == 2 and message in err
    assert not (tmp_path / "study-small").exists()


def test_a_damaged_result_is_named(study, file, tmp_path):
    Results(tmp_path / "study-small").put(load_study(str(file)).constant, "{")
    status, _, err = study()
    assert status == 2 and "Delete it" in err
