"""A protocol's host and emulated device on an in-memory wire, in lock-step on simulated time."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from firmware_bridge.clock import Clock
from firmware_bridge.device import Nameplate
from firmware_bridge.drives import Command, Demands, Feedback
from firmware_bridge.links.link import MAX_FRAMES_PER_RECEIVE, Link, can_load
from firmware_bridge.links.serial_port import StreamLink
from firmware_bridge.links.target import new_framing
from firmware_bridge.registry import resolve

NAMES = ("left", "right")
NAMEPLATE = Nameplate(
    torque_max_nm=20.0, speed_max_rad_s=400.0, current_max_a=60.0, timeout_s=0.2, flux_vs=0.5
)
DEVICE_STEP_S = 0.001


@dataclass(frozen=True)
class Case:
    """What tests/support/protocols/<protocol with _ for - and .>.py gives the conformance suite as CASE."""

    link: dict  # the [link] table for NAMES, with 0.5 N·m per A where the protocol needs a torque constant
    # Frames, not from our encoder, that the host must send to "left" at some time while it ...
    golden_disable: list  # ... holds it disabled
    golden_run: tuple  # ... holds (torque_nm, flux_vs, frames)
    golden_feedback: list  # [(frame, {Feedback row: value that the host must then show for "left"})]
    refused: list  # [(keys merged into `link`, text in the SetupError)]
    folder: Path = Path()
    rate_hz: float = 100.0
    torque_step_nm: float = 0.1  # the wire's resolution
    # Keys merged into `link` to make the time-out off or unknown, if an emulated time-out of 0 does not.
    without_timeout: dict = field(default_factory=dict)


class Flywheels:
    """Uncoupled inertias with friction, and 0.5 N·m per A."""

    def __init__(self, count):
        self.feedback = np.zeros((len(Feedback), count))
        self.feedback[Feedback.DC_VOLTAGE] = 48.0
        self.feedback[Feedback.TEMPERATURE] = 30.0

    def step(self, command, dt):
        state = self.feedback
        torque = command[Command.TORQUE] * command[Command.ENABLE]
        state[Feedback.SPEED] += dt * (torque - 0.05 * state[Feedback.SPEED]) / 0.1
        state[Feedback.POSITION] += dt * state[Feedback.SPEED]
        state[Feedback.TORQUE] = torque
        state[Feedback.CURRENT_Q] = torque / 0.5
        state[Feedback.CURRENT] = abs(torque / 0.5)
        state[Feedback.FLUX] = command[Command.FLUX]


class MemoryLink(Link):
    """One end. `sent` logs its frames; while `cut` they are lost, and while `held` is a list they wait."""

    def __init__(self, framing=None):
        super().__init__("memory")
        self.framing = framing and new_framing(framing)
        self.is_can = framing is None
        self.baud, self.bitrate = 921_600, 1_000_000
        self.inbox, self.sent = [], []
        self.peer = self.held = None
        self.cut = self.full = False

    def send(self, frames):
        self.sent += frames
        if self.framing:
            frames = self.framing.decode(b"".join(self.framing.encode(*frame) for frame in frames))
        if not (self.cut or self.full):
            (self.peer.inbox if self.held is None else self.held).extend(frames)
        return not self.full

    def release(self):
        self.peer.inbox += self.held
        self.held = None

    def receive(self):
        frames, self.inbox = self.inbox[:MAX_FRAMES_PER_RECEIVE], self.inbox[MAX_FRAMES_PER_RECEIVE:]
        self.backlog = bool(self.inbox)
        return frames

    def load(self, traffic):
        return can_load(traffic, self.bitrate) if self.is_can else StreamLink.load(self, traffic)


def demands_for(names=NAMES, rate_hz=100.0, **changes):
    count = len(names)
    demands = Demands(
        names=tuple(names),
        rate_hz=rate_hz,
        hold_s=0.05,
        torque_max_nm=(15.0,) * count,
        speed_max_rad_s=(300.0,) * count,
        current_max_a=(50.0,) * count,
        dc_voltage_v=((20.0, 56.0),) * count,
        temperature_max_c=(90.0,) * count,
        emulator_only=True,
    )
    return replace(demands, **changes)


class Bench(Clock):
    """It is the host's clock too: whenever the host sleeps, the device runs."""

    def __init__(self, link, names=NAMES, folder=Path(), nameplate=NAMEPLATE, rate_hz=100.0, plant=None):
        protocol, setup = resolve(link, names, folder)
        framing = None if protocol.over_can else protocol.serial_framing
        self.time = 100.0
        self.names, self.rate_hz = names, rate_hz
        self.host_link, self.device_link = MemoryLink(framing), MemoryLink(framing)
        self.host_link.peer, self.device_link.peer = self.device_link, self.host_link
        self.plant = plant or Flywheels(len(names))
        self.device = protocol.device(self.device_link, setup, self.plant, [nameplate] * len(names))
        self.host = protocol.host(self.host_link, setup, self)
        self.peak_torque = 0.0  # the most that the device has applied; tests reset it

    def now(self):
        return self.time

    def sleep(self, seconds):
        steps = max(1, round(seconds / DEVICE_STEP_S))
        for _ in range(steps):
            self.time += seconds / steps
            self.device.step(self.time)
            self.peak_torque = max(self.peak_torque, *map(abs, self.device.applied[Command.TORQUE].tolist()))

    def preflight(self, **changes):
        """The failed findings."""
        findings = self.host.preflight(demands_for(self.names, **{"rate_hz": self.rate_hz, **changes}))
        return [finding for finding in findings if not finding.passed]

    def run(self, seconds, torque=0.0, flux=0.5, enable=1):
        command = np.zeros((len(Command), len(self.names)))
        command[Command.TORQUE], command[Command.FLUX], command[Command.ENABLE] = torque, flux, enable
        for _ in range(max(1, round(seconds * self.rate_hz))):
            self.host.read(self.time)
            self.host.write(command, self.time)
            self.sleep(1 / self.rate_hz)
        self.host.read(self.time)

    def arm(self):
        assert self.preflight() == []
        for _ in range(round(2 * self.rate_hz)):
            self.run(0)
            if self.host.feedback[Feedback.ENABLED].all():
                return self
        raise AssertionError("the drives did not enable")
