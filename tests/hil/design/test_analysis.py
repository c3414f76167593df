import numpy as np
import pytest

from hil.design.analysis import Analysis
from hil.design.cases import Case
from hil.design.linearise import Lineariser
from hil.design.loop import close_loop
from hil.design.transfer import level_transfers, respond, scales
from hil.design.twin import Twin, tracking_errors
from hil.reference import Reference
from hil.rigs.rig import load_rig
from hil.simulator import Simulation

TUNED = ["gains.kp_nm_s_m=700", "gains.ki_nm_m=900", "gains.inertia_nm_s2_m=100"]


def analyse(name, settings=(), cycle=None, error_max=1e3, gain_margin=2.0):
    rig = load_rig(name, settings)
    return Analysis(rig, rig.reference(cycle), np.full(rig.shape.outputs, error_max), gain_margin)


@pytest.fixture(scope="module")
def vehicle():
    return analyse("dual-drive", cycle="ece15", error_max=2.0)


@pytest.fixture(scope="module")
def robot():
    return analyse("pick-place", error_max=0.1)


class Sweep:
    """Sines on the nonlinear simulator once it has settled at `outputs`, beside the linearisation there."""

    def __init__(self, rig, outputs, settling_s, periods_s, levels):
        self.twin = twin = Twin(rig)
        self.rig, self.omega, self.plant = (
            rig,
            2 * np.pi / np.array(periods_s),
            twin.plant({"delay_ticks": 2}),
        )
        self.time_s = np.arange(round((settling_s + 4 * max(periods_s)) / rig.period_s)) * rig.period_s
        self.window = slice(-round(max(periods_s) / rig.period_s), None)
        start = rig.training_reference(0, 1.0).values[0]
        self.path = start + np.minimum(self.time_s / (0.3 * settling_s), 1.0)[:, None] * (outputs - start)
        lineariser = Lineariser(twin)
        point = lineariser.point(self.plant, np.array(outputs), rate_share=0.0)
        loop = close_loop(rig, Case("model", {}, point, 2), lineariser.controller(point))
        self.transfers = level_transfers(rig, respond(loop, self.omega), self.omega, levels)

    def measure(self, index, size, on_reference):
        """Outputs, their rates and the applied values, at each frequency, for a sine on one input."""
        phases = np.exp(1j * np.outer(self.time_s, self.omega))
        value, rate, acceleration = (size * (phases @ (1j * self.omega) ** n).real for n in range(3))
        count = self.rig.shape.outputs if on_reference else self.rig.shape.level_outputs
        unit = np.eye(count)[index]
        trace = [self.path, 0 * self.path, 0 * self.path]
        table = np.zeros((len(value), self.rig.shape.level_outputs))
        if on_reference:
            trace = [
                old + np.outer(new, unit) for old, new in zip(trace, (value, rate, acceleration), strict=True)
            ]
        else:
            table = np.outer(value, unit)
        run = self.twin.start(Reference.smooth("sweep", self.time_s, *trace), self.plant, record=True)
        run.feedforward = np.column_stack([self.time_s, table])
        ticks = run.run_constant().ticks[self.window]
        basis = phases[: len(run.ticks)][self.window]
        signals = ticks["result"]["truth"], ticks["sensed"]["output_rate"], ticks["answer"]["applied"]
        return [2 * basis.conj().T @ (signal - signal.mean(axis=0)) / len(basis) / size for signal in signals]


def test_the_vehicles_s_and_t_match_a_sine_sweep():
    sweep = Sweep(load_rig("dual-drive", TUNED), [15.0], 120, [20, 4, 1, 0.4, 0.2], [0])
    s, t = sweep.transfers[0].s[:, 0, 0], sweep.transfers[0].t[:, 0, 0]
    assert sweep.measure(0, 0.2, on_reference=False)[0][:, 0] * 280 / 20 == pytest.approx(s, rel=0.005)
    assert sweep.measure(0, 1e-4, on_reference=True)[0][:, 0] == pytest.approx(t, rel=0.005)


