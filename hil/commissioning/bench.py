"""What a rig asks of its drives, and the emulated drives that can give it."""

import tomllib
from typing import Any

from firmware_bridge import registry
from firmware_bridge.device import Nameplate
from firmware_bridge.drives import Capabilities, Demands
from firmware_bridge.emulator import Emulator
from hil.rigs.rig import Rig
from safety.limits import unwatched

TIMEOUT_PER_HOLD = 2.5
OVERSPEED_PER_TRIP = 1.25  # so that the supervisor trips before the drive does


def demands_of(rig: Rig) -> Demands:
    limits = rig.limits.drives.values()
    return Demands(
        names=rig.kind.drives,
        rate_hz=rig.config.rate_hz,
        hold_s=rig.limits.hold_s,
        torque_max_nm=tuple(drive.torque_command_nm for drive in limits),
        speed_max_rad_s=tuple(drive.speed_rad_s for drive in limits),
        current_max_a=tuple(drive.current_a for drive in limits),
        dc_voltage_v=tuple(drive.dc_voltage_v for drive in limits),
        temperature_max_c=tuple(drive.temperature_c for drive in limits),
        emulator_only=rig.origin.bundled,
    )


def link_for(rig: Rig, protocol: str | None) -> dict[str, Any]:
    """The rig's `[link]` table or, for another protocol, the one that `hil init` writes."""
    if protocol in (None, rig.config.link.get("protocol", registry.DEFAULT_PROTOCOL)):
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
    from hil.plant import SimulatedPlant

    link, names = link_for(rig, protocol), rig.kind.drives
    plant = SimulatedPlant(rig, seed, registry.capabilities(link, names, rig.folder).flux_command)
    return Emulator(target, link, names, rig.folder, plant, nameplates(rig, timeout_s))


def shortcomings(rig: Rig, capabilities: Capabilities) -> list[str]:
    """What these drives cannot do for this rig."""
    notes = [
        f"the drives take no flux command, so level {level.name} is off"
        for level in rig.kind.levels
        if level.needs_flux_command and not capabilities.flux_command
    ]
    if blind := [cause.name.lower() for cause in unwatched(capabilities.measures)]:
        notes.append(f"the drives do not measure what these checks need: {', '.join(blind)}")
    return notes
