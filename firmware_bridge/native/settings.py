"""The `[link]` table of hil's own protocol."""

from collections.abc import Sequence
from typing import TypeAlias

from pydantic import Field

from firmware_bridge.drives import Capabilities, Feedback
from firmware_bridge.errors import SetupError
from firmware_bridge.native.messages import NODES
from firmware_bridge.protocol import DriveSettings, LinkSettings, Setup


class NativeLink(LinkSettings):
    flux_command: bool = True


class NativeDrive(DriveSettings):
    node: int | None = Field(None, strict=True, ge=0, lt=NODES)  # by default its place in the rig, from 0
    serial_number: int | None = Field(None, strict=True, ge=0, lt=1 << 24)


NativeSetup: TypeAlias = Setup[NativeLink, NativeDrive]


def nodes(setup: NativeSetup) -> list[int]:
    return [place if drive.node is None else drive.node for place, drive in enumerate(setup.drives)]


def capabilities(setup: NativeSetup) -> Capabilities:
    taken: dict[int, str] = {}
    for name, node in zip(setup.names, nodes(setup), strict=True):
        if node >= NODES:
            raise SetupError(f"link.drives.{name}: one wire carries at most {NODES} drives.")
        if taken.setdefault(node, name) != name:
            raise SetupError(f"link.drives.{name}.node: {taken[node]} is node {node} too. Give each its own.")
    return Capabilities(setup.link.flux_command, frozenset(Feedback))


def template(names: Sequence[str]) -> str:
    link = """\
[link]
protocol = "hil"
bitrate = 500000      # CAN, bit/s: must be what the interface and the drives use
baud = 115200         # serial ports
flux_command = true   # false if the firmware chooses its own flux
"""
    drive = """
[link.drives.{name}]
node = {node}              # 0 to 15, as in the firmware
sign = 1              # -1 if the drive's forward is the rig's reverse
# serial_number = 1   # refuse any other drive at this node
"""
    return link + "".join(drive.format(name=name, node=node) for node, name in enumerate(names))
