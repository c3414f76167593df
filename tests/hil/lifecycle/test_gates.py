import json

import numpy as np
import pytest

from hil.errors import Refused
from hil.home import Home
from hil.lifecycle.evidence import Tally, compare
from hil.lifecycle.promotion import weigh
from hil.lifecycle.selection import open_store, select_policy, setting_of
from hil.rigs.rig import load_rig
from hil.simulator import Simulation
from hil.world import familiar_range
from policies.store import Evidence, Stage
from safety.core.codes import Cause, State
from tests.support.learning_link import invoke
from tests.support.networks import constant_policy, flat_model

RIG = load_rig()
TRACE = RIG.reference("ece15")
GOOD = constant_policy(RIG.signature, [1, 0, 0, 0])


def simulate(gain, duration_s=None):
    return Simulation(RIG, TRACE, record=True, duration_s=duration_s).run_constant([gain, 0, 0, 0])


def tally(ticks, stage=Stage.REDUCED, policy=GOOD.id, plant="physical", base=None, pieces=1, familiar=None):
    about = Evidence(
        policy=policy, stage=stage, setting=setting_of(RIG, plant), trace_key="k", trace="ece15", run="r"
    )
    result = Tally(RIG, TRACE.duration_s, about, familiar or familiar_range(RIG, None), base)
    for piece in np.array_split(ticks, pieces):
        result.add(piece)
    result.finish()
    return result


@pytest.fixture(scope="module")
def base():
    return tally(simulate(0).ticks, Stage.SHADOW, None).evidence()


@pytest.fixture
def store():
    store = open_store(Home(), RIG)
    store.add(GOOD)
    return store


def test_evidence_agrees_with_the_simulator_however_the_ticks_arrive(base):
    better, plain = simulate(1, duration_s=3 * TRACE.duration_s), simulate(0)
    whole, pieces = (compare(tally(better.ticks, pieces=n).evidence(), base) for n in (1, 317))
    assert whole == pytest.approx(pieces)
    assert whole.coverage > 0.99
    assert whole.error == pytest.approx(better.mae / plain.mae - 1, abs=0.01)


