import csv
import json

import numpy as np
import pytest

from hil.errors import BadInput
from hil.recording import open_run
from hil.recording.export import export
from tests.support.logs import HEADER, column, ticks, write_log

FORMULA = '=HYPERLINK("x","<b>Zoë</b>")'
ROWS = ticks(0, 120_000)
ROWS[3, 2:] = np.nan, -np.inf, 1e-300


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    events = [{"kind": "operator", "tick": 4, "time_s": 0.004, "reason": FORMULA, "value": -2.5, "by": "@me"}]
    return open_run(write_log(tmp_path_factory.mktemp("runs") / "run", ROWS, events, segment_s=50))


def test_csv_has_exact_values_and_units_and_keeps_text_as_text(run, tmp_path):
    (values, events), count = export(run, tmp_path / "out.csv")
    assert count == len(ROWS)
    np.testing.assert_array_equal(np.loadtxt(values, delimiter=",", skiprows=1, encoding="utf-8"), ROWS)
    assert values.read_text().startswith("tick,time_s [s],speed.left_rad_s [rad/s],")
    event = next(csv.DictReader(events.read_text("utf-8-sig").splitlines()))
    assert (event["reason"], event["value"], event["details"]) == ("'" + FORMULA, "-2.5", '{"by":"@me"}')


def test_a_column_name_stays_text_in_csv(tmp_path):
    header = {**HEADER, "columns": [*HEADER["columns"][:4], column("-1+cmd")]}
    export(open_run(write_log(tmp_path / "run", ticks(0, 2), header=header)), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[0].endswith(",'-1+cmd")


def test_parquet_reads_back(run, tmp_path):
    from pyarrow import parquet

    export(run, tmp_path / "out.parquet")
    table = parquet.read_table(tmp_path / "out.parquet")
    np.testing.assert_array_equal(np.column_stack([table[name].to_numpy() for name in run.names]), ROWS)
    assert table.schema.field("torque_nm").metadata[b"unit"].decode() == "N·m"
    assert json.loads(table.schema.metadata[b"hil"])["events"][0]["reason"] == FORMULA


def test_asammdf_reads_back(run, tmp_path):
    from asammdf import MDF

    export(run, tmp_path / "out.MF4")
    with MDF(tmp_path / "out.MF4") as mdf:
        for index in (0, 2, 3, 4):
            signal = mdf.get(run.names[index])
            np.testing.assert_array_equal(signal.samples, ROWS[:, index])
            np.testing.assert_array_equal(signal.timestamps, ROWS[:, 1])
            assert signal.unit == run.columns[index].unit
        assert mdf.header.start_time.isoformat() == HEADER["started"]
        assert json.loads(mdf.extract_attachment(0)[0])["header"]["evidence"] == "simulated"


def test_mat_reads_back(run, tmp_path):
    from scipy.io import loadmat

    export(run, tmp_path / "out.mat")
    mat = loadmat(tmp_path / "out.mat", simplify_cells=True)
    names = ["tick", "time_s", "speed_left_rad_s", "speed_right_rad_s", "torque_nm"]
    np.testing.assert_array_equal(np.column_stack([mat[name] for name in names]), ROWS)
    assert mat["units"]["torque_nm"] == "N·m"
    assert json.loads(mat["run_json"])["events"][0]["reason"] == FORMULA


def test_an_excerpt_as_one_mcap_file(run, tmp_path):
    export(run, tmp_path / "out.mcap", ["speed"], start_s=0.004, end_s=60)
    excerpt = open_run(tmp_path / "out.mcap")
    np.testing.assert_array_equal(excerpt.read(), ROWS[4:60_001, :4])
    assert [event["kind"] for event in excerpt.events] == ["operator"]


def test_a_refused_export_loses_nothing(run, tmp_path):
    kept = tmp_path / "out.csv"
    kept.write_text("mine")
    for path, options, message in [
        (kept, {}, "already exists"),
        (kept, {"overwrite": True, "start_s": 1e6}, "no tick from"),
        (kept, {"overwrite": True, "columns": ["sped"]}, "no column"),
        (tmp_path / "out.xls", {}, "End its name with"),
        (run.path / "0001.mcap", {"overwrite": True}, "part of the run"),
    ]:
        with pytest.raises(BadInput, match=message):
            export(run, path, **options)
    assert (list(tmp_path.iterdir()), kept.read_text()) == ([kept], "mine")
