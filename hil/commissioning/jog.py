"""The rig that `hil jog` runs: the same drives under the same supervisor, each with a small torque of its own.

It trusts neither the rig's model and gains nor the sign of any sensor, because those are what a jog tests.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from firmware_bridge.drives import Array
from hil.config import Config
from hil.errors import BadInput
from hil.reference import Reference
from hil.rigs.kind import Level, Signal, no_constants
from hil.rigs.rig import Rig
from hil.tables import validate
from safety.core.records import Record

ADAPTER = f"{__name__}:jog_rig"
TORQUE_SHARE, TORQUE_SHARE_MAX = 0.1, 0.5
SPEED_SHARE, SPEED_SHARE_MAX = 0.1, 0.25
SPEED_RAD_S = 10.0
TRIP_PER_JOG_SPEED = 2.0
TAPER = 0.5  # the share of the jog speed over which the torque fades out
RAMP_S = 2.0
RATE_HZ = 50.0
IDLE_S = 600.0


def _chosen(option: str, asked: float | None, default: float, most: float, drive: str) -> float:
    if asked is not None and asked > most:
        raise BadInput(f"{option} {asked:g} is more than a jog may use for {drive}: at most {most:g}")
    return asked or default


def with_jog_request(rig: Rig, torque_nm: float | None, speed_rad_s: float | None) -> Rig:
    """The same rig, carrying each drive's jog torque and speed to the service's processes in `live.jog`."""
    request = {}
    for name, limits in rig.limits.drives.items():
        torque, speed = limits.torque_command_nm, limits.speed_rad_s
        usual_speed = min(SPEED_RAD_S, SPEED_SHARE * speed)
        request[name] = {
            "torque_nm": _chosen(
                "--torque", torque_nm, TORQUE_SHARE * torque, TORQUE_SHARE_MAX * torque, name
            ),
            "speed_rad_s": _chosen("--speed", speed_rad_s, usual_speed, SPEED_SHARE_MAX * speed, name),
        }
    return rig.changed({"live.jog": request})


def torque_signal(drive: str) -> Signal:
    return Signal(f"{drive}_torque", "N·m")


def idle_reference(rig: Rig) -> Reference:
    return Reference.linear("jog", [0.0, IDLE_S], np.zeros((2, len(rig.kind.drives))))


def jog_rig(rig: Rig) -> Rig:
    """From the result of `with_jog_request`. Its set-points are the drives' torques."""
    jog_speeds = np.array([rig.config.live["jog"][drive]["speed_rad_s"] for drive in rig.kind.drives])
    fluxes = np.array([drive.flux_command_vs for drive in rig.limits.drives.values()])
    torques = tuple(torque_signal(drive) for drive in rig.kind.drives)

    def derive(p: Record, x: Record) -> None:
        x.output[:] = x.drives.torque

    def push(p: Record, x: Record, m: Record, u: Array, base: Array) -> None:
        # By the size of every shaft's speed, so that neither a wrong sign nor a gear lets one run away.
        headroom = 1.0 - np.max(np.abs(x.drives.speed) / jog_speeds)
        base[:] = x.reference * np.clip(headroom / TAPER, 0.0, 1.0)

    def to_commands(p: Record, x: Record, u: Array, command: Record) -> None:
        command.torque[:] = u
        command.flux[:] = fluxes * (x.reference != 0.0)

    def coast(p: Record, x: Record, command: Record) -> None:
        command.torque[:] = command.flux[:] = 0.0

    def nothing(*arguments: object) -> None:
        pass

    kind = replace(
        rig.kind,
        name="jog",
        outputs=torques,
        levels=(Level("jog", torques, push),),
        observation=(Signal("unused"),),
        memory=(),
        preview_s=(),
        derived=(),
        derive=derive,
        observe=nothing,
        update=nothing,
        to_commands=to_commands,
        brake=coast,
        constants=no_constants,
        review=lambda rig: [],
        reachable_rate=None,
        compiled=False,
    )
    return Rig(validate(Config, _jog_tables(rig), rig.origin), rig.origin, kind)


def _jog_tables(rig: Rig) -> dict[str, Any]:
    tree = rig.config.model_dump()
    limits, request = tree["limits"], tree["live"]["jog"]
    tree["rate_hz"] = min(tree["rate_hz"], max(RATE_HZ, 4 / min(limits["hold_s"], limits["feedback_age_s"])))
    tree["residual"] |= {"beta": 0.0, "levels": {}}
    tree |= {"envelope": {}, "live": {"setpoint": {}}, "criteria": {}}
    limits |= {"outputs": {}, "derived": {}}
    limits["stop"]["brake_on"] = []
    for name, drive in limits["drives"].items():
        key, torque = torque_signal(name).key, request[name]["torque_nm"]
        drive |= {
            "torque_command_nm": torque,
            "speed_rad_s": TRIP_PER_JOG_SPEED * request[name]["speed_rad_s"],
        }
        span, ramp = (-torque, torque), torque / RAMP_S
        tree["envelope"][key] = {"range": span, "rate_per_s": ramp, "lead_in_per_s": ramp}
        tree["live"]["setpoint"][key] = span
        # The taper makes the torque fall short on purpose, so only the drive's own trip level judges it.
        error = 2 * drive["torque_nm"]
        limits["outputs"][key] = {
            "reference": span,
            "tracking_band": 0.99 * error,
            "following_error": error,
            "following_time_s": 0.0,
        }
        # Letting go then disables the drives at once, and a shaft that still coasts can be pushed again.
        drive["standstill_rad_s"] = drive["speed_rad_s"]
    return tree
