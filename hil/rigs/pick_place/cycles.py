"""The robot's cycles, and the checks that they and its stations lie within its limits."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from firmware_bridge.drives import Array
from hil.errors import BadInput
from hil.reference import Reference
from hil.rigs.moves import Move, load_moves, point_to_point, random_pose, through_poses
from hil.rigs.pick_place.arm import pose_at, tip_of

if TYPE_CHECKING:
    from hil.rigs.rig import Rig

MOVE_S = 0.9
MOVE_RANGE_S = (0.1, 60.0)
DWELL_S = 0.45
# Random moves keep this share of the workspace's width from its edges.
CLEARANCE = 0.08
DETOUR_TRIES = 20


def stations(rig: "Rig") -> tuple[Array, Array]:
    return pose_at(rig.model, rig.model.pick_m), pose_at(rig.model, rig.model.place_m)


def outside_workspace(rig: "Rig", poses: Array, clearance: float = 0.0) -> Array:
    low, high = np.transpose([limit.range for limit in rig.limits.derived.values()])
    tips, inset = tip_of(rig.model, poses), clearance * (high - low)
    return np.asarray(((tips < low + inset) | (tips > high - inset)).any(axis=-1))


def reference(rig: "Rig", cycle: str, column: str | None, unit: str | None) -> Reference:
    """`transfer[:SECONDS]` fetches one part and puts it down, taking that long for each of the two moves."""
    if named := re.fullmatch(r"transfer(?::(\d+\.?\d*|\.\d+))?", cycle.strip().lower()):
        move_s, (pick, place) = float(named[1] or MOVE_S), stations(rig)
        if not MOVE_RANGE_S[0] <= move_s <= MOVE_RANGE_S[1]:
            raise BadInput(f"{cycle}: a move takes from {MOVE_RANGE_S[0]:g} to {MOVE_RANGE_S[1]:g} s.")
        moves = [Move(place, 0.0, 0.3), Move(pick, move_s, DWELL_S), Move(place, move_s, DWELL_S)]
        found = point_to_point(named[0], place, moves, rig.period_s)
    else:
        found = load_moves(rig, cycle, column, unit, "transfer[:SECONDS], ")
    if (outside := outside_workspace(rig, found.values)).any():
        row = int(np.argmax(outside))
        x, y = tip_of(rig.model, found.values[row])
        raise BadInput(
            f"{found.name} takes the tip out of the workspace at {found.time_s[row]:.2f} s, at x {x:.3f} m "
            f"and y {y:.3f} m. Change the cycle, or limits.derived if there is room."
        )
    return found


def training_reference(rig: "Rig", seed: int, duration_s: float) -> Reference:
    """To and fro between the stations at random speeds, half of the time by way of a random pose."""
    generator, (pick, place) = np.random.default_rng(seed), stations(rig)

    def poses() -> Iterator[Array]:
        while True:
            for station in (pick, place):
                for _ in range(DETOUR_TRIES if generator.random() < 0.5 else 0):
                    detour = random_pose(rig, generator)
                    paths = np.linspace([pick, place], [detour, detour], 30)
                    if not outside_workspace(rig, paths, CLEARANCE).any():
                        yield detour
                        break
                yield station

    return through_poses(rig, seed, duration_s, place, poses())


def review(rig: "Rig") -> list[tuple[str, str]]:
    problems = []
    allowed = np.transpose([limits.reference for limits in rig.limits.outputs.values()])
    for key, pose in zip(("pick_m", "place_m"), stations(rig), strict=True):
        if not np.allclose(tip_of(rig.model, pose), getattr(rig.model, key)):
            problems.append((f"model.{key}", "out of the arm's reach"))
        elif outside_workspace(rig, pose):
            problems.append((f"model.{key}", "outside the workspace that limits.derived gives"))
        elif (pose < allowed[0]).any() or (pose > allowed[1]).any():
            problems.append((f"model.{key}", f"needs the angles {pose.round(2)}, beyond limits.outputs"))
    if np.hypot(*np.subtract(rig.model.pick_m, rig.model.place_m)) <= 2 * rig.model.grip_radius_m:
        problems.append(("model.place_m", "must be more than twice grip_radius_m from pick_m"))
    for (name, drive), low, high in zip(rig.limits.drives.items(), *allowed, strict=True):
        if drive.position_rad is None:
            problems.append((f"limits.drives.{name}.position_rad", "missing; a joint has ends"))
        elif low <= drive.position_rad[0] or high >= drive.position_rad[1]:
            problems.append(
                (f"limits.drives.{name}.position_rad", "must enclose the joint's reference range")
            )
    return problems
