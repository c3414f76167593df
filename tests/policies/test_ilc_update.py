import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policies.ilc import Progress, Update, typical, zero_phase

TICKS, PERIOD_S = 1000, 0.01
TIME = np.arange(TICKS) * PERIOD_S
BUMP = np.exp(-(((TIME - 5) / 0.5) ** 2))[:, None]


def lag(time_constant=0.1, delay=1, matrix=((1.0,),)):
    pole = np.exp(-PERIOD_S / time_constant)
    pulse = np.concatenate([np.zeros(delay), (1 - pole) * pole ** np.arange(TICKS - delay)])
    return pulse[:, None, None] * np.array(matrix)


def answer(response, u):
    outputs, inputs = response.shape[1:]
    return np.transpose(
        [sum(np.convolve(response[:, o, i], u[:, i])[:TICKS] for i in range(inputs)) for o in range(outputs)]
    )


def errors(update, plant, wanted, trials):
    u, found = np.zeros((TICKS, plant.shape[2])), []
    for _ in range(trials):
        error = wanted - answer(plant, u)
        found.append(np.linalg.norm(error))
        u = update(u, error, np.inf)
    return np.array(found) / found[0]


@pytest.mark.parametrize(("frequency_hz", "gain"), [(0.5, 1.0), (5, 0.5), (10, 1 / 65)])
def test_the_q_filter_shifts_nothing(frequency_hz, gain):
    wave = np.sin(2 * np.pi * frequency_hz * TIME + 1)[:, None]
    assert zero_phase(wave, 5, PERIOD_S)[200:-200] == pytest.approx(gain * wave[200:-200], abs=1e-5)


def test_the_q_filter_keeps_both_ends_apart():
    step = (TIME > 5).astype(float)[:, None]
    assert zero_phase(step, 2, PERIOD_S)[[0, -1], 0] == pytest.approx([0, 1], abs=1e-6)


def test_the_inverse_removes_its_gain_of_the_error_in_each_trial_despite_coupling():
    plant = lag(delay=3, matrix=[[1, 0.8], [-0.5, 1]])
    update = Update(plant, TICKS, PERIOD_S, "inverse", 0.6)
    assert errors(update, plant, BUMP * [1, -2], 5) == pytest.approx(0.4 ** np.arange(5), rel=0.01)
    assert update.check([plant]).factor == pytest.approx(0.4, abs=0.001)


def test_a_loop_that_cancels_constants_is_inverted_up_to_the_trials_end():
    plant = lag(0.05) - lag(0.5)
    wanted = np.clip(TIME - 6, 0, 1)[:, None]
    assert errors(Update(plant, TICKS, PERIOD_S, "inverse", 0.8), plant, wanted, 6)[-1] < 0.005


def test_the_proportional_update_is_the_error_times_a_constant():
    update = Update(lag(matrix=[[4.0]]), TICKS, PERIOD_S, "proportional", 0.5)
    assert update(0 * BUMP, BUMP, np.inf) == pytest.approx(BUMP / 8, rel=0.04, abs=1e-4)


@pytest.mark.parametrize("method", ["inverse", "proportional"])
def test_the_check_foretells_divergence_and_a_lower_cutoff_cures_it(method):
    update, plant = Update(lag(), TICKS, PERIOD_S, method, 0.9), lag(delay=16)
    wanted = np.exp(-(((TIME - 3) / 0.1) ** 2))[:, None]
    assert not update.check([lag(), plant]).holds
    assert errors(update, plant, wanted, 30)[-1] > 10
    assert update.check([lag(), plant], lower_cutoff=True).holds
    assert errors(update, plant, wanted, 30)[-1] < 1.2


def test_no_cutoff_saves_a_plant_of_the_wrong_sign():
    assert not Update(lag(), TICKS, PERIOD_S, "inverse", 0.5).check([-lag()], lower_cutoff=True).holds


@given(st.floats(-1e6, 1e6), st.floats(0.01, 100))
def test_the_bound_always_holds(size, bound):
    update = Update(lag(), TICKS, PERIOD_S, "inverse", 1.0)
    assert np.abs(update(bound * np.sign(BUMP - 0.5), size * BUMP, bound)).max() <= bound


@pytest.mark.parametrize("error", [BUMP[:-1], BUMP * np.nan])
def test_an_incomplete_trial_is_not_learned_from(error):
    with pytest.raises(ValueError, match="complete"):
        Update(lag(), TICKS, PERIOD_S, "inverse", 1.0)(BUMP, error, 1.0)


def test_a_response_that_met_a_switch_is_left_out():
    kept = typical([lag(0.09), 30 * lag(), lag(0.11), lag(0.1), lag(0.105)])
    assert len(kept) >= 3 and max(response.max() for response in kept) < 0.2


@pytest.mark.parametrize(
    ("trials", "grew"),
    [([1, 1.1], False), ([1, 1.3], True), ([1, 0.2, 0.25, 0.3], False), ([1, 0.2, 0.25, 0.32], True)],
)
def test_growth_is_judged_against_the_best_trial(trials, grew):
    progress = Progress()
    for error in trials:
        progress.add(np.array([error]), error)
    assert (progress.grew, progress.best) == (grew, min(trials))
