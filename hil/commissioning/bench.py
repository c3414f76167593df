"""The emulated drives that suit a rig."""

import tomllib
from typing import Any

from firmware_bridge import registry
from firmware_bridge.device import Nameplate
from firmware_bridge.emulator import Emulator
from hil.plant import SimulatedPlant
from hil.rigs.rig import Rig
from hil.service.drives import TIMEOUT_PER_HOLD

OVERSPEED_PER_TRIP = 1.25  # so that the supervisor trips before the drive does


def link_for(rig: Rig, protocol: str | None) -> dict[str, Any]:
    """The rig's `[link]` table or, for another protocol, the one that `hil init` writes."""
    if protocol in (None, registry.protocol_name(rig.config.link)):
        return rig.config.link
    link: dict[str, Any] = tomllib.loads(registry.load_protocol(protocol).template(rig.kind.drives))["link"]
    return link


def nameplates(rig: Rig, timeout_s: float | None = None) -> list[Nameplate]:
    return [
        Nameplate(
            torque_max_nm=drive.torque_nm,
            speed_max_rad_s=OVERSPEED_PER_TRIP * drive.speed_rad_s,
            current_max_a=drive.current_a,
            timeout_s=TIMEOUT_PER_HOLD * rig.limits.hold_s if timeout_s is None else timeout_s,
            flux_vs=drive.flux_command_vs,
        )
        for drive in rig.limits.drives.values()
    ]


def emulator_for(
    rig: Rig, target: str, protocol: str | None = None, timeout_s: float | None = None, seed: int = 0
) -> Emulator:
    """The rig's simulator behind emulated drives, open on `target` but not yet running."""
    link, names = link_for(rig, protocol), rig.kind.drives
    plant = SimulatedPlant(rig, seed, registry.capabilities(link, names, rig.folder).flux_command)
    return Emulator(target, link, names, rig.folder, plant, nameplates(rig, timeout_s))
