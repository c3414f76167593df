"""With the service's real processes, in lock-step."""

import numpy as np
import pytest

from hil.home import Home
from hil.lifecycle.selection import open_store, select_policy, setting_of
from hil.lifecycle.steward import Steward
from hil.recording import open_run
from hil.reference import Reference
from hil.rigs.rig import load_rig
from hil.service.launch import Service
from hil.service.operator import Operator
from hil.service.plan import RunOptions
from policies.store import Stage
from tests.support.learning_link import Script, invoke
from tests.support.networks import constant_policy

RIG = load_rig()
TRACE = Reference.linear("hill", [0, 10, 20], [0, 8, 0])
GOOD, BAD = (constant_policy(RIG.signature, [gain, 0, 0, 0]) for gain in (1, -1))


def run(script, duration_s, rig=RIG):
    said = []
    options = RunOptions(fast=True, duration_s=duration_s, tick_limit=1)
    with Service(
        Home(), rig, TRACE, options, select_policy(Home(), rig, None, False), notify=said.append
    ) as service:
        steps = Script(script)
        summary = service.wait([Steward(), steps])
    assert steps.finished
    return summary, said


def advance_to(tick):
    with Operator(Home()) as operator:
        operator.order("pace", tick=tick)
    yield lambda status: status["tick"] >= tick - 1


def test_shadow_promotion_harm_and_rollback_in_one_run(capsys):
    store, setting = open_store(Home(), RIG), setting_of(RIG, "simulated")
    bundled = store.active().id
    store.activate(store.add(GOOD))
    store.set_stage(GOOD.id, setting, Stage.SHADOW, "")
    store.add(BAD)
    store.set_stage(BAD.id, setting, Stage.REDUCED, "")
    replies = {}

    def script():
        yield from advance_to(1100)
        yield lambda _: [evidence for evidence in store.evidence(None) if evidence.coverage > 0.9]
        promoted = invoke(capsys, "policy", "promote", "--json")[1]
        assert (promoted["stage"], promoted["overridden"]) == ("reduced", False)
        yield lambda status: (status["policy"], status["share"]) == (GOOD.id, 0.5)
        invoke(capsys, "policy", "promote", BAD.id, "--override", "a drill")
        yield lambda status: (status["policy"], status["share"]) == (BAD.id, 1)
        yield from advance_to(3250)
        yield lambda status: (status["policy"], status["share"]) == (GOOD.id, 0.5)
        yield from advance_to(3300)
        for _ in range(3):
            invoke(capsys, "policy", "promote", BAD.id, "--override", "the drill again")
        yield lambda status: (status["policy"], status["share"]) == (BAD.id, 1)
        yield from advance_to(5350)
        yield lambda status: (status["policy"], status["share"]) == (GOOD.id, 0.5)
        yield from advance_to(5400)
        replies.update(invoke(capsys, "rollback", "--json")[1])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hil.lifecycle.steward.SAVE_EVERY_S", 0)
        summary, said = run(script(), 110)

    assert sum(f"{BAD.id} was rolled back to policy {GOOD.id}" in text for text in said) == 2
    assert list(store.rolled_back()) == [BAD.id, GOOD.id]
    assert replies["policy"] == summary["policy"] == store.active().id == bundled
    log = open_run(summary["log"])
    swapped = np.flatnonzero(log["policy"] == int(bundled, 16))[0]
    assert 0 < swapped - replies["received_tick"] <= 2
    assert np.all(log.field("proposed")[10:1000, 0] > 0.99)
    assert np.array_equal(log.field("applied")[:1000], log.field("base")[:1000])
    step_max = 2 * RIG.period_s / RIG.config.residual.blend_s
    assert np.abs(np.diff(log.field("action")[swapped - 1 :][:20], axis=0)).max() <= step_max + 1e-9


def test_without_a_base_run_a_policy_that_keeps_losing_authority_is_rolled_back():
    rig = RIG.changed({"limits.authority.fallbacks_max": 1, "limits.authority.calm_s": 0.5})
    low, high = np.full((2, len(rig.signature.observation)), [[-1e3], [1e3]])
    speed = [name for name, _ in rig.signature.observation].index("speed")
    low[speed], high[speed] = 0, 0.1
    timid = constant_policy(rig.signature, [1, 0, 0, 0], training_range=(low, high))
    store = open_store(Home(), rig)
    bundled = store.active().id
    store.activate(store.add(timid))

    def script():
        yield from advance_to(2000)
        yield lambda status: status["policy"] == bundled and status["locked_out"]

    run(script(), 41, rig)
    assert store.rolled_back() == {timid.id: "it kept losing its authority"}
