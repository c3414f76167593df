import json
import sys
import tomllib

import numpy as np
import pytest

from hil.cli.app import main
from hil.design.excitation import dither, excitation_reference
from hil.design.rig_file import write_rig_file
from hil.recording import open_run
from hil.rigs.rig import load_rig

QUICK_TRAINING = ["ticks=3_000_000", "plants=8", "traces=8", "trace_ticks=6000"]


@pytest.fixture
def hil(monkeypatch, capsys, tmp_path):
    """In this process, which has the kernels loaded. Gives the JSON with --json, and otherwise all text."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["hil", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, out + err
        return json.loads(out) if "--json" in arguments else out + err

    return run


def test_identify_tune_train_run_without_the_true_values(hil):
    run = ("run", "--fast", "--cycle", "ece15", "--json")
    found = hil("identify", "--rig", "dual-drive-loaded", "--target", "sim", "--json")
    assert found["estimates"]["mass_kg"]["value"] > 1.1 * found["estimates"]["mass_kg"]["given"]
    assert open_run(found["log"]).summary["interventions"] == 0
    assert "Wrote again.toml" in hil("identify", "last", "--out", "again.toml")
    assert load_rig("again.toml").model == load_rig(found["out"]).model

    tuned = hil("tune", "--rig", found["out"], "--json")
    assert tuned["tuned"]["mae"] < tuned["before"]["mae"] / 50
    quick = [word for setting in QUICK_TRAINING for word in ("--set", f"recipe.{setting}")]
    hil("train", "--rig", tuned["out"], "--out", "policy.onnx", *quick)
    result = hil(*run, "--rig", tuned["out"], "--policy", "policy.onnx")
    assert result["policy"] and result["state"] == "disarmed"
    assert np.abs(open_run(result["log"]).field("action")).max() > 0
    # The given gains are at 0.3 m/s, and tuning without identifying reaches 0.0021.
    assert result["mae"] < 0.0018


def test_analyze_writes_a_page_with_each_level(hil, tmp_path):
    found = hil("analyze", "--rig", "pick-place", "--error", "0.06", "--json")
    assert found["margins"].keys() == {"velocity", "torque"}
    assert 0 < found["beta_max"] < 0.2 and not found["configured"]["within"]
    page = (tmp_path / found["report"]).read_text()
    for words in ("S, velocity level", "T, torque level", "eq. 13", f"is {found['beta_max']:g}."):
        assert words in page
    assert "no room for a residual" in hil("analyze", "--rig", "pick-place", "--error", "0.001")


def test_an_unstable_base_fails_the_analysis(hil, tmp_path):
    said = hil("analyze", "--set", "gains.kp_nm_s_m=3500", "--out", "page.html", status=1)
    assert "2 tick(s) of delay" in said and "hil tune" in said
    assert "Unstable in" in (tmp_path / "page.html").read_text()


def test_no_file_of_the_users_is_lost_and_nothing_moves_before_a_mistake_is_found(hil, tmp_path, home):
    (tmp_path / "base.toml").write_text('format = 1\nextends = "dual-drive"\n')
    (tmp_path / "mine.toml").write_text('format = 1\nextends = "base.toml"\nmodel.mass_kg = 900\n')
    (tmp_path / "mine-identified.toml").write_text("precious")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.toml")}
    identify = ("identify", "--rig", "mine.toml", "--target", "sim")
    for arguments, words in (
        (identify, "exists"),
        ((*identify, "--out", "base.toml", "--force"), "that the result extends"),
        ((*identify, "--out", "no/such.toml"), "cannot be written"),
        ((*identify, "--force", "--fit", "mas_kg"), "did you mean mass_kg"),
        ((*identify, "--share", "nan"), "--share"),
        ((*identify, "last"), "either a run"),
        (("identify",), "either a run"),
        (("identify", "last"), "no run"),
        (("tune", "--peak-sensitivity", "1"), "--peak-sensitivity"),
        (("tune", "--rig", "mine.toml", "--out", "mine.toml", "--force"), "that the result extends"),
        (("analyze", "--gain-margin", "0.5"), "--gain-margin"),
        (("analyze", "--out", "mine.toml"), "web page"),
    ):
        assert words in hil(*arguments, status=2)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.toml")} == before
    assert not (home / "runs").exists()


def test_a_written_file_holds_the_settings_keeps_text_as_text_and_arms_no_real_drive(tmp_path):
    settings, path = ["model.mass_kg=900", "envelope.speed_m_s.range=[0, 30]"], tmp_path / 'ü "#.toml'
    rig = load_rig("dual-drive", settings)
    write_rig_file(
        path, rig, settings, ["run\nrate_hz = 5"], {"gains.ki_nm_m": 1e-7}, {"gains.ki_nm_m": "a\nb"}
    )
    written = load_rig(str(path))
    assert (written.model, written.envelope, written.period_s) == (rig.model, rig.envelope, rig.period_s)
    assert written.gains.ki_nm_m == 1e-7 and written.config.link["emulator_only"]

    (tmp_path / "deeper").mkdir()
    write_rig_file(tmp_path / "deeper/next.toml", written, [], [], {}, {})
    assert tomllib.loads((tmp_path / "deeper/next.toml").read_text())["extends"] == f"../{path.name}"


@pytest.mark.parametrize("name", ["dual-drive", "single-drive", "pick-place"])
def test_the_excitation_stays_within_its_share_and_the_feedforward_bound(name):
    rig = load_rig(name)
    reference = excitation_reference(rig, 0.3, None, 0)
    assert np.all(np.abs(reference.rates) <= [0.3001 * each.rate_per_s for each in rig.envelope])
    if name != "pick-place":
        assert reference.values.max() <= 0.3 * rig.envelope[0].range[1]
    steps = np.abs(dither(rig, reference, 0.3, 0)[:, 1:])
    assert steps.any() and not steps[0].any()
    assert np.all(steps <= rig.per_output([level.feedforward_max for level in rig.level_settings]))
