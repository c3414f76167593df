import numpy as np
import pytest

from hil.errors import BadInput, Refused
from hil.evaluation.score import Scorer
from hil.rigs.rig import load_rig
from hil.rigs.template import write_template
from hil.training.recipes import read_recipe
from hil.training.twin import load_twin_settings, train_twin, twin_settings
from hil.training.twin.actor import TrainedActor, new_network

SMALL = {"plants": 8, "traces": 8}


@pytest.fixture(scope="module")
def rig():
    return load_rig()


def trained(rig, ticks, seed=0, **options):
    return train_twin(rig, seed, load_twin_settings(SMALL | {"ticks": ticks}), **options)


def test_a_short_training_beats_the_best_constant_on_an_unseen_trace(rig):
    reports = []
    policy = trained(rig, 12_000_000, progress=lambda done, text: reports.append(done))
    scorer = Scorer(rig, rig.reference("nedc"))
    found = scorer(policy)
    assert found.successful and found.mae < scorer([1, -1, 1, 1]).mae
    assert reports == sorted(reports) and reports[-1] == 1


def test_the_same_seed_gives_the_same_file(rig):
    first, again, other = (trained(rig, 200_000, seed) for seed in (1, 1, 2))
    assert first.data == again.data != other.data


@pytest.mark.parametrize(
    ("hold_s", "given", "horizon", "segment"),
    [
        (1.5, {}, 3, 16),
        (0.1, {}, 10, 51),
        (0.1, {"horizon_holds": 4}, 4, 21),
        (0.1, {"segment_holds": 30}, 6, 30),
    ],
)
def test_the_horizon_is_the_base_loops_time_constant_unless_given(rig, hold_s, given, horizon, segment):
    """That is 903 kg over 110 N·m s/m through a ratio of 8.62 / m, or 0.95 s."""
    settings = load_twin_settings(SMALL | given | {"ticks": 1, "nominal_share": 1})
    rig = rig.changed({"residual.hold_s": hold_s, "residual.bound": "absolute"})
    used = train_twin(rig, 0, settings).provenance["settings"]
    assert (used["horizon_holds"], used["segment_holds"]) == (horizon, segment)


def test_an_energy_weight_trades_tracking_for_losses(rig):
    wide = rig.changed({"residual.beta": 0.5})
    scorer = Scorer(wide, rig.reference("nedc"))
    keen, frugal = (
        scorer(trained(wide.changed({"reward.energy": weight}), 4_000_000)) for weight in (0, 0.7)
    )
    assert frugal.loss_kwh < 1.05 * scorer().loss_kwh < keen.loss_kwh
    assert keen.mae < frugal.mae < scorer().mae


def test_back_propagation_matches_finite_differences(rig):
    generator = np.random.default_rng(0)
    seen, slopes = generator.normal(size=(30, 20)), generator.normal(size=(30, 4))
    actor = TrainedActor(new_network(rig, load_twin_settings(), seen, generator), saturation=1e9)
    weights = actor.packed.weights
    weights += generator.normal(0, 0.05, weights.shape)
    gradient, direction = actor.gradient(seen, slopes), generator.normal(0, 1e-5, weights.shape)

    def objective(step):
        weights[:] += step * direction
        return np.sum(slopes * actor.network().residual(seen[:, :16], seen[:, 16:]))

    assert (objective(1) - objective(-2)) / 2 == pytest.approx(np.sum(gradient * direction), rel=0.01)


def test_a_rig_in_plain_python_learns(tmp_path):
    module, rig_file = write_template(tmp_path)
    module.write_text(module.read_text().replace("compiled=True", "compiled=False"))
    rig = load_rig(str(rig_file))
    settings = load_twin_settings(
        {"ticks": 25_000, "plants": 2, "traces": 2, "trace_ticks": 600}, compiled=False
    )
    scorer = Scorer(rig, rig.reference("random:1:5"))
    assert scorer(train_twin(rig, 0, settings)).improvement(scorer()) > 0.05


def test_a_plant_that_trips_at_once_is_refused(rig):
    broken = rig.changed({"reward.interventions": 1, "randomise.dc_voltage_v": [100, 200]})
    with pytest.raises(Refused, match=r"base cascade fails on .*dc_voltage_v"):
        trained(broken, 1000)


def test_training_goes_on_through_trips(rig):
    tight = {"tracking_band": 0.5, "following_error": 1.0}
    rig = rig.changed({"reward.interventions": 1, "limits.outputs.speed_m_s": tight})
    scorer = Scorer(rig, rig.reference("eudc"))
    assert scorer(trained(rig, 2_000_000)).cost < scorer().cost


def test_a_misspelt_setting_is_named_with_its_file(tmp_path):
    (tmp_path / "mine.toml").write_text('method = "twin"\nlearnin_rate = 0.1\n')
    with pytest.raises(BadInput, match=r"mine\.toml: learnin_rate: unknown key; did you mean learning_rate"):
        twin_settings(read_recipe(str(tmp_path / "mine.toml")))


@pytest.mark.parametrize("first_line", ['method = "twin"', 'extends = "twin"'])
def test_a_recipe_file_is_read_once_and_holds_in_plain_python_too(tmp_path, first_line):
    (path := tmp_path / "mine.toml").write_text(
        f"{first_line}\nplants = 5\ntraces = 6\nplain_python.traces = 3"
    )
    file = read_recipe(str(path), {"pairs": 7})
    path.unlink()  # as on a cluster's worker
    compiled, plain = twin_settings(file), twin_settings(file, compiled=False)
    assert (compiled.plants, compiled.traces, compiled.pairs, compiled.ticks) == (5, 6, 7, 100_000_000)
    assert (plain.plants, plain.traces, plain.pairs, plain.ticks) == (5, 3, 7, 400_000)
