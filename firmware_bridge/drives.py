"""The boundary between the supervisor and whatever turns the shafts: inverters or the simulator.

Values are SI, and signed in the rig's frame. Arrays have one row per signal and one column per drive.
"""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.errors import BridgeError as BridgeError
from firmware_bridge.errors import LinkError as LinkError
from firmware_bridge.errors import SetupError as SetupError

Array: TypeAlias = NDArray[np.float64]

NEVER_HEARD_S = 1e9


class Feedback(IntEnum):
    """Rows of a feedback array. A signal that the drive does not measure stays 0."""

    SPEED = 0  # rad/s
    POSITION = 1  # rad
    TORQUE = 2  # N·m
    CURRENT = 3  # A, peak amplitude
    CURRENT_D = 4  # A
    CURRENT_Q = 5  # A
    FLUX = 6  # Vs
    DC_VOLTAGE = 7  # V
    TEMPERATURE = 8  # °C
    ENABLED = 9  # 1 while the drive itself says that it obeys torque commands
    FAULT = 10  # the drive's own code; 0 is healthy
    AGE = 11  # s on the host's clock since fresh feedback; a slow message counts only beyond its allowed age


class Command(IntEnum):
    """Rows of a command array."""

    TORQUE = 0  # N·m
    FLUX = 1  # Vs; 0 switches an enabled induction machine off
    ENABLE = 2  # 1 or 0


@dataclass(frozen=True)
class Capabilities:
    flux_command: bool
    measures: frozenset[Feedback]


@dataclass(frozen=True)
class Demands:
    """What a rig will ask of its drives, for the pre-flight check. Tuples have one entry per drive."""

    names: tuple[str, ...]
    rate_hz: float
    hold_s: float  # the drives' time-out must be longer than this
    torque_max_nm: tuple[float, ...]
    speed_max_rad_s: tuple[float, ...]
    current_max_a: tuple[float, ...]
    dc_voltage_v: tuple[tuple[float, float], ...]
    temperature_max_c: tuple[float, ...]
    emulator_only: bool


@dataclass(frozen=True)
class Finding:
    """One line of the pre-flight check. A failed one says in `detail` what to do."""

    check: str
    passed: bool
    detail: str


class Drives(ABC):
    """All drives on one wire. One thread owns the object; `now` is that thread's monotonic clock in seconds.

    Only `preflight` may block. Wire failures raise `LinkError`.
    """

    capabilities: Capabilities
    emulated: bool = False  # known after `preflight`: every drive identified itself as ours

    def __init__(self, count: int) -> None:
        self.feedback: Array = np.zeros((len(Feedback), count))
        self.feedback[Feedback.AGE] = NEVER_HEARD_S
        self.counts: Counter[str] = Counter()  # of frames lost, corrupted and so on, by kind

    @abstractmethod
    def read(self, now: float) -> None:
        """Drain the wire for a bounded time and update `feedback` in place with the newest values."""

    @abstractmethod
    def write(self, command: Array, now: float) -> None:
        """Send this tick's frames, once.

        While ENABLE is 1 and a drive is not yet enabled, each call takes its handshake a step further at
        zero torque. A drive that drops out is not enabled again until ENABLE has been 0.
        With ENABLE 0 this sends the disable frames, to every drive even if one send fails.
        """

    @abstractmethod
    def preflight(self, demands: Demands) -> list[Finding]:
        """Set up and check the drives, leaving them disabled and the receive queue empty."""

    def poll(self, now: float) -> None:  # noqa: B027
        """In listen-only runs, instead of `write`: send the read-only requests that feedback needs."""

    def clear_faults(self, now: float) -> None:  # noqa: B027
        """Ask the drives to clear their faults, which enables nothing."""

    def all_disabled(self) -> bool:
        """Whether the newest feedback confirms a stop. Some drives have states that neither obey nor are off."""
        return not self.feedback[Feedback.ENABLED].any()

    def stop_recipe(self) -> dict[str, Any] | None:
        """JSON-able: the wire, its disable frames and how to confirm them. None where there is no wire."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release the wire."""


class Plant(Protocol):
    """The machines behind an emulated inverter."""

    feedback: Array  # rows SPEED to TEMPERATURE are the plant's

    def step(self, command: Array, dt: float) -> None:
        """Advance by `dt` seconds under `command`, and update `feedback`."""
