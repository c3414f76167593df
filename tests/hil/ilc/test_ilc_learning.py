from dataclasses import replace

import numpy as np
import pytest

from hil.errors import BadInput, Refused
from hil.evaluation.score import score
from hil.ilc.learning import Law, Learner
from hil.ilc.trials import SimulatedTrials, Trial, empty_table
from hil.rigs.rig import load_rig
from policies.policy import Policy

ROBOT = load_rig("pick-place")
TRANSFER = ROBOT.reference()


def learned(rig=ROBOT, reference=TRANSFER, policy=None, trials=8, **law):
    learner = Learner(rig, reference, policy, Law(**law))
    return learner.learn(SimulatedTrials(rig, reference, policy, None), trials)


def test_nedc_error_falls_by_99_percent_within_8_trials_and_stays_there():
    rig = load_rig("dual-drive-loaded")
    outcome = learned(rig, rig.reference("nedc"), trials=100)
    assert outcome.halted is None
    assert max(outcome.mae[7:]) == outcome.mae[7] < 0.01 * outcome.mae[0]


@pytest.mark.parametrize(
    ("law", "left", "columns"),
    [({}, 0.02, [1, 2]), ({"level": "torque"}, 0.02, [3, 4]), ({"method": "proportional"}, 0.3, [1, 2])],
)
def test_each_update_learns_on_its_own_level(law, left, columns):
    outcome = learned(**law)
    assert outcome.mae[-1] < left * outcome.mae[0]
    assert np.flatnonzero(outcome.progress.best.any(axis=0)).tolist() == [0, *columns]


def test_the_model_knows_nothing_of_the_plants_truth():
    other = ROBOT.changed({"plant.model.shoulder.mass_kg": 20.0, "plant.delay_ticks": 4})
    table, error = empty_table(ROBOT, TRANSFER), np.random.default_rng(0).normal(0, 1e-3, (600, 2))
    first, second = (Learner(rig, TRANSFER, None, Law()).improved(table, error) for rig in (ROBOT, other))
    assert first[:, 1:].any() and np.array_equal(first, second)


def test_a_law_that_would_diverge_is_refused_before_any_trial():
    with pytest.raises(Refused, match=r"would not converge: at .* Hz.*No trial was run"):
        Learner(ROBOT, TRANSFER, None, Law(gain=2.2))
    with pytest.raises(Refused, match="would not converge"):
        Learner(ROBOT, TRANSFER, None, Law(method="proportional", cutoff_hz=15))


def test_wider_uncertainty_lowers_the_cutoff():
    wide = load_rig("dual-drive", ["randomise.delay_ticks=[0, 16]"])
    rigs = wide, load_rig("dual-drive")
    lowered, usual = (Learner(rig, rig.reference("ece15"), None, Law()).update.cutoff_hz for rig in rigs)
    assert lowered < 0.8 * usual


def test_a_plant_far_from_the_model_halts_with_the_best_trial():
    rig = load_rig("dual-drive", ["plant.delay_ticks=16"])
    reference = rig.reference("ece15")
    outcome = learned(rig, reference, trials=30)
    assert outcome.halted == f"the error grew in trial {len(outcome.mae)}"
    assert score(rig, reference, feedforward=outcome.progress.best).mae == min(outcome.mae) < outcome.mae[0]


def stopped(trial):
    return Trial.failed("stopped")


def intervened(trial):
    return replace(trial, interventions=1)


def interrupted(trial):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [(stopped, "not completed"), (intervened, "intervened"), (interrupted, "interrupted")],
)
def test_a_spoilt_trial_is_neither_learned_from_nor_kept(spoil, reason):
    run, tables = SimulatedTrials(ROBOT, TRANSFER, None, None), []

    def third_is_spoilt(table):
        tables.append(table)
        return spoil(run(table)) if len(tables) == 3 else run(table)

    outcome = Learner(ROBOT, TRANSFER, None, Law()).learn(third_is_spoilt, 8)
    assert reason in outcome.halted
    assert len(tables) == 3 and outcome.progress.best is tables[1]


def test_the_table_keeps_within_its_bound_and_the_supervisor_refuses_one_beyond():
    tight = ROBOT.changed({"residual.levels.velocity.feedforward_max": 0.05})
    table = learned(tight).progress.best
    assert np.abs(table[:, 1:]).max() == 0.05
    assert score(tight, TRANSFER, feedforward=table).interventions == 0
    assert score(tight, TRANSFER, feedforward=table * [1, 1.1, 1.1, 1, 1]).interventions > 0


def test_with_the_residual_it_holds_on_payloads_that_neither_has_met():
    policy = Policy.load(ROBOT.bundled_policy)
    alone, together = learned().progress.best, learned(policy=policy).progress.best
    assert score(ROBOT, TRANSFER, policy, feedforward=together).rmse < score(ROBOT, TRANSFER, policy).rmse
    for payload_kg in (0.5, 4.0):
        base, ilc, both = (
            score(ROBOT, TRANSFER, actor, feedforward=table, changes={"payload_kg": payload_kg}, seed=99)
            for actor, table in ((None, None), (None, alone), (policy, together))
        )
        assert both.rmse < min(0.2 * base.rmse, ilc.rmse)
        assert both.interventions == 0


def test_what_cannot_be_learned_on_says_why():
    rig = load_rig("dual-drive")
    with pytest.raises(BadInput, match=r"residual\.levels\.split\.feedforward_max: is 0"):
        Learner(rig, rig.reference("ece15"), None, Law(level="split"))
    with pytest.raises(BadInput, match="this rig has velocity, torque"):
        Learner(ROBOT, TRANSFER, None, Law(level="speed"))
    with pytest.raises(Refused, match="On the rig's model, the supervisor stopped the rig"):
        Learner(ROBOT, ROBOT.reference("transfer:0.3"), None, Law())
