"""A two-axis pick-and-place robot under computed-torque control."""

from hil.rigs.kind import Level, RigKind, Signal
from hil.rigs.pick_place import arm, control, cycles, plant
from hil.rigs.pick_place.control import JOINTS, per_joint

KIND = RigKind(
    name="pick-place",
    model=arm.Model,
    gains=control.Gains,
    drives=JOINTS,
    outputs=tuple(Signal(joint, "rad") for joint in JOINTS),
    levels=(
        Level("velocity", per_joint("velocity", "rad/s", 1, 1), control.velocity_law),
        Level("torque", per_joint("torque", "N·m", 60, 25), control.torque_law),
    ),
    observation=control.OBSERVATION,
    memory=control.MEMORY,
    derived=(Signal("tip_x", "m"), Signal("tip_y", "m")),
    constants=arm.constants,
    derive=control.derive,
    observe=control.observe,
    update=control.update,
    to_commands=control.to_commands,
    brake=control.brake,
    plants={"rigid": plant.RIGID},
    reference=cycles.reference,
    training_reference=cycles.training_reference,
    review=cycles.review,
)
