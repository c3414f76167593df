"""The `[link]` table of ODrives."""

from typing import Annotated, Any, TypeAlias

from pydantic import Field

from firmware_bridge.protocol import Baud, Bitrate, LinkSettings, Positive, Setup, Whole
from firmware_bridge.vendors.declared import Declared
from firmware_bridge.vendors.odrive.endpoints import Endpoints, read_endpoints


class ODriveLink(LinkSettings):
    bitrate: Bitrate = 250_000
    baud: Baud = 921_600  # as slcan text, two axes do not fit 115200


class Axis(Declared):
    node: Annotated[Whole, Field(ge=0, le=62)] | None = None


class LegacyAxis(Axis):
    torque_constant_nm_per_a: Positive | None = None


class ModernAxis(Axis):
    endpoints: str | None = None
    motor_thermistor: bool = False


ODriveSetup: TypeAlias = Setup[ODriveLink, Any]


def is_legacy(setup: ODriveSetup) -> bool:
    return isinstance(setup.drives[0], LegacyAxis)


def endpoints_of(setup: ODriveSetup) -> list[Endpoints | None]:
    return [
        read_endpoints(setup.folder / axis.endpoints, f"link.drives.{name}.endpoints")
        if isinstance(axis, ModernAxis) and axis.endpoints
        else None
        for name, axis in zip(setup.names, setup.drives, strict=True)
    ]
