"""The reference rig against figures from a separate model, and its machine against motulator."""

from math import pi, sqrt

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from firmware_bridge.drives import Feedback
from hil.compile import bind
from hil.plant import SimulatedPlant
from hil.reference import Reference
from hil.rigs.drivetrain.detailed import STEP_S, advance_machine
from hil.rigs.rig import load_rig
from hil.simulator import Simulation
from safety.core.codes import Cause, State

# Base error in m/s, base loss in kWh, and the reduction by the constant residual (+1, -1, +1, +1).
FIGURES = {
    "modal-test.csv": (0.2231, 0.3303, 0.193),
    "nedc": (0.2336, 0.1039, 0.190),
    "ece15": (0.2617, 0.0131, 0.188),
    "WLTC3b.csv": (0.2936, 0.2390, 0.190),
    "UDDS.csv": (0.3573, 0.1534, 0.192),
}


@pytest.mark.parametrize(("fidelity", "tolerance"), [("averaged", 0.02), ("detailed", 0.05)])
@pytest.mark.parametrize("trace", FIGURES)
def test_base_error_and_loss_agree_and_no_limit_acts(request, trace, fidelity, tolerance):
    rig, (error, loss, constant) = load_rig(), FIGURES[trace]
    cycle = str(request.getfixturevalue("shared") / "cycles" / trace) if "." in trace else trace
    simulation = Simulation(rig, rig.reference(cycle), fidelity=fidelity).run_constant()
    assert (simulation.mae, simulation.loss_kwh) == pytest.approx((error, loss), rel=tolerance)
    assert simulation.world.guard.event_count == 0
    base = simulation.mae
    simulation.reset()
    assert 1 - simulation.run_constant([1, -1, 1, 1]).mae / base == pytest.approx(constant, abs=0.01)


def motulator_machine():
    from motulator.drive.model import InductionMachine
    from motulator.drive.utils import InductionMachineInvGammaPars, InductionMachinePars

    m = load_rig().model.m1
    g = m.lm_h / m.lr_h
    inverse = InductionMachineInvGammaPars(
        n_p=2, R_s=m.rs_ohm, R_R=g * g * m.rr_ohm, L_sgm=m.ls_h - g * m.lm_h, L_M=g * m.lm_h
    )
    return InductionMachine(InductionMachinePars.from_inv_gamma_model_pars(inverse))


def step_motulator(machine, voltage, speed, seconds):
    """`voltage` is a function of time, in stator coordinates."""

    def slopes(time, fluxes):
        machine.state.psi_ss, machine.state.psi_rs = fluxes
        machine.inp.u_ss, machine.inp.w_M = voltage(time), speed
        machine.set_outputs(time)
        return machine.rhs()[:2]

    start = np.array([machine.state.psi_ss, machine.state.psi_rs], complex)
    slopes(seconds, solve_ivp(slopes, (0, seconds), start, rtol=1e-7, atol=1e-9).y[:, -1])
    return machine.out.tau_M, abs(machine.out.i_ss)


def supply(bench, steps, rotor_speed):
    for _ in range(steps):
        advance_machine(bench.plant.q.fixed, bench.plant.z, 0, rotor_speed, STEP_S)


def test_the_machine_agrees_with_motulator_in_steady_state():
    peak, frequency, speed = 400 * sqrt(2 / 3), 2 * pi * 50, 1460 * pi / 30
    bench = SimulatedPlant(load_rig()).bench
    z = bench.plant.z
    z.voltage[0], z.frame_speed[0] = peak, frequency
    bind(supply, bench, (1, 1.0), {})(10_000, 2 * speed)
    ours = z.torque[0], abs(z.current[0])
    assert ours == pytest.approx(
        step_motulator(motulator_machine(), lambda t: peak * np.exp(1j * frequency * t), speed, 1.0), rel=0.01
    )
    assert ours == pytest.approx((113.05, 41.45), rel=0.001)


def test_the_machine_agrees_with_motulator_through_a_torque_step():
    """motulator's machine gets the voltages of our current controller."""
    plant, machine = (
        SimulatedPlant(
            load_rig(
                "dual-drive",
                [
                    "plant.model.mass_kg=1e9",
                    "plant.model.rolling_coefficient=0",
                    "plant.model.rolling_coefficient_s2_m2=0",
                ],
            )
        ),
        motulator_machine(),
    )
    z, angle, speed = plant.bench.plant.z, 0.0, 100.0
    z.speed = z.rotor_speed = speed / plant.bench.plant.q.fixed.ratio[0]
    ours, theirs = [], []
    for step in range(2300):
        plant.step(np.array([[40.0 * (step >= 2000), 0], [0.9, 0], [1, 1]]), STEP_S)
        voltage, turning = z.voltage[0] * np.exp(1j * angle), z.frame_speed[0]
        theirs.append(
            step_motulator(machine, lambda t, u=voltage, w=turning: u * np.exp(1j * w * t), speed, STEP_S)
        )
        ours.append((plant.feedback[Feedback.TORQUE, 0], plant.feedback[Feedback.CURRENT, 0]))
        angle += turning * STEP_S
    ours, theirs = np.array(ours), np.array(theirs)
    assert (np.abs(ours - theirs).max(axis=0) < 0.01 * theirs.max(axis=0)).all()
    assert theirs[[1999, 2030, -1], 0] == pytest.approx([0, 40, 40], abs=0.4)


def test_r6_a_delayed_command_acts_one_period_late():
    plant, command = SimulatedPlant(load_rig("dual-drive-loaded")), np.array([[0, 0], [0.5, 0], [1.0, 1.0]])
    currents = []
    for _ in range(2):
        plant.step(command, 0.02)
        currents.append(plant.feedback[Feedback.CURRENT, 0])
    assert currents == pytest.approx([0, 0.5 / 0.06419], rel=0.01)


def downhill(*settings):
    """A slope that the velocity law, held to a legal 10 N·m, cannot hold."""
    slope = [
        "plant.model.grade=-0.05",
        "gains.torque_max_nm=10",
        "limits.outputs.speed_m_s.following_error=99",
    ]
    rig = load_rig(
        "dual-drive",
        [*slope, "limits.drives.m1.speed_rad_s=175", "limits.outputs.speed_m_s.reference=[0,20]", *settings],
    )
    return Simulation(rig, Reference.linear("hill", [0, 200], [0, 15]), record=True).run_constant()


def test_s7_an_outside_load_that_overspeeds_the_shaft_is_braked_to_rest_and_latched():
    simulation = downhill("limits.drives.m1.standstill_rad_s=5", "limits.drives.m2.standstill_rad_s=6")
    states = simulation.ticks["result"]["state"]
    assert (simulation.world.guard.latch, simulation.world.guard.state) == (Cause.SPEED, State.STOPPED)
    assert (states == State.STOPPING).sum() > 100
    assert abs(simulation.world.plant.z.speed) < 0.6


def test_s6_braking_stays_within_the_dc_voltage_limit_of_a_weak_supply():
    simulation = downhill("plant.model.dc_resistance_ohm=5", "limits.stop.deadline_s=10")
    voltage = simulation.ticks["sensed"]["drives"]["dc_voltage"]
    causes = set(simulation.world.guard.events[: simulation.world.guard.event_count, 0])
    assert Cause.BRAKING_FAILED in causes  # the deadline, as it cannot brake as hard as it would
    assert 730 < voltage.max() <= 750
