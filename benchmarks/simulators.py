"""The simulators' speed on one core, beside motulator and gym-electric-motor at a 100 µs step."""

import warnings
from statistics import median
from time import perf_counter

import numpy as np

from hil.bench.measure import measure_service
from hil.rigs.rig import load_rig
from hil.simulator import Simulation


def batch(rig, seconds, **options):
    simulation = Simulation(rig, rig.training_reference(1, seconds), **options).run_constant()

    def speed():
        simulation.reset()
        began = perf_counter()
        simulation.run_constant()
        return simulation.world.totals.ticks * rig.period_s / (perf_counter() - began)

    return speed


def motulator(machine):
    """Its own sensored current-vector control, as our detailed plant includes the inverter's."""
    import motulator.drive.control.im as control
    from motulator.drive import model
    from motulator.drive.utils import InductionMachineInvGammaPars, InductionMachinePars

    g = machine.lm_h / machine.lr_h
    leakage, rotor = machine.ls_h - g * machine.lm_h, g * g * machine.rr_ohm
    values = InductionMachineInvGammaPars(
        n_p=2, R_s=machine.rs_ohm, R_R=rotor, L_sgm=leakage, L_M=g * machine.lm_h
    )
    plant = model.InductionMachine(InductionMachinePars.from_inv_gamma_model_pars(values))
    drive = model.Drive(model.VoltageSourceConverter(u_dc=600), plant, model.StiffMechanicalSystem(J=12))
    references = control.CurrentReferenceCfg(values, max_i_s=70)
    controller = control.CurrentVectorControl(values, references, T_s=1e-4, sensorless=False)
    controller.ref.tau_M = lambda time: 50
    began = perf_counter()
    model.Simulation(drive, controller).simulate(t_stop=0.3)
    return 0.3 / (perf_counter() - began)


def gym_electric_motor():
    import gym_electric_motor as gem

    environment = gem.make("Cont-TC-SCIM-v0", tau=1e-4, visualization=(), constraints=())
    environment.reset()
    began = perf_counter()
    for step in range(3000):
        environment.step(0.05 * np.cos(0.0314 * step - np.array([0, 2.094, 4.189])))
    return 0.3 / (perf_counter() - began)


def lock_step(rig):
    """The difference of two runs, which leaves out the start."""
    walls = []
    for seconds in (1, 601):
        began = perf_counter()
        measure_service(rig, seconds, fast=True)
        walls.append(perf_counter() - began)
    return 600 / (walls[1] - walls[0])


def main():
    warnings.simplefilter("ignore")
    rig = load_rig()
    cases = {
        "averaged plant with cascade": batch(rig, 3600, supervised=False),
        "the same with the supervisor": batch(rig, 3600),
        "detailed plant, two machines": batch(rig, 300, fidelity="detailed"),
        "motulator, one machine": lambda: motulator(rig.model.m1),
        "gym-electric-motor, one machine": gym_electric_motor,
        "--fast through all processes": lambda: lock_step(rig.changed({"residual.hold_s": rig.period_s})),
    }
    rounds = [[case() for case in cases.values()] for _ in range(5)]
    speeds = [median(values) for values in zip(*rounds, strict=True)]
    for name, speed in zip(cases, speeds, strict=True):
        print(f"{name:34}{speed:12,.1f} times real time")
    print(f"per machine, against the faster peer: {2 * speeds[2] / max(speeds[3:5]):,.0f} times")


if __name__ == "__main__":
    main()