def test_harm_is_found_early_and_only_in_a_policy_that_is_worse(base):
    worse = simulate(-1).ticks
    assert "stayed above" in tally(worse[: len(worse) // 2], base=base).harm
    assert "% above" in tally(simulate(-0.2).ticks, base=base).harm
    assert [tally(simulate(gain).ticks, base=base).harm for gain in (0, 1)] == [None, None]


def test_a_long_good_record_does_not_hide_harm(base):
    ticks = np.concatenate([simulate(1, duration_s=5 * TRACE.duration_s).ticks, simulate(-1).ticks])
    assert tally(ticks, base=base).harm


@pytest.mark.parametrize(("cause", "blamed"), [(Cause.CURRENT, True), (Cause.EMERGENCY_STOP, False)])
def test_only_a_trip_that_a_residual_can_cause_counts_against_it(base, cause, blamed):
    ticks = simulate(1).ticks[:3000]
    ticks["result"]["state"][-5:], ticks["result"]["cause"][-5:] = State.STOPPED, cause
    assert bool(tally(ticks, base=base).harm) == blamed


@pytest.mark.parametrize(
    ("field", "factor", "passed", "text"),
    [
        ("loss_w", 1.05, True, "error -16"),
        ("loss_w", 1.15, False, "raises losses by more than 10%"),
        ("interventions", 1, False, "brings more interventions than the base"),
        ("short", 1, None, "shares only 50%"),
        ("no gain", 1, False, "does not beat the base"),
    ],
)
def test_each_gate_of_a_later_stage(store, base, field, factor, passed, text):
    ticks = simulate(field != "no gain").ticks
    ticks["sensed"]["loss_w"] *= factor
    ticks["result"]["interventions"][500:] = field == "interventions"
    evidence = tally(ticks[: len(ticks) // (1 + (field == "short"))]).evidence()
    assert "no base run" in weigh(store, evidence, 0.1).text
    store.save_evidence(base)
    finding = weigh(store, evidence, 0.1)
    assert finding.passed is passed
    assert text in finding.text


@pytest.mark.parametrize(
    ("part", "field", "value", "text"),
    [
        ("answer", "actor_failed", 1, "not finite"),
        ("answer", "actor_failed", 2, "took too long"),
        ("answer", "observation", 1e9, "outside the training range"),
        ("result", "missed", 1, "missed their tick"),
    ],
)
def test_each_gate_of_shadow(store, part, field, value, text):
    ticks, familiar = simulate(0).ticks, (-1e6, 1e6)
    assert weigh(store, tally(ticks, Stage.SHADOW, familiar=familiar).evidence(), 0.1).passed
    ticks[part][field][1000:2000] = value
    finding = weigh(store, tally(ticks, Stage.SHADOW, familiar=familiar).evidence(), 0.1)
    assert finding.passed is False
    assert text in finding.text


def test_a_short_run_does_not_replace_the_base_record(store, base):
    store.save_evidence(base)
    store.save_evidence(tally(simulate(0).ticks[:2000], Stage.SHADOW, None).evidence())
    assert store.evidence(None) == [base]


def authority(rig=RIG, hardware=True):
    selection = select_policy(Home(), rig, None, hardware)
    return selection.policy.id, selection.share, selection.speed_share


def test_the_way_to_full_authority_on_hardware(store, base, capsys):
    def promote():
        status, result, err = invoke(capsys, "policy", "promote", GOOD.id[:6], "--target", "can0", "--json")
        return result["stage"] if status == 0 else err

    assert (authority()[1], authority(hardware=False)[1]) == (0, 1)
    assert promote() == "shadow"
    assert authority() == (GOOD.id, 0, 1)
    store.save_evidence(tally(simulate(0).ticks, Stage.SHADOW, plant="simulated").evidence())
    assert "another plant do not count" in promote()
    store.save_evidence(tally(simulate(0).ticks, Stage.SHADOW).evidence())
    assert promote() == "reduced"
    assert authority() == (GOOD.id, 0.5, 0.5)
    store.save_evidence(tally(simulate(0.5).ticks).evidence())
    assert "no base run" in promote()
    store.save_evidence(base)
    assert promote() == "full"
    assert authority() == (GOOD.id, 1, 1)

    assert authority(RIG.changed({"model.mass_kg": 900}))[1] == 0
    shown = invoke(capsys, "policy", "show", "--set", "model.mass_kg=900", "--json")[1]
    assert [item["void"] for item in shown["evidence"]] == [True] * 3
    assert shown["history"][-1]["action"] == "stage full"


def test_a_stage_from_the_emulator_gives_no_authority_on_real_drives(store):
    store.activate(GOOD.id)
    store.set_stage(GOOD.id, setting_of(RIG, "emulated"), Stage.FULL, "")
    assert authority()[1] == 0


def test_an_override_needs_a_reason_and_is_audited(store, capsys):
    bad = store.add(constant_policy(RIG.signature, [-1, 0, 0, 0]))
    status, _, err = invoke(capsys, "policy", "promote", bad)
    assert (status, "does not beat the base" in err) == (1, True)
    assert invoke(capsys, "policy", "promote", bad, "--override", " ")[0] == 2
    assert store.active().id != bad
    assert invoke(capsys, "policy", "promote", bad, "--override", "a drill", "--json")[1]["overridden"]
    entry = json.loads(Home().audit_log.read_text().splitlines()[-1])
    assert (entry["policy"], entry["override"], entry["earned"]) == (bad, "a drill", False)


def test_r3_rollback_without_a_service_and_what_it_left_stays_out(store, capsys, tmp_path):
    bundled = store.active().id
    store.activate(GOOD.id)
    assert [invoke(capsys, "rollback", "--json")[1]["policy"] for _ in range(3)] == [bundled, None, None]
    assert select_policy(Home(), RIG, None, False).policy is None
    (tmp_path / "again.onnx").write_bytes(GOOD.data)
    for words in (
        ["policy", "import", tmp_path / "again.onnx"],
        ["policy", "promote", GOOD.id],
        ["rollback", "--to", GOOD.id],
    ):
        status, _, err = invoke(capsys, *words)
        assert (status, "stays out" in err) == (1, True)
    with pytest.raises(Refused, match="stays out"):
        select_policy(Home(), RIG, str(tmp_path / "again.onnx"), False)
    assert (
        invoke(capsys, "policy", "promote", GOOD.id, "--override", "loose cable", "--json")[1]["stage"]
        == "shadow"
    )


def test_after_retuning_the_active_policy_gives_way_and_a_named_one_is_refused(store):
    retuned = RIG.changed({"gains.kp_nm_s_m": 200})
    selection = select_policy(Home(), retuned, None, False)
    assert selection.policy is None
    assert "kp_nm_s_m: 110, not 200" in selection.notices[0]
    with pytest.raises(Refused, match="kp_nm_s_m: 110, not 200"):
        select_policy(Home(), retuned, GOOD.id, False)


def test_a_damaged_store_gives_announced_base_only_control(store):
    (store.versions.folder / "index.json").write_text("{")
    selection = select_policy(Home(), RIG, None, True)
    assert selection.policy is None
    assert "index.json" in selection.notices[0]


def test_an_outside_model_is_imported_without_authority(capsys, tmp_path):
    model, _ = flat_model((1, len(RIG.signature.observation)))
    (tmp_path / "theirs.onnx").write_bytes(model.SerializeToString())
    imported = invoke(capsys, "policy", "import", tmp_path / "theirs.onnx", "--json")[1]["policy"]
    listed = invoke(capsys, "policy", "list", "--json")[1]
    assert [(row["origin"], row["active"]) for row in listed["policies"]] == [
        ("bundled", True),
        ("imported", False),
    ]
    assert "source_sha256" in invoke(capsys, "policy", "show", imported)[1]
