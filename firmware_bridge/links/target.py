"""From a `--target` to an open link."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NamedTuple

from firmware_bridge.can_import import import_can
from firmware_bridge.errors import SetupError
from firmware_bridge.links.framing import Framing
from firmware_bridge.links.link import Link

# Stop recipes name a framing from this table, never a module.
FRAMINGS = {
    "hil": "firmware_bridge.links.framing:SlipFraming",
    "slcan": "firmware_bridge.links.framing:SlcanFraming",
    "vesc": "firmware_bridge.vendors.vesc.framing:VescFraming",
}
UNFIT_INTERFACES = {
    "udp_multicast": "takes frames from anyone on the network. Use vcan, or `hil emulate --target pty`",
    "serial": "blocks and has no checksum. Give the port's path alone, or slcan:PATH",
}
NEW_PTY = "pty"


class Wire(NamedTuple):
    """All that is needed to open a link."""

    interface: str  # "socketcan", "tty", or one of python-can's
    channel: str
    framing: str  # on a tty
    bitrate: int
    baud: int

    @property
    def name(self) -> str:
        """The same for every spelling of one wire."""
        if self.interface == "tty":
            return os.path.realpath(self.channel)
        return self.channel if self.interface == "socketcan" else f"{self.interface}:{self.channel}"


def parse_target(target: str, serial_framing: str, bitrate: int, baud: int) -> Wire:
    """`can0`, `/dev/ttyUSB0`, `slcan:/dev/ttyACM0`, or python-can's `INTERFACE:CHANNEL`."""
    interface, colon, channel = target.partition(":")
    if "/" in interface or target == NEW_PTY:
        return Wire(
            "tty", target if target == NEW_PTY else os.path.abspath(target), serial_framing, bitrate, baud
        )
    if not colon:
        interface, channel = "socketcan", target
    if not channel or (interface == "socketcan" and "/" in channel):
        raise SetupError(
            f"{target!r} is not a target. Give one like can0, /dev/ttyUSB0 or pcan:PCAN_USBBUS1."
        )
    if interface == "slcan":
        return Wire(
            "tty", channel if channel == NEW_PTY else os.path.abspath(channel), "slcan", bitrate, baud
        )
    return Wire(interface, channel, "", bitrate, baud)


def new_framing(name: str) -> Framing:
    module, _, attribute = FRAMINGS[name].partition(":")
    framing: Framing = getattr(import_module(module), attribute)()
    return framing


def opener(wire: Wire) -> Callable[[], Link]:
    """Imports what this kind of wire needs, and no more."""
    if wire.interface == "socketcan":
        from firmware_bridge.links.socketcan import SocketCanLink

        return partial(SocketCanLink, wire.channel, wire.bitrate)
    if wire.interface == "tty":
        from firmware_bridge.links.serial_port import PtyLink, SerialLink

        if wire.channel == NEW_PTY:
            return partial(PtyLink, new_framing(wire.framing), wire.baud, wire.bitrate)
        return partial(SerialLink, wire.channel, new_framing(wire.framing), wire.baud, wire.bitrate)
    if wire.interface in UNFIT_INTERFACES:
        raise SetupError(f"python-can's {wire.interface} interface {UNFIT_INTERFACES[wire.interface]}.")
    import_can()
    from firmware_bridge.links.python_can import PythonCanLink, import_backend

    import_backend(wire.interface, wire.channel)
    return partial(PythonCanLink.open, wire.interface, wire.channel, wire.bitrate)


def open_link(wire: Wire) -> Link:
    return opener(wire)()
