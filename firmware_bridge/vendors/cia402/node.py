"""One emulated CANopen node: NMT, an SDO server, mappable PDOs, a heartbeat consumer and the drive states."""

import struct
from collections.abc import Callable

from firmware_bridge.vendors.cia402 import profile
from firmware_bridge.vendors.cia402.profile import PDO_OFF, SDO, Entry, State

NO_OBJECT, READ_ONLY, WRONG_LENGTH, BAD_VALUE = 0x0602_0000, 0x0601_0002, 0x0607_0010, 0x0609_0030
NOT_MAPPABLE, WRONG_STATE, UNKNOWN_COMMAND = 0x0604_0041, 0x0800_0022, 0x0504_0001
VOLTAGE_ON_AND_REMOTE = 0x0210
PDO_KINDS = ((profile.RPDO_COMMUNICATION, profile.RPDO), (profile.TPDO_COMMUNICATION, profile.TPDO))
SETTINGS = {
    profile.CONTROLWORD: 0,
    profile.TARGET_TORQUE: 0,
    profile.MODE: 0,
    profile.TORQUE_SLOPE: 1000,
    profile.CYCLE_TIME: 1,
    profile.CYCLE_EXPONENT: -3,
}


class EmulatedNode:
    def __init__(
        self, node: int, send: Callable[[int, bytes], None], values: dict[Entry, float], can_supervise: bool
    ) -> None:
        self.node, self._send, self._can_supervise = node, send, can_supervise
        self.objects: dict[tuple[int, int], bytes] = {profile.DEVICE_NAME[:2]: profile.EMULATOR_NAME}
        self.writable: set[tuple[int, int]] = set()
        self.state = State.SWITCH_ON_DISABLED
        fixed = {
            profile.SUPPORTED_MODES: 0x208,
            profile.ERROR_CODE: 0,
            profile.PRODUCT: profile.EMULATOR_PRODUCT,
        }
        for entry, value in (values | fixed).items():
            self.set(entry, int(value))
        self._define(SETTINGS | ({profile.ON_LOST_CONNECTION: 0} if can_supervise else {}))
        self._controlword = 0
        self._heard_at: float | None = None
        self._reset_communication()
        self._act()

    def get(self, entry: Entry) -> int:
        return int(struct.unpack(f"<{entry.code}", self.objects[entry[:2]])[0])

    def set(self, entry: Entry, value: int) -> None:
        self.objects[entry[:2]] = (value % 256**entry.size).to_bytes(entry.size, "little")

    def fail(self, code: int) -> None:
        self.state = State.FAULT
        self.set(profile.ERROR_CODE, code)
        self._send(profile.EMCY + self.node, struct.pack("<HB5x", code, 0x11 if code >> 12 == 8 else 0x03))
        self._act()

    def watch(self, now: float) -> None:
        if self._heard_at is not None and now - self._heard_at > (self._consumed() & 0xFFFF) / 1e3:
            self._heard_at, self._nmt = None, profile.PRE_OPERATIONAL
            if self.get(profile.ON_LOST_CONNECTION) and self.state is not State.FAULT:
                self.fail(profile.HEARTBEAT_LOST)

    def take(self, frame_id: int, data: bytes, now: float) -> None:
        self.watch(now)
        if frame_id == profile.NMT and len(data) == 2 and data[1] in (0, self.node):
            if data[0] in (profile.RESET_NODE, profile.RESET_COMMUNICATION):
                self._reset_communication()
                self._send(profile.HEARTBEAT + self.node, b"\0")
            elif data[0] in (profile.START, profile.STOP, profile.PRE_OPERATIONAL):
                self._nmt = data[0]
        elif frame_id == profile.SDO_REQUEST + self.node:
            if len(data) == SDO.size and data[0] != 0x80 and self._nmt != profile.STOP:
                self._send(profile.SDO_REPLY + self.node, self._serve(data))
        elif frame_id == profile.HEARTBEAT + (self._consumed() >> 16) and self._consumed() & 0xFFFF:
            self._heard_at = now
        elif self._nmt == profile.START:
            if frame_id == profile.SYNC:
                self._sync()
            for pdo_id, _, places in self._rpdos:
                if frame_id == pdo_id and len(data) >= sum(len(self.objects[place]) for place in places):
                    self._latched[frame_id] = data

    def _define(self, values: dict[Entry, int]) -> None:
        for entry, value in values.items():
            self.set(entry, value)
            self.writable.add(entry[:2])

    def _reset_communication(self) -> None:
        self._nmt, self._syncs, self._segments = profile.PRE_OPERATIONAL, 0, b""
        self._heard_at = None
        self._latched: dict[int, bytes] = {}
        self._define({profile.CONSUMED_HEARTBEAT: 0} if self._can_supervise else {})
        for communication, first_id in PDO_KINDS:
            for number in range(profile.PDO_COUNT):
                index, frame_id = communication + number, first_id + number * profile.PDO_ID_STEP + self.node
                table = index + profile.MAP_AFTER_COMMUNICATION
                self._define({Entry(index, 1, "I"): frame_id | PDO_OFF, Entry(index, 2, "B"): 1})
                self._define({Entry(table, slot, "I" if slot else "B"): 0 for slot in range(9)})
        self._remap()

    def _consumed(self) -> int:
        return self.get(profile.CONSUMED_HEARTBEAT) if self._can_supervise else 0

    def _mapped(self, table: int) -> list[tuple[int, int]]:
        slots = range(1, self.get(Entry(table, 0, "B")) + 1)
        return [divmod(self.get(Entry(table, slot, "I")) >> 8, 256) for slot in slots]

    def _remap(self) -> None:
        self._rpdos, self._tpdos = (
            [
                (
                    frame_id & 0x7FF,
                    self.get(Entry(index, 2, "B")),
                    self._mapped(index + profile.MAP_AFTER_COMMUNICATION),
                )
                for index in range(communication, communication + profile.PDO_COUNT)
                if not (frame_id := self.get(Entry(index, 1, "I"))) & PDO_OFF
            ]
            for communication, _ in PDO_KINDS
        )

    def _sync(self) -> None:
        for frame_id, _, places in self._rpdos:
            if data := self._latched.pop(frame_id, None):
                for place in places:
                    size = len(self.objects[place])
                    self.objects[place], data = data[:size], data[size:]
        self._act()
        for frame_id, every, places in self._tpdos:
            if self._syncs % every == 0:
                self._send(frame_id, b"".join(self.objects[place] for place in places))
        self._syncs += 1

    def _act(self) -> None:
        controlword = self.get(profile.CONTROLWORD)
        self.state = profile.next_state(self.state, controlword, self._controlword)
        self._controlword = controlword
        if self.state is not State.FAULT:
            self.set(profile.ERROR_CODE, 0)
        self.set(profile.STATUSWORD, self.state.value | VOLTAGE_ON_AND_REMOTE)
        self.set(profile.ACTUAL_MODE, self.get(profile.MODE))

    def _serve(self, request: bytes) -> bytes:
        command, index, subindex, data = SDO.unpack(request)
        stored = self.objects.get((index, subindex))
        if command & 0xEF == 0x60:
            segment, self._segments = self._segments[:7], self._segments[7:]
            return bytes((command & 0x10 | (7 - len(segment)) << 1 | (not self._segments),)) + segment.ljust(
                7, b"\0"
            )
        if stored is None:
            abort = NO_OBJECT
        elif command == 0x40 and len(stored) > 4:
            self._segments = stored
            return SDO.pack(0x41, index, subindex, len(stored).to_bytes(4, "little"))
        elif command == 0x40:
            return SDO.pack(0x53 - 4 * len(stored), index, subindex, stored)
        elif command & 0xF3 != 0x23:
            abort = UNKNOWN_COMMAND
        elif not (abort := self._write((index, subindex), data[: 4 - (command >> 2 & 3)])):
            return SDO.pack(0x60, index, subindex, b"")
        return SDO.pack(0x80, index, subindex, abort.to_bytes(4, "little"))

    def _write(self, place: tuple[int, int], data: bytes) -> int:
        """The abort code, or 0."""
        (index, subindex), value = place, int.from_bytes(data, "little")
        if place not in self.writable:
            return READ_ONLY
        if len(data) != len(self.objects[place]):
            return WRONG_LENGTH
        if index >> 8 in (0x14, 0x18) and subindex == 2 and not 1 <= value <= 240:
            return BAD_VALUE  # only synchronous PDOs are emulated
        if index >> 8 in (0x16, 0x1A) and (abort := self._check_map(index, subindex, value)):
            return abort
        self.objects[place] = data
        if place == profile.CONSUMED_HEARTBEAT[:2]:
            self._heard_at = None
        self._remap()
        self._act()
        return 0

    def _check_map(self, table: int, slot: int, value: int) -> int:
        in_use = not self.get(Entry(table - profile.MAP_AFTER_COMMUNICATION, 1, "I")) & PDO_OFF
        if in_use or (slot and self.get(Entry(table, 0, "B"))):
            return WRONG_STATE
        if not slot and value > 8:
            return BAD_VALUE
        words = [value] if slot else [self.get(Entry(table, each, "I")) for each in range(1, value + 1)]
        for word in words:
            place = divmod(word >> 8, 256)
            fits = place[0] >= 0x2000 and 8 * len(self.objects.get(place, b"")) == word & 0xFF > 0
            if not fits or (table < profile.TPDO_COMMUNICATION and place not in self.writable):
                return NOT_MAPPABLE
        return NOT_MAPPABLE if sum(word & 0xFF for word in words) > 64 else 0
