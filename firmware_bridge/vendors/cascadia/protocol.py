"""The protocols `cascadia-pm` and `cascadia-gen5`."""

from typing import Annotated, TypeAlias

from pydantic import Field

from firmware_bridge.drives import Capabilities
from firmware_bridge.errors import SetupError
from firmware_bridge.protocol import (
    Baud,
    Bitrate,
    DriveSettings,
    LinkSettings,
    Positive,
    Protocol,
    Setup,
    Whole,
)
from firmware_bridge.vendors.cascadia.device import CascadiaDevice, Gen5Device
from firmware_bridge.vendors.cascadia.host import CascadiaDrives
from firmware_bridge.vendors.dbc.host import shared_capabilities
from firmware_bridge.vendors.dbc.layout import Layout
from firmware_bridge.vendors.dbc.signal_map import BUNDLED, read_dbc, read_map, validate_map
from firmware_bridge.vendors.declared import template

FIRST_OFFSET, IDS_PER_INVERTER = 0xA0, 0x30


class CascadiaLink(LinkSettings):
    bitrate: Bitrate = 250_000
    baud: Baud = 921_600  # as slcan text, one inverter's broadcasts do not fit 115200


class CascadiaDrive(DriveSettings):
    can_offset: Annotated[Whole, Field(ge=0, le=0x7C0)] | None = None
    torque_max_nm: Positive | None = None
    speed_max_rad_s: Positive | None = None


CascadiaSetup: TypeAlias = Setup[CascadiaLink, CascadiaDrive]

_LINK = """
protocol = "{name}"  # see docs/drives/cascadia.md
bitrate = 250_000  # parameter 147; two inverters with all their broadcasts on need 500_000
"""

_DRIVE = """
can_offset = {offset:#05x}  # parameter 141
# hil reads the time-out and the torque limit from the inverter.
"""


def _protocol(gen5: bool) -> Protocol[CascadiaLink, CascadiaDrive]:
    def layouts(setup: CascadiaSetup) -> list[Layout]:
        bound: list[Layout] = []
        for at, drive in enumerate(setup.drives):
            offset = FIRST_OFFSET + at * IDS_PER_INVERTER if drive.can_offset is None else drive.can_offset
            for name, other in zip(setup.names, bound, strict=False):
                if abs(offset - other.id_offset) < IDS_PER_INVERTER:
                    raise SetupError(
                        f"link.drives.{setup.names[at]}.can_offset: it must be at least "
                        f"{IDS_PER_INVERTER:#x} away from that of {name} ({other.id_offset:#x})."
                    )
            table = read_map(BUNDLED / "cascadia.toml")
            if gen5:
                del table["feedback"]["flux"]
            if drive.sign < 0:  # the torque command is relative to the direction bit
                table["send"]["always"]["Command"]["Forward"] = 0
                table["command"]["torque"] = {"signal": "Command.Torque", "gain": -1}
            bound.append(Layout(read_dbc(BUNDLED / "cascadia.dbc"), validate_map(table), offset))
        return bound

    def capabilities(setup: CascadiaSetup) -> Capabilities:
        return shared_capabilities(setup.names, layouts(setup), "can_offset")

    device = Gen5Device if gen5 else CascadiaDevice
    return Protocol(
        summary=f"Cascadia Motion {'Gen5 (CM)' if gen5 else 'PM and RM'} inverters",
        link_settings=CascadiaLink,
        drive_settings=CascadiaDrive,
        capabilities=capabilities,
        host=lambda link, setup, clock: CascadiaDrives(link, setup, clock, layouts(setup)),
        device=lambda link, setup, plant, plates: device(link, setup, plant, plates, layouts(setup)),
        template=template(
            _LINK.format(name="cascadia-gen5" if gen5 else "cascadia-pm"),
            lambda at: _DRIVE.format(offset=FIRST_OFFSET + at * IDS_PER_INVERTER),
        ),
    )


PM = _protocol(gen5=False)
GEN5 = _protocol(gen5=True)
