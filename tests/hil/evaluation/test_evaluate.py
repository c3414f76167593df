import pytest

from hil.rigs.rig import load_rig
from tests.support.networks import bounds_for, constant_policy

QUICK = ("evaluate", "--cycle", "ece15", "--set", "plant.fidelity=averaged", "--plants", "3")
ALONE = (*QUICK, "--no-baselines")


@pytest.fixture
def constant(tmp_path):
    def write(residual, beta=0.2):
        signature, path = load_rig().signature, tmp_path / "constant.onnx"
        path.write_bytes(constant_policy(signature, residual, bounds_for(signature, beta)).data)
        return path

    return write


def test_the_bundled_policy_beside_its_baselines(hil, tmp_path):
    status, found, _ = hil(*QUICK, "--json", "--html", "page.html")
    assert status == 0
    assert found["base"]["mae"] == pytest.approx(0.2617, rel=0.02)
    assert found["base"]["loss_kwh"] == pytest.approx(0.0131, rel=0.02)
    assert found["improvement"] == pytest.approx(1 - found["policy"]["mae"] / found["base"]["mae"])
    assert found["constant"]["residual"][:2] == [1, -1]
    assert found["improvement"] > found["constant"]["improvement"] == pytest.approx(0.188, abs=0.002)
    assert found["policy"]["random_plants"]["worse_than_base"] == 0
    assert found["policy"]["random_plants"]["worst_mae"] != found["policy"]["mae"]
    assert found["tuned"]["mae"] < found["policy"]["mae"]
    assert "Retuning would do better than learning" in found["verdict"][-1]
    page = (tmp_path / "page.html").read_text()
    assert "Retuning would do better" in page and "<svg" in page and "No motor turned" in page


def test_a_harmful_policy_is_called_so(hil, constant):
    status, text, _ = hil(*QUICK, "--policy", constant([-1, 0, 0, 0]))
    assert status == 0
    for words in ("RAISES", "constant residual does at least as well", "on 3 of 3 random"):
        assert words in text


def test_a_policy_is_scored_at_its_own_bounds_unless_beta_is_set(hil, constant):
    wide = constant([1, 0, 0, 0], beta=0.5)
    _, trained, said = hil(*ALONE, "--policy", wide, "--json")
    assert trained["beta"] == [0.5] * 3 and trained["improvement"] > 0.3 and "trained for" in said
    _, narrow, said = hil(*ALONE, "--policy", wide, "--set", "residual.beta=0.1", "--json")
    assert narrow["beta"] == [0.1] * 3 and narrow["improvement"] < 0.1 and not said


def test_without_a_policy_the_base_is_its_own_result(hil):
    status, found, _ = hil(*ALONE, "--policy", "none", "--json")
    assert status == 0 and found["policy"] == found["base"]
    assert found["improvement"] == 0 and found["policy_id"] is None


def test_a_stop_exits_1_and_claims_no_improvement(hil, tmp_path):
    (tmp_path / "wall.csv").write_text("time_s,speed_kmh\n0,0\n5,0\n6,120\n20,120\n")
    status, found, _ = hil(*ALONE, "--cycle", "wall.csv", "--json")
    assert status == 1 and found["improvement"] is None and found["policy"]["stop"] == "following_error"
    assert found["policy"]["random_plants"]["successful_share"] == 0
    assert "stopped" in hil(*ALONE, "--cycle", "wall.csv")[1]


def test_a_policy_for_other_gains_is_refused(hil, constant):
    status, out, said = hil(*ALONE, "--policy", constant([1, 0, 0, 0]), "--set", "gains.kp_nm_s_m=200")
    assert status == 1 and not out and "kp_nm_s_m" in said


def test_an_ilc_table_is_shown_alone_and_with_the_policy(hil):
    assert hil("ilc", *QUICK[1:5], "--trials", "3", "--policy", "none")[0] == 0
    _, found, _ = hil(*ALONE, "--feedforward", "active", "--json")
    assert found["feedforward"]["improvement"] > 0.8
    assert found["policy_and_feedforward"]["mae"] < found["policy"]["mae"]
