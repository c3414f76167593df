"""What a jog shows about one drive's signs and scales."""

import math
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from firmware_bridge.drives import Array, Feedback, Finding

TORQUE_TOLERANCE = 0.25  # the flux builds up during a push
POSITION_TOLERANCE = 0.05
LEAST_TRAVEL_RAD = 0.5


class Motion(NamedTuple):
    """One value per tick."""

    time_s: Array
    command_torque: Array
    torque: Array
    speed: Array
    position: Array


def review_jog(
    name: str, motion: Motion, measures: Collection[Feedback], standstill_rad_s: float
) -> list[Finding]:
    """Empty if the drive was never pushed."""
    if not motion.command_torque.any():
        return []
    findings = [_direction(motion, standstill_rad_s)]
    if Feedback.TORQUE in measures:
        findings.append(_torque_scale(motion))
    steps = np.diff(motion.time_s) * (motion.speed[1:] + motion.speed[:-1]) / 2
    if Feedback.POSITION in measures and np.abs(steps).sum() > LEAST_TRAVEL_RAD:
        findings.append(_position_scale(steps, np.diff(motion.position)))
    turns = (
        f"{steps.sum() / math.tau:+.2f} turns in all, by its speed signal. Only you can see the shaft: if it "
        f"turned the other way, reverse link.drives.{name}.sign; if by another amount, correct the drive's scaling"
    )
    return [
        Finding(f"{name}: {f.check}", f.passed, f.detail) for f in [*findings, Finding("travel", True, turns)]
    ]


def _pushes(command: Array) -> Iterator[slice]:
    edges = [0, *np.flatnonzero(np.diff(np.sign(command))) + 1, len(command)]
    return (slice(start, end + 1) for start, end in pairwise(edges) if command[start])


def _direction(motion: Motion, standstill_rad_s: float) -> Finding:
    agrees = []
    for push in _pushes(motion.command_torque):
        for way in (1, -1):
            speed = way * motion.speed[push]
            # Friction too can slow a shaft down, so only speed that a push has gained shows the sign.
            if speed.max() > max(speed[0], 0.0) + standstill_rad_s:
                agrees.append(way * motion.command_torque[push.start] > 0)
    if not agrees:
        advice = "If the shaft did turn, its speed sensor is dead. If not, hold longer or raise --torque"
        return Finding("direction", False, f"no motion was measured. {advice}.")
    if all(agrees):
        return Finding("direction", True, "its speed follows the sign of its torque")
    advice = (
        "Correct the sensor's direction or the phase order in the drive; link `sign` reverses both, so cannot"
    )
    return Finding("direction", False, f"its speed has the opposite sign to its torque. {advice}.")


def _torque_scale(motion: Motion) -> Finding:
    pushed = motion.command_torque != 0
    commanded = motion.command_torque[pushed]
    ratio = float(motion.torque[pushed] @ np.sign(commanded) / np.abs(commanded).sum())
    found = f"it reports {ratio:.2f} times the commanded torque"
    if abs(ratio - 1) <= TORQUE_TOLERANCE:
        return Finding("torque scale", True, found)
    return Finding(
        "torque scale", False, f"{found}. Hold for some seconds; check its torque constant and limits."
    )


def _position_scale(by_speed: Array, by_position: Array) -> Finding:
    ratio = float(by_position @ np.sign(by_speed) / np.abs(by_speed).sum())
    found = f"its position moves {ratio:.2f} times as far as its speed says"
    if abs(ratio - 1) <= POSITION_TOLERANCE:
        return Finding("position scale", True, found)
    return Finding("position scale", False, f"{found}. Check its encoder counts, pole pairs and gear ratio.")
