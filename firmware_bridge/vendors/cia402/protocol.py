"""The protocol `cia402`."""

from firmware_bridge.can_import import import_can
from firmware_bridge.clock import Clock
from firmware_bridge.drives import Capabilities
from firmware_bridge.errors import SetupError
from firmware_bridge.host import WireDrives
from firmware_bridge.links.link import Link
from firmware_bridge.protocol import Protocol
from firmware_bridge.vendors.cia402.device import Cia402Device
from firmware_bridge.vendors.cia402.eds import check_eds
from firmware_bridge.vendors.cia402.settings import Cia402Drive, Cia402Link, Cia402Setup, capabilities, nodes
from firmware_bridge.vendors.declared import check_distinct, template

_LINK = """
protocol = "cia402"  # see docs/drives/cia402.md
bitrate = 500_000
host_node = 127  # the drives watch this node's heartbeat; no other device may use it
"""

_DRIVE = """
node = {node}
# A real drive is refused until you state what object 606C reads at one turn a second:
# 60 for rpm, or the encoder's counts per turn for counts/s.
# velocity_per_rev_s = 60
# eds = "drive.eds"  # lets hil refuse an unfit drive before it is connected
# objects.temperature = {{ index = 0x2000, subindex = 1, type = "i16", gain = 0.1 }}  # no standard one exists
"""


def _capabilities(setup: Cia402Setup) -> Capabilities:
    check_distinct(setup.names, nodes(setup), "node")
    for name, node, drive in zip(setup.names, nodes(setup), setup.drives, strict=True):
        if node == setup.link.host_node:
            raise SetupError(f"link.drives.{name}.node: {node} is hil's own. Change it, or link.host_node.")
        if drive.eds:
            check_eds(setup.folder / drive.eds, node, drive, f"link.drives.{name}")
    return capabilities(setup)


def _host(link: Link, setup: Cia402Setup, clock: Clock) -> WireDrives:
    # canopen is slow to import, and only the process that holds the wire needs it.
    import_can()
    from firmware_bridge.vendors.cia402.host import Cia402Drives

    return Cia402Drives(link, setup, clock)


CIA402 = Protocol(
    summary="CANopen drives with a CiA 402 torque mode",
    link_settings=Cia402Link,
    drive_settings=Cia402Drive,
    capabilities=_capabilities,
    host=_host,
    device=Cia402Device,
    template=template(_LINK, lambda at: _DRIVE.format(node=at + 1)),
)
