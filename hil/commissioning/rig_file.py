"""A commented rig file for a new bench: a bundled rig, explained, with a protocol's `[link]` table."""

import re
import tomllib

from firmware_bridge import registry
from hil.config import bundled_rigs
from hil.errors import BadInput
from hil.rigs.rig import load_rig

HEADER = """\
# A rig file for {summary}, begun from the bundled {rig} rig.
# Its numbers are those of that example, not of your bench. Before the first motion:
#
#   1. Describe the drives under [link], at the end.
#   2. Set [limits] from the nameplates, and [model] and [gains] from the load.
#   3. Delete emulator_only under [link].
#
# hil is not a rated safety function: the bench needs a wired emergency stop.
"""
GUARD = "emulator_only = true  # real drives are refused until you delete this line"
COMMENT_COLUMN = 36

# By table (its first two parts, or its first) and key; the empty key is the table itself.
NOTES = {
    "": {"rate_hz": "ticks a second; `hil check` says whether the wire can carry them"},
    "model": {
        "": "What the controller believes, and the simulator plays. `hil identify` fits it to a run.",
        "load_inertia_kg_m2": "all that turns, without the rotor",
        "dc_voltage_v": "nominal",
        "metres_per_radian": "turns a trace in km/h into shaft speed",
        "braking_rad_s2": "deceleration of a controlled stop",
    },
    "model.motor": {
        "": "Without circuit values, give [model.motor.nameplate] instead: see docs/own-rig.md.",
        "inertia_kg_m2": "the rotor's",
        "current_max_a": "the inverter's own limit, peak",
    },
    "gains": {
        "": "Gains for a heavier load make a light one oscillate. `hil tune` works them out from [model].",
        "kp_nm_s_rad": "about the total inertia times the bandwidth in rad/s",
        "torque_max_nm": "the most that the speed loop asks for",
    },
    "residual": {
        "": "The learned correction. It does nothing until a policy is active.",
        "beta": "its bound, as a share",
    },
    "envelope": {"": "Where the rig is meant to operate."},
    "reward": {"": "Only for learning."},
    "randomise": {"": "Only for learning: how far the real bench may be from [model]."},
    "limits": {
        "": "The supervisor's limits. None has a default.",
        "hold_s": "the last command holds this long; shorter than the drives' time-out",
        "feedback_age_s": "older feedback stops the rig",
        "arming_s": "the drives must enable within this",
        "persist_s": "how long an analogue value may pass its limit",
    },
    "limits.drives": {
        "": "Set each of these from the nameplates.",
        "torque_command_nm": "commands are clipped to this; start low",
        "slew_nm_s": "and to this rate of change",
        "flux_command_vs": "used only where the protocol has a flux command",
        "torque_nm": "trips on measured torque; above torque_command_nm",
        "current_a": "trips on measured current, peak; above the inverter's own limit",
        "speed_rad_s": "trips on measured speed (1000 rpm is 105 rad/s)",
        "dc_voltage_v": "trips outside this range",
        "temperature_c": "trips above this",
        "continuous_current_a": "for the I²t check, peak",
        "thermal_time_s": "the winding's time constant",
        "standstill_rad_s": "slower counts as at rest; above the sensor's noise",
        "speed_jump_rad_s": "a larger change in one tick is a sensor fault",
        "frozen_speed_rad_s": "a reading that misses this much expected change is frozen",
        "opposing_acceleration_rad_s2": "this much against the torque means a wrong sign",
    },
    "limits.outputs": {
        "reference": "a trace outside this range is refused",
        "tracking_band": "a larger error switches the learned correction off",
        "following_error": "a larger error stops the rig",
        "following_time_s": "if it lasts this long",
    },
    "limits.authority": {"": "When the learned correction loses its say, and gets it back."},
    "limits.stop": {
        "brake_on": "these trips brake; every other removes torque at once",
        "deadline_s": "torque goes off if braking takes longer",
    },
}


def rig_file(rig_name: str, protocol_name: str, name: str) -> str:
    if rig_name not in bundled_rigs():
        raise BadInput(f"no bundled rig {rig_name!r}: choose from {', '.join(bundled_rigs())}")
    protocol, rig = registry.load_protocol(protocol_name), load_rig(rig_name)
    example = rig.origin.path.read_text(encoding="utf-8")
    if "extends" in (tree := tomllib.loads(example)):
        raise BadInput(f"{rig_name} only varies another rig: begin from {tree['extends']}")
    safe_name = re.sub(r"[^\w.+-]", "_", name).lstrip(".+-")[:64] or "bench"
    lines = [HEADER.format(summary=protocol.summary, rig=rig_name)]
    notes = NOTES[""]
    for line in example[example.index("format = ") :].splitlines():
        key = line.partition(" = ")[0]
        if line.startswith("["):
            parts = line.partition("]")[0].strip("[").split(".")
            notes = NOTES.get(".".join(parts[:2])) or NOTES.get(parts[0], {})
            if "" in notes and f"# {notes['']}" not in lines:
                lines.append(f"# {notes['']}")
        elif key == "format":
            line += f'\nname = "{safe_name}"'
        elif key in ("name", "bundled_policy") and notes is NOTES[""]:
            continue
        elif key == "cycle":
            line = f"# {line}".ljust(COMMENT_COLUMN) + "  # real drives follow only a trace that you name"
        elif key and key in notes and "#" not in line:
            line = f"{line.ljust(COMMENT_COLUMN)}  # {notes[key]}"
        lines.append(line)
    link = re.sub(r"(?m)^\[link\].*$", rf"\g<0>\n{GUARD}", protocol.template(rig.kind.drives), count=1)
    return "\n".join([*lines, "", link])
