"""The protocols by name, each imported only when a rig uses it."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from firmware_bridge.clock import Clock
from firmware_bridge.errors import SetupError
from firmware_bridge.links.target import NEW_PTY, Wire, open_link, parse_target
from firmware_bridge.wires import lock_wire

if TYPE_CHECKING:
    from firmware_bridge.drives import Capabilities
    from firmware_bridge.host import WireDrives
    from firmware_bridge.protocol import Protocol, Settings, Setup

DEFAULT_PROTOCOL = "hil"
PROTOCOLS = {
    "hil": "firmware_bridge.native.protocol:HIL",
    "dbc": "firmware_bridge.vendors.dbc.protocol:DBC",
    "cascadia-pm": "firmware_bridge.vendors.cascadia.protocol:PM",
    "cascadia-gen5": "firmware_bridge.vendors.cascadia.protocol:GEN5",
    "odrive-0.5.6": "firmware_bridge.vendors.odrive.protocol:V056",
    "odrive-0.6": "firmware_bridge.vendors.odrive.protocol:V06",
    "cia402": "firmware_bridge.vendors.cia402.protocol:CIA402",
    "vesc": "firmware_bridge.vendors.vesc.protocol:VESC",
}

S = TypeVar("S", bound="Settings")


def protocol_name(link: dict[str, Any]) -> object:
    return link.get("protocol", DEFAULT_PROTOCOL)


def load_protocol(name: object) -> "Protocol[Any, Any]":
    if not isinstance(name, str) or name not in PROTOCOLS:
        raise SetupError(f"link.protocol: there is no protocol {name!r}. Choose from {', '.join(PROTOCOLS)}.")
    module, _, attribute = PROTOCOLS[name].partition(":")
    protocol: Protocol[Any, Any] = getattr(import_module(module), attribute)
    return protocol


def resolve(
    link: dict[str, Any], drive_names: Sequence[str], folder: Path
) -> tuple["Protocol[Any, Any]", "Setup[Any, Any]"]:
    """The protocol that a `[link]` table names, and the table validated by it."""
    from firmware_bridge.protocol import Setup

    protocol, tables = load_protocol(protocol_name(link)), link.get("drives", {})
    keys = {key: value for key, value in link.items() if key not in ("protocol", "drives")}
    if not isinstance(tables, dict):
        raise SetupError("link.drives: write one table for each drive, as in [link.drives.NAME].")
    if unknown := [name for name in tables if name not in drive_names]:
        raise SetupError(
            f"link.drives.{unknown[0]}: the rig has no such drive. It has {', '.join(drive_names)}."
        )
    settings = _validated(protocol.link_settings, keys, "link")
    drives = [_validated(protocol.drive_settings, tables.get(n, {}), f"link.drives.{n}") for n in drive_names]
    setup = Setup(settings, tuple(drive_names), tuple(drives), folder)
    protocol.capabilities(setup)
    return protocol, setup


def validate_link(link: dict[str, Any], drive_names: Sequence[str], folder: Path) -> None:
    if link:
        resolve(link, drive_names, folder)


def capabilities(link: dict[str, Any], drive_names: Sequence[str], folder: Path) -> "Capabilities":
    protocol, setup = resolve(link, drive_names, folder)
    return protocol.capabilities(setup)


def wire_for(target: str, protocol: "Protocol[Any, Any]", setup: "Setup[Any, Any]") -> Wire:
    wire = parse_target(target, protocol.serial_framing, setup.link.bitrate, setup.link.baud)
    if not protocol.over_can and wire.framing != protocol.serial_framing:
        raise SetupError(
            f"This protocol does not run over CAN ({target}). Give a serial port, such as /dev/ttyACM0."
        )
    return wire


def open_drives(target: str, link: dict[str, Any], drive_names: Sequence[str], folder: Path) -> "WireDrives":
    """Lock the wire against every other hil on this computer, and open it. No frame is sent."""
    protocol, setup = resolve(link, drive_names, folder)
    wire = wire_for(target, protocol, setup)
    if wire.channel == NEW_PTY:
        raise SetupError("Only `hil emulate` takes the target pty. Give the path that it prints.")
    with ExitStack() as held:
        held.callback(os.close, lock_wire(wire.name))
        opened = open_link(wire)
        held.callback(opened.close)
        drives = protocol.host(opened, setup, Clock())
        drives.wire = wire._replace(channel=opened.stable_name) if wire.interface == "tty" else wire
        drives.held = held.pop_all()
    return drives


def _validated(model: type[S], table: object, where: str) -> S:
    from pydantic import ValidationError

    try:
        return model.model_validate(table)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join([where, *map(str, problem["loc"])])
            if problem["type"] != "extra_forbidden":
                problems.append(f"{key}: {problem['msg'].removeprefix('Value error, ')}")
            elif len(problem["loc"]) == 1:
                problems.append(f"{key}: unknown key. This protocol takes {', '.join(model.model_fields)}")
            else:
                problems.append(f"{key}: unknown key")
        raise SetupError("; ".join(problems) + ".") from None