def test_both_levels_of_the_robot_match_a_sine_sweep():
    rig = load_rig("pick-place")
    sweep = Sweep(rig, [-0.2, 1.4], 6, [2, 0.5, 0.2, 0.05], [0, 1])
    scale = scales(rig.level_outputs)
    columns = [sweep.measure(index, 1e-4 * size, on_reference=False) for index, size in enumerate(scale)]
    outputs, rates, applied = (np.stack(signal, axis=-1) * scale for signal in zip(*columns, strict=True))
    outer, inner = sweep.transfers[0], sweep.transfers[1]

    def assert_near(measured, computed):
        size = np.linalg.norm(computed, axis=(1, 2))
        assert np.all(np.linalg.norm(measured - computed, axis=(1, 2)) < 0.005 * size)

    # The inner loop's variable follows from its reference through T, and from its own residual through S.
    assert_near(rates[..., :2], inner.t @ applied[:, :2, :2])
    assert_near(rates[..., 2:] - inner.t @ applied[:, :2, 2:], inner.s)
    # Eq. 8.
    assert_near(outputs[..., :2], outer.s @ inner.t)
    assert_near(outputs[..., 2:], outer.residual @ np.linalg.inv(inner.t) @ inner.s)
    followed = [sweep.measure(index, 1e-7, on_reference=True)[0] for index in range(2)]
    assert_near(np.stack(followed, axis=-1), outer.t)


def test_only_levels_with_feedback_count_as_such(vehicle, robot):
    assert (vehicle.levels, robot.levels) == ([0], [0, 1])


def test_the_frequency_bounds_enclose_each_other(robot):
    for bounds in map(robot.frequency_bounds, robot.results):
        assert np.all(bounds.exact <= 1.02 * bounds.by_level)
        assert np.all(bounds.by_level <= bounds.worst_case)


@pytest.mark.parametrize(("name", "tightness"), [("vehicle", 0.5), ("robot", 0.8)])
def test_the_bound_holds_under_aimed_constant_and_random_residuals(request, name, tightness):
    analysis, generator = request.getfixturevalue(name), np.random.default_rng(0)
    errors, rig = analysis.errors(analysis.beta), analysis.rig
    assert np.all(errors.simulated <= errors.bound)
    assert np.all(errors.simulated > np.maximum(tightness * errors.bound, 1.1 * errors.base))

    # On a simulation of its own, with plants from anywhere in [randomise] and residuals on their bounds.
    for trial in range(8):
        changes = {key: generator.uniform(*ends) for key, ends in rig.random_ranges.items()}
        changes["delay_ticks"] = round(changes["delay_ticks"])
        run = Simulation(rig, analysis.trace, changes=changes, supervised=False, record=True)
        action = generator.choice([-1.0, 1.0], len(analysis.beta))
        while run.next_decision():
            action *= np.where(generator.random(len(action)) < 0.04 * trial, -1, 1)
            run.act_all(action)
        assert np.all(np.abs(tracking_errors(run.ticks)).max(axis=0) <= errors.bound)


@pytest.mark.parametrize("name", ["vehicle", "robot"])
def test_the_recommended_beta_is_the_largest_within_the_error(request, name):
    analysis = request.getfixturevalue(name)
    found = analysis.recommend()
    assert found.limited_by == "error" and found.beta > 0
    assert np.all(analysis.errors(found.beta).bound <= analysis.error_max)
    assert np.any(analysis.errors(found.beta + 0.01).bound > analysis.error_max)


def test_the_gain_margin_is_where_the_simulator_begins_to_oscillate():
    analysis = analyse("dual-drive", TUNED, "ece15", gain_margin=3.5)
    margin, found = analysis.least_margins(0).gain, analysis.recommend()
    assert found.limited_by == "gain margin"
    assert found.beta == pytest.approx(margin / 3.5 - 1, abs=0.011)

    def ripple(factor):
        rig = analysis.rig.changed({"gains.kp_nm_s_m": 700 * factor, "gains.ki_nm_m": 900 * factor})
        cruise, lightest = (
            Reference.linear("", [0, 2, 102, 200], [0, 0, 3, 3]),
            {"mass_kg": 750, "delay_ticks": 2},
        )
        run = Simulation(rig, cruise, changes=lightest, supervised=False, record=True).run_constant()
        return np.ptp(tracking_errors(run.ticks)[-200:])

    assert ripple(0.97 * margin) < 1e-5 and ripple(1.03 * margin) > 1e-3
