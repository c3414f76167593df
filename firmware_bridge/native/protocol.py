"""hil's own protocol, as the registry knows it."""

from firmware_bridge.native.device import NativeDevice
from firmware_bridge.native.host import NativeDrives
from firmware_bridge.native.settings import NativeDrive, NativeLink, capabilities, template
from firmware_bridge.protocol import Protocol

HIL = Protocol(
    summary="your own firmware, over CAN or serial",
    link_settings=NativeLink,
    drive_settings=NativeDrive,
    capabilities=capabilities,
    host=NativeDrives,
    device=NativeDevice,
    template=template,
    serial_framing="hil",
)
