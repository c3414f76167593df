"""The identifiers, objects and states of CANopen and its drive profile. Everything is little-endian."""

import struct
from enum import Enum
from typing import NamedTuple

NMT, SYNC, EMCY, TPDO, RPDO, SDO_REPLY, SDO_REQUEST, HEARTBEAT = (
    0,
    0x80,
    0x80,
    0x180,
    0x200,
    0x580,
    0x600,
    0x700,
)
PDO_ID_STEP, PDO_COUNT, PDO_OFF, PDO_NO_REMOTE = 0x100, 4, 1 << 31, 1 << 30
RPDO_COMMUNICATION, TPDO_COMMUNICATION, MAP_AFTER_COMMUNICATION = 0x1400, 0x1800, 0x200
START, STOP, PRE_OPERATIONAL, RESET_NODE, RESET_COMMUNICATION = 0x01, 0x02, 0x80, 0x81, 0x82
OPERATIONAL = b"\x05"
SDO = struct.Struct("<BHB4s")
HEARTBEAT_LOST = 0x8130
EMULATOR_NAME = b"hil emulator"
EMULATOR_PRODUCT = int.from_bytes(b"hil!", "little")

DISABLE_VOLTAGE, SHUT_DOWN, SWITCH_ON, ENABLE_OPERATION, FAULT_RESET = 0x00, 0x06, 0x07, 0x0F, 0x80
OPERATION_BIT, FAULT_BIT = 0x04, 0x08
# By name: the mode's number, and its bit among the supported modes.
MODES = {"cyclic": (10, 0x200), "profile": (4, 0x008)}


class Entry(NamedTuple):
    """An object of the drive's dictionary."""

    address: int  # the index
    subindex: int
    code: str  # for struct
    name: str = ""

    @property
    def size(self) -> int:
        return struct.calcsize(f"<{self.code}")

    @property
    def mapping(self) -> int:
        return self.address << 16 | self.subindex << 8 | 8 * self.size

    def __str__(self) -> str:
        place = f"{self.address:04X}:{self.subindex}" if self.subindex else f"{self.address:04X}"
        return f"object {place} ({self.name})" if self.name else f"object {place}"

    def read_request(self) -> bytes:
        return SDO.pack(0x40, self.address, self.subindex, b"")

    def write_request(self, value: int) -> bytes:
        return SDO.pack(
            0x33 - 4 * self.size, self.address, self.subindex, struct.pack(f"<{self.code}", value)
        )


DEVICE_NAME = Entry(0x1008, 0, "s", "device name")
CONSUMED_HEARTBEAT = Entry(0x1016, 1, "I", "heartbeat consumer")
IDENTITY = tuple(Entry(0x1018, subindex, "I", "identity") for subindex in (1, 2, 4))
PRODUCT = IDENTITY[1]
ON_LOST_CONNECTION = Entry(0x6007, 0, "h", "abort connection option")
ERROR_CODE = Entry(0x603F, 0, "H", "error code")
CONTROLWORD = Entry(0x6040, 0, "H", "controlword")
STATUSWORD = Entry(0x6041, 0, "H", "statusword")
MODE = Entry(0x6060, 0, "b", "mode")
ACTUAL_MODE = Entry(0x6061, 0, "b", "actual mode")
POSITION = Entry(0x6064, 0, "i", "position")
VELOCITY = Entry(0x606C, 0, "i", "velocity")
TARGET_TORQUE = Entry(0x6071, 0, "h", "target torque")
MAX_TORQUE = Entry(0x6072, 0, "H", "max torque")
MAX_CURRENT = Entry(0x6073, 0, "H", "max current")
RATED_CURRENT = Entry(0x6075, 0, "I", "rated current")
RATED_TORQUE = Entry(0x6076, 0, "I", "rated torque")
TORQUE = Entry(0x6077, 0, "h", "actual torque")
CURRENT = Entry(0x6078, 0, "h", "actual current")
DC_VOLTAGE = Entry(0x6079, 0, "I", "DC link voltage")
TORQUE_SLOPE = Entry(0x6087, 0, "I", "torque slope")
CYCLE_TIME = Entry(0x60C2, 1, "B", "cycle time")
CYCLE_EXPONENT = Entry(0x60C2, 2, "b", "cycle time exponent")
SUPPORTED_MODES = Entry(0x6502, 0, "I", "supported modes")

COMMAND_MAP = (CONTROLWORD, TARGET_TORQUE)
STATUS_MAP = (STATUSWORD, TORQUE, VELOCITY)
COMMAND = struct.Struct("<Hh")
STATUS = struct.Struct("<Hhi")


class State(Enum):
    """By the statusword's bits."""

    SWITCH_ON_DISABLED = 0x40
    READY = 0x21
    SWITCHED_ON = 0x23
    OPERATING = 0x27
    FAULT = 0x08


def next_controlword(statusword: int) -> int:
    """One step towards operation, from the state that the drive reports."""
    if statusword & 0x4F == State.SWITCH_ON_DISABLED.value:
        return SHUT_DOWN
    steps = {0x21: SWITCH_ON, 0x23: ENABLE_OPERATION, 0x27: ENABLE_OPERATION}
    return steps.get(statusword & 0x6F, DISABLE_VOLTAGE)


def next_state(state: State, controlword: int, previous: int) -> State:
    """The drive's side. A quick stop ends at once, as with option code 0."""
    if state is State.FAULT:
        return State.SWITCH_ON_DISABLED if controlword & ~previous & FAULT_RESET else state
    if controlword & SHUT_DOWN != SHUT_DOWN or controlword & FAULT_RESET:
        return State.SWITCH_ON_DISABLED
    if not controlword & 1:
        return State.READY
    if state is State.SWITCH_ON_DISABLED:
        return state
    return State.OPERATING if controlword & 8 else State.SWITCHED_ON
