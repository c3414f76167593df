import json
from functools import partial

import pytest

from tests.support.logs import run_command


@pytest.fixture
def cycle(monkeypatch, capsys):
    return partial(run_command, monkeypatch, capsys, "cycle")


def test_it_shows_what_was_read(cycle, tmp_path):
    (tmp_path / "ramp.csv").write_text("0;0\n100;36\n")
    status, out, said = cycle(tmp_path / "ramp.csv", "--json")
    assert (status, out, "--speed-unit" in said) == (2, "", True)
    status, out, _ = cycle(
        tmp_path / "ramp.csv", "--speed-unit", "km/h", "--json", "--plot", tmp_path / "ramp.html"
    )
    figures = [json.loads(out)[key] for key in ("duration_s", "top_speed_kmh", "distance_km")]
    assert (status, figures) == (0, pytest.approx([100, 36, 0.5]))
    assert "<svg" in (tmp_path / "ramp.html").read_text()


def test_rpm_is_the_first_machines_speed(cycle, tmp_path):
    (tmp_path / "shaft.csv").write_text("t,rpm\n0,0\n100,1000\n")
    top_kmh = json.loads(cycle(tmp_path / "shaft.csv", "--json")[1])["top_speed_kmh"]
    assert top_kmh == pytest.approx(104.72 * 0.29 / 2.5 * 3.6, rel=1e-4)


def test_a_trace_that_the_rig_cannot_follow_is_reported(cycle, tmp_path):
    (tmp_path / "launch.csv").write_text("time_s,speed_kmh\n0,0\n2,120\n")
    status, out, _ = cycle(tmp_path / "launch.csv", "--rig", "dual-drive")
    assert (status, "more than the rig can do" in out) == (1, True)
    assert cycle("nedc", "--rig", "dual-drive")[0] == 0
