"""The protocol `vesc`."""

from firmware_bridge.drives import Capabilities
from firmware_bridge.protocol import LinkSettings, Protocol
from firmware_bridge.vendors.declared import check_distinct, template
from firmware_bridge.vendors.vesc.device import VescDevice
from firmware_bridge.vendors.vesc.host import CAPABILITIES, VescDrives
from firmware_bridge.vendors.vesc.settings import VescDrive, VescSetup, forwarded_ids

_LINK = """
protocol = "vesc"  # see docs/drives/vesc.md
baud = 115_200  # App Settings > UART. The USB port ignores it, so raise it there for high rates
"""

_MOTOR = """
# A real VESC is refused until you state these. hil reads its time-out and its limits.
# pole_pairs = 7
# torque_constant_nm_per_a = 0.05  # 1.5 x pole pairs x the flux linkage in Wb that VESC Tool detects
"""


def _capabilities(setup: VescSetup) -> Capabilities:
    check_distinct(setup.names, forwarded_ids(setup), "can_id")
    return CAPABILITIES


def _drive(at: int) -> str:
    return (
        f"can_id = {at}  # its VESC ID: the one on the port forwards to it over CAN{_MOTOR}" if at else _MOTOR
    )


VESC = Protocol(
    summary="VESC controllers over UART or USB",
    link_settings=LinkSettings,
    drive_settings=VescDrive,
    capabilities=_capabilities,
    host=VescDrives,
    device=VescDevice,
    template=template(_LINK, _drive),
    serial_framing="vesc",
    over_can=False,
)
