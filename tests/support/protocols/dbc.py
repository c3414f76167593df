"""The bundled example as a user's own files. cantools puts the frames together, and crccheck seals them."""

import math

import cantools
from crccheck.crc import Crc8SaeJ1850

from firmware_bridge.drives import Feedback
from firmware_bridge.vendors.dbc.signal_map import BUNDLED
from tests.support.bench import Case

DATABASE = cantools.database.load_file(BUNDLED / "example.dbc")


def frame(name, **signals):
    message = DATABASE.get_message_by_name(name)
    if "Counter" not in signals:
        return message.frame_id, message.encode(signals)
    body = message.encode({**signals, "Crc": 0})[:7]
    return message.frame_id, body + bytes([Crc8SaeJ1850.calc(body)])


CASE = Case(
    link={
        "protocol": "dbc",
        "dbc": "example.dbc",
        "map": "example.toml",
        "drives": {"right": {"id_offset": 16}},
    },
    folder=BUNDLED,
    golden_disable=[frame("Command", Torque=0, Flux=0, Request="Off", Counter=3)],
    golden_run=(-12.5, 0.8, [frame("Command", Torque=-12.5, Flux=0.8, Request="Run", Counter=5)]),
    golden_feedback=[
        (
            frame("Motion", Speed=-1500, Torque=7.5, Counter=1),
            {Feedback.SPEED: -25 * math.tau, Feedback.TORQUE: 7.5},
        ),
        (
            frame("Electrical", Id=30, Iq=-40, Flux=0.95, DcLink=600),
            {Feedback.CURRENT: 50, Feedback.CURRENT_Q: -40, Feedback.FLUX: 0.95, Feedback.DC_VOLTAGE: 600},
        ),
        (
            frame("Status", State="Running", Ready=1, Faults=6, Winding=-12),
            {Feedback.ENABLED: 1, Feedback.FAULT: 6, Feedback.TEMPERATURE: -12},
        ),
    ],
    refused=[
        ({"drives": {"right": {"id_offset": 2}}}, "shares the identifier 0x202 with left"),
        ({"drives": {"right": {"id_offset": 0x700}}}, "outside the CAN identifiers"),
        ({"dbc": "absent.dbc"}, "link.dbc: there is no file"),
        ({"dbc": "example.toml"}, "is not a DBC file"),
        ({"map": "example.dbc"}, "is not valid TOML"),
    ],
    torque_step_nm=0.02,
)
