"""The protocol `dbc`: the user's own DBC file and signal map."""

from collections.abc import Sequence
from typing import Self, TypeAlias

from pydantic import model_validator

from firmware_bridge.clock import Clock
from firmware_bridge.device import Nameplate
from firmware_bridge.drives import Capabilities, Plant
from firmware_bridge.errors import SetupError
from firmware_bridge.links.link import Link
from firmware_bridge.protocol import LinkSettings, Protocol, Setup, Whole
from firmware_bridge.vendors.dbc.device import DbcDevice
from firmware_bridge.vendors.dbc.host import DbcDrives, shared_capabilities
from firmware_bridge.vendors.dbc.layout import Layout
from firmware_bridge.vendors.dbc.signal_map import BUNDLED, read_dbc, read_map, validate_map
from firmware_bridge.vendors.declared import Declared, template

EXAMPLE_ID_STEP = 0x10


class DbcLink(LinkSettings):
    dbc: str | None = None
    map: str | None = None

    @model_validator(mode="after")
    def _both_files(self) -> Self:
        if (self.dbc is None) != (self.map is None):
            raise ValueError("give both dbc and map, or neither for the bundled example")
        return self


class DbcDrive(Declared):
    id_offset: Whole | None = None
    map: str | None = None  # in place of link.map, where the DBC has each drive's messages under other names


DbcSetup: TypeAlias = Setup[DbcLink, DbcDrive]


def layouts(setup: DbcSetup) -> list[Layout]:
    link = setup.link
    database = read_dbc(setup.folder / link.dbc if link.dbc else BUNDLED / "example.dbc")
    bound = []
    for at, (name, drive) in enumerate(zip(setup.names, setup.drives, strict=True)):
        own = drive.map or link.map
        path = setup.folder / own if own else BUNDLED / "example.toml"
        table = read_map(path, f"link.drives.{name}.map" if drive.map else "link.map")
        default_offset = 0 if link.dbc else at * EXAMPLE_ID_STEP
        try:
            offset = default_offset if drive.id_offset is None else drive.id_offset
            bound.append(Layout(database, validate_map(table), offset))
        except SetupError as error:
            raise SetupError(f"{path}: {error}") from None
    return bound


def _capabilities(setup: DbcSetup) -> Capabilities:
    bound = layouts(setup)
    if len({layout.flux is None for layout in bound}) > 1:
        raise SetupError("command.flux: some drives' maps have it and some do not. Give it in all or none.")
    return shared_capabilities(setup.names, bound, "id_offset")


def _host(link: Link, setup: DbcSetup, clock: Clock) -> DbcDrives:
    return DbcDrives(link, setup, clock, layouts(setup))


def _device(link: Link, setup: DbcSetup, plant: Plant, nameplates: Sequence[Nameplate]) -> DbcDevice:
    return DbcDevice(link, setup, plant, nameplates, layouts(setup))


_LINK = """
protocol = "dbc"  # see docs/drives/dbc.md
bitrate = 500_000
# Your drive's DBC, and the map that says what its signals mean. Without them, hil uses its bundled example.
# dbc = "inverter.dbc"
# map = "inverter.toml"
"""

_DRIVE = """
id_offset = {offset:#04x}  # added to every identifier in the DBC
# A real drive is refused until you state these, because a DBC gives no way to read them.
# timeout_s = 0.2  # the drive's own command time-out, which must be switched on
# torque_max_nm = 20.0  # its rating
"""

DBC = Protocol(
    summary="any CAN inverter, from your DBC file and a signal map",
    link_settings=DbcLink,
    drive_settings=DbcDrive,
    capabilities=_capabilities,
    host=_host,
    device=_device,
    template=template(_LINK, lambda at: _DRIVE.format(offset=at * EXAMPLE_ID_STEP)),
)
