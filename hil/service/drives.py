"""The drives behind a target: the simulator, or a wire."""

from firmware_bridge.drives import Array, Capabilities, Demands, Drives, Feedback, Finding
from hil.plant import SimulatedPlant
from hil.rigs.rig import Rig
from hil.service.plan import RunOptions

EVERYTHING = Capabilities(flux_command=True, measures=frozenset(Feedback))
# The command time-out of simulated and emulated drives, in units of limits.hold_s.
TIMEOUT_PER_HOLD = 2.5
TIMEOUT_FAULT = 1.0


class SimulatedDrives(Drives):
    """The plant runs a period ahead in `advance`, between ticks, as real machines move on without us."""

    capabilities = EVERYTHING

    def __init__(self, rig: Rig, seed: int) -> None:
        super().__init__(rig.shape.drives)
        self.plant = SimulatedPlant(rig, seed)
        self._read, self._sensed = (array.data.cast("B") for array in (self.feedback, self.plant.feedback))
        self._command = self.plant.command
        self._period_s, self._timeout_s = rig.period_s, TIMEOUT_PER_HOLD * rig.limits.hold_s

    def read(self, now: float) -> None:
        self._read[:] = self._sensed

    def write(self, command: Array, now: float) -> None:
        self._command[:] = command

    def advance(self) -> None:
        self.plant.advance(self._period_s)

    def catch_up(self, elapsed_s: float) -> None:
        """Cover the periods in which no command came, with the time-out that a real drive has."""
        self.plant.advance(min(elapsed_s, self._timeout_s) - self._period_s)
        if elapsed_s > self._timeout_s and self._command.any():
            self._command[:] = 0.0
            self.plant.feedback[Feedback.FAULT] = TIMEOUT_FAULT
            self.plant.advance(min(elapsed_s - self._timeout_s, 10.0))
        self.read(0.0)

    def preflight(self, demands: Demands) -> list[Finding]:
        return []

    def clear_faults(self, now: float) -> None:
        self.plant.feedback[Feedback.FAULT] = 0.0


def capabilities_of(rig: Rig, options: RunOptions) -> Capabilities:
    if options.simulated:
        return EVERYTHING
    from firmware_bridge.registry import capabilities

    return capabilities(rig.config.link, rig.kind.drives, rig.folder)


def open_target(rig: Rig, options: RunOptions) -> Drives:
    if options.simulated:
        return SimulatedDrives(rig, options.seed)
    from firmware_bridge.registry import open_drives

    return open_drives(options.target, rig.config.link, rig.kind.drives, rig.folder)


def demands_of(rig: Rig) -> Demands:
    drives = rig.limits.drives.values()
    return Demands(
        names=rig.kind.drives,
        rate_hz=rig.config.rate_hz,
        hold_s=rig.limits.hold_s,
        torque_max_nm=tuple(drive.torque_command_nm for drive in drives),
        speed_max_rad_s=tuple(drive.speed_rad_s for drive in drives),
        current_max_a=tuple(drive.current_a for drive in drives),
        dc_voltage_v=tuple(drive.dc_voltage_v for drive in drives),
        temperature_max_c=tuple(drive.temperature_c for drive in drives),
        emulator_only=rig.origin.bundled,
    )
