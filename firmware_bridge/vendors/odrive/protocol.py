"""The protocols `odrive-0.5.6` and `odrive-0.6`."""

from typing import Any

from firmware_bridge.drives import Capabilities
from firmware_bridge.protocol import Protocol
from firmware_bridge.vendors.dbc.host import shared_capabilities
from firmware_bridge.vendors.dbc.layout import Layout
from firmware_bridge.vendors.dbc.signal_map import BUNDLED, read_dbc, read_map, validate_map
from firmware_bridge.vendors.declared import PLACEHOLDER_NM_PER_A, template
from firmware_bridge.vendors.odrive.device import ODriveDevice
from firmware_bridge.vendors.odrive.host import ODriveDrives
from firmware_bridge.vendors.odrive.settings import (
    LegacyAxis,
    ModernAxis,
    ODriveLink,
    ODriveSetup,
    endpoints_of,
)

_LINK = """
protocol = "{name}"  # see docs/drives/odrive.md
bitrate = 250_000  # can.config.baud_rate
"""

_DECLARED = """
# timeout_s = 0.2  # axis0.config.watchdog_timeout, with enable_watchdog on
# torque_max_nm = 2.0  # the current limit times the torque constant
"""

_LEGACY_DRIVE = f"""
node = {{node}}  # axis0.config.can.node_id
# A real ODrive is refused until you state these, because CAN gives no way to read them.
# torque_constant_nm_per_a = 0.05  # axis0.motor.config.torque_constant{_DECLARED}"""

_MODERN_DRIVE = f"""
node = {{node}}  # axis0.config.can.node_id
motor_thermistor = false  # true also watches the motor's temperature
# A real ODrive is refused until hil can read its watchdog and limits, with its firmware's own file ...
# endpoints = "flat_endpoints.json"
# ... or you state them.{_DECLARED}"""


def _layouts(setup: ODriveSetup, name: str) -> list[Layout]:
    bound = []
    for at, axis in enumerate(setup.drives):
        table = read_map(BUNDLED / f"{name}.toml")
        if isinstance(axis, LegacyAxis):
            gain = axis.torque_constant_nm_per_a or PLACEHOLDER_NM_PER_A
            table["feedback"]["torque"] = {"signal": "Iq.Measured", "gain": gain}
        if isinstance(axis, ModernAxis) and axis.motor_thermistor:  # NaN where there is none
            table["feedback"]["temperature"].append("Temperatures.Motor")
        node = at if axis.node is None else axis.node
        bound.append(Layout(read_dbc(BUNDLED / "odrive.dbc"), validate_map(table), node << 5))
    return bound


def _protocol(name: str, legacy: bool) -> Protocol[ODriveLink, Any]:
    def capabilities(setup: ODriveSetup) -> Capabilities:
        endpoints_of(setup)
        return shared_capabilities(setup.names, _layouts(setup, name), "node")

    return Protocol(
        summary="ODrive v3 with firmware 0.5.6" if legacy else "ODrive Pro, S1 and Micro with firmware 0.6",
        link_settings=ODriveLink,
        drive_settings=LegacyAxis if legacy else ModernAxis,
        capabilities=capabilities,
        host=lambda link, setup, clock: ODriveDrives(link, setup, clock, _layouts(setup, name)),
        device=lambda link, setup, plant, plates: ODriveDevice(
            link, setup, plant, plates, _layouts(setup, name)
        ),
        template=template(
            _LINK.format(name=name), lambda at: (_LEGACY_DRIVE if legacy else _MODERN_DRIVE).format(node=at)
        ),
    )


V056 = _protocol("odrive-0.5.6", legacy=True)
V06 = _protocol("odrive-0.6", legacy=False)
