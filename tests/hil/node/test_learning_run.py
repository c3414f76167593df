"""`hil run --learn` with the service's real processes."""

import json
import pickle

from hil.home import Home
from hil.lifecycle.selection import Selection, open_store, setting_of
from hil.node.keys import Keys
from hil.node.learning import Learning
from hil.node.link import NodeEnd
from hil.node.messages import Receipt
from hil.recording import open_run
from hil.rigs.rig import load_rig
from hil.service.launch import Service
from hil.service.plan import RunOptions
from policies.policy import SIZE_MAX_BYTES
from policies.store import Stage
from policies.versions import id_of
from tests.support.learning_link import Script, free_address, invoke, serving
from tests.support.networks import constant_policy, random_policy
from tests.support.service import PATIENT_RIG, started, status_when
from tools.link_campaign import campaign


def test_bad_models_are_refused_and_a_rollback_is_not_undone(capsys):
    rig, address, said = load_rig(), free_address(), []
    first, second, third = (random_policy(n, rig.signature, exploring=True) for n in range(3))
    offered, verdicts = [first.data], {}

    def answer(name, offer):
        verdicts[offer.seen] = offer.verdict
        # Always behind, so that the run stays where it was first paused.
        return Receipt(behind=1, policy=offered[0] if offer.seen != id_of(offered[0]) else b"")

    def refusal(data, cause, in_control):
        offered[0] = data
        yield lambda _: cause in verdicts.get(id_of(data), "")
        yield lambda status: status["policy"] == in_control

    def script():
        for data, cause in (
            (pickle.dumps({"weights": [1.0]}), "pickle"),
            (second.data[:-2000], "cut short"),
            (second.data + bytes(SIZE_MAX_BYTES), "over the limit"),
            (random_policy(exploring=True).data, "rig: bench, not dual-drive"),
            (constant_policy(rig.signature, [1, 1, 1, 1]).data, "must be promoted"),
            (random_policy(0, rig.signature, common=(7,), exploring=True).data, "only while disarmed"),
        ):
            yield from refusal(data, cause, first.id)
        offered[0] = second.data
        yield lambda status: status["policy"] == second.id
        assert invoke(capsys, "rollback", "--json")[1]["policy"] == bundled.id
        yield from refusal(third.data, "hil policy resume", bundled.id)
        assert invoke(capsys, "policy", "resume")[0] == 0
        yield from refusal(second.data, "stays out", bundled.id)
        offered[0] = third.data
        yield lambda status: status["policy"] == third.id and status["state"] == "running"
        service.interrupt()

    bundled = open_store(Home(), rig).active()
    with serving(NodeEnd(address, Keys(Home()), print), answer):
        learning = Learning(Home(), rig, address.endpoint, said.append)
        try:
            selection, options = learning.start_with(
                Selection(bundled, preload=[bundled]), RunOptions(fast=True)
            )
            with Service(Home(), rig, rig.reference("ece15"), options, selection) as service:
                steps = Script(script())
                service.wait([learning, steps])
        finally:
            learning.release()
    assert steps.finished
    assert sum("is refused" in text for text in said) == 8


def test_no_recorded_transition_is_lost_or_repeated_across_cuts_and_kills(tmp_path):
    result = campaign(tmp_path, faults=3)
    assert result["recorded"] > 150
    assert (result["lost"], result["duplicated"]) == (0, 0)


def test_learning_in_real_time_over_an_emulated_inverter(tmp_path, capsys):
    address = free_address().endpoint
    rig = [*PATIENT_RIG, "--set", "residual.hold_s=0.04", "--set", "residual.blend_s=0.1"]
    bench = load_rig("single-drive", rig[3::2])
    store, proven = (
        open_store(Home(), bench),
        constant_policy(bench.signature, [0.5] * bench.shape.level_outputs),
    )
    store.activate(store.add(proven))
    store.set_stage(proven.id, setting_of(bench, "emulated"), Stage.FULL, "")
    (recipe := tmp_path / "eager.toml").write_text('extends = "online"\n[learner]\nwarm_up = 10\n')
    with (
        started("trainer", "--listen", address, "--recipe", recipe, *rig, "--json", stderr=-1) as trainer,
        started("emulate", "--target", "pty", *rig) as emulator,
    ):
        port = emulator.stdout.readline().strip()
        assert "Listening" in trainer.stderr.readline()
        with started("run", "--target", port, "--arm", "--learn", address, *rig, "--json") as run:
            first = status_when(lambda status: status["residual_active"])["policy"]
            status_when(lambda status: status["policy"] != first and status["residual_active"])
            assert invoke(capsys, "rollback", "--json")[1]["policy"] == proven.id
            assert status_when(bool)["share"] == 1
            assert invoke(capsys, "stop", "--no-wait")[0] == 0
            status_when(lambda status: status["state"] == "disarmed" and status["share"] == 0)
            run.terminate()
            summary = json.loads(run.communicate()[0])
        trainer.terminate()
        learned = json.loads(trainer.communicate()[0])
    log = open_run(summary["log"])
    assert log.evidence == "emulated"
    assert learned["updates"] > 0
    assert learned["transitions"] >= summary["learning"]["transitions"] > 10
