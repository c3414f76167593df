"""The host side of CiA 402. A tick sends one RPDO per drive, our heartbeat, and a SYNC for the TPDOs."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle

from firmware_bridge.clock import Clock
from firmware_bridge.drives import Demands, Feedback
from firmware_bridge.errors import LinkError, SetupError
from firmware_bridge.host import AGE, ENABLED, FAULT, OFF, WireDrives
from firmware_bridge.links.link import Frame, Link, Traffic
from firmware_bridge.preflight import Ratings
from firmware_bridge.recipe import Confirm, StopPlan
from firmware_bridge.vendors.cia402 import profile
from firmware_bridge.vendors.cia402.commission import Commissioning
from firmware_bridge.vendors.cia402.profile import COMMAND, CONTROLWORD, STATUS, STATUSWORD, Entry
from firmware_bridge.vendors.cia402.settings import (
    SCALE_KEYS,
    Cia402Drive,
    Cia402Setup,
    Source,
    capabilities,
    nodes,
)
from firmware_bridge.vendors.declared import undeclared

SPEED, TORQUE, CURRENT, POSITION = (
    int(Feedback[name]) for name in ("SPEED", "TORQUE", "CURRENT", "POSITION")
)
SYNC: Frame = (profile.SYNC, b"")
UNKNOWN_FAULT = 0x1000  # CANopen's "generic error"
SLOW_PERIOD_S = 0.05
RESET_PULSE_S = 0.05
SILENCE_S = 0.1
ROUND_TRIPS = 5
TICKS_PER_SDO_DISABLE = 5


@dataclass(slots=True)
class _Node:
    node: int
    settings: Cia402Drive
    rad_s_per_count: float
    nm_per_count: float = 0.0
    rated_current_a: float = 0.0
    mapped: bool = False  # before that, nobody knows what an RPDO would mean to it
    ticks: int = 0
    statusword: int = 0
    state_known: bool = False
    error_code: int = 0
    position: int | None = None
    product: int | None = None
    reset_until: float = -math.inf
    start_due: float = -math.inf
    tpdos: list[tuple[list[Entry], int]] = field(default_factory=list)
    polls: Iterator[Entry] | None = None


class Cia402Drives(WireDrives):
    def __init__(self, link: Link, setup: Cia402Setup, clock: Clock) -> None:
        super().__init__(link, setup, clock, capabilities(setup))
        self._host_node = setup.link.host_node
        self._nodes = [
            _Node(n, d, d.rad_s_per_count, (d.rated_torque_nm or 0) / 1000)
            for n, d in zip(nodes(setup), setup.drives, strict=True)
        ]
        self._beat: list[Frame] = [(profile.HEARTBEAT + self._host_node, profile.OPERATIONAL), SYNC]
        # Not before the first enable: once it has heard a heartbeat, a drive faults when they end.
        self._beating = False

    def disable_frames(self, drive: int, now: float) -> Sequence[Frame]:
        node = self._nodes[drive]
        if not node.mapped:  # one SDO a tick: a disable, then reads that can confirm it
            node.ticks += 1
            if node.ticks % TICKS_PER_SDO_DISABLE != 1:
                with suppress(SetupError):  # pre-flight says so, too
                    return self.poll_frames(drive, now)
            return [self._write_controlword(node, profile.DISABLE_VOLTAGE)]
        controlword = profile.FAULT_RESET if now < node.reset_until else profile.DISABLE_VOLTAGE
        frames = [(profile.RPDO + node.node, COMMAND.pack(controlword, 0))]
        if self.reported[drive][AGE] > SILENCE_S and now >= node.start_due:
            # A drive that lost our heartbeat ignores PDOs until it is started again.
            node.start_due = now + SILENCE_S
            start = (profile.NMT, bytes((profile.START, node.node)))
            return [self._write_controlword(node, profile.DISABLE_VOLTAGE), start, *frames]
        return frames

    def enable_frames(self, drive: int, now: float) -> Sequence[Frame]:
        node = self._nodes[drive]
        if not node.mapped:
            return self.disable_frames(drive, now)
        self._beating = True
        return [(profile.RPDO + node.node, COMMAND.pack(profile.next_controlword(node.statusword), 0))]

    def run_frames(self, drive: int, torque_nm: float, flux_vs: float, now: float) -> Sequence[Frame]:
        node = self._nodes[drive]
        target = round(torque_nm / node.nm_per_count)
        return [(profile.RPDO + node.node, COMMAND.pack(profile.ENABLE_OPERATION, target))]

    def closing_frames(self, now: float) -> Sequence[Frame]:
        return self._beat if self._beating else [SYNC] if any(node.mapped for node in self._nodes) else ()

    def clear_frames(self, drive: int, now: float) -> Sequence[Frame]:
        node = self._nodes[drive]
        node.reset_until = now + RESET_PULSE_S
        return [self._write_controlword(node, profile.FAULT_RESET)]

    def poll_frames(self, drive: int, now: float) -> Sequence[Frame]:
        """By SDO, one object a tick and the velocity every other: a SYNC would make the drive act."""
        node, settings = self._nodes[drive], self._nodes[drive].settings
        advice = undeclared(self.names[drive], settings, SCALE_KEYS)
        if advice and node.product != profile.EMULATOR_PRODUCT:
            if node.product is not None:
                raise SetupError(f"CiA 402 leaves the unit of speed open. {advice}.")
            self.listen(profile.SDO_REPLY + node.node, 8, partial(self._take_product, node))
            return [(profile.SDO_REQUEST + node.node, profile.PRODUCT.read_request())]
        if node.polls is None:
            sources = {s.entry: s for s in (*settings.fast_sources(), *settings.slow_sources())}
            others = [STATUSWORD, profile.RATED_TORQUE, profile.RATED_CURRENT, profile.TORQUE, *sources]
            others.append(profile.ERROR_CODE)
            node.polls = cycle([entry for other in others for entry in (profile.VELOCITY, other)])
            by_address = {entry.read_request()[1:4]: entry for entry in (profile.VELOCITY, *others)}
            self.listen(
                profile.SDO_REPLY + node.node, 8, partial(self._take_reply, drive, by_address, sources)
            )
            self._required[drive].clear()
            self.require(drive, profile.SDO_REPLY + node.node)
        return [(profile.SDO_REQUEST + node.node, next(node.polls).read_request())]

    def stop_plan(self, drive: int) -> StopPlan:
        """By SDO too, which works where a lost heartbeat has ended the PDOs."""
        node = self._nodes[drive]
        pdo = (
            [(profile.RPDO + node.node, COMMAND.pack(profile.DISABLE_VOLTAGE, 0)), SYNC]
            if node.mapped
            else []
        )
        read = [*pdo, (profile.SDO_REQUEST + node.node, STATUSWORD.read_request())]
        reply = int.from_bytes(STATUSWORD.read_request()[:4], "little")  # a reply starts with the same bits
        mask = profile.OPERATION_BIT << 32 | 0xFFFF_FFE0
        return StopPlan(
            [[*pdo, self._write_controlword(node, profile.DISABLE_VOLTAGE)], read, read, read, read],
            Confirm(profile.SDO_REPLY + node.node, 0, 5, mask, reply, reply),
        )

    def all_disabled(self) -> bool:
        """A quick stop and a fault reaction are not "enabled", but still make torque."""
        return not any(node.statusword & profile.OPERATION_BIT for node in self._nodes)

    def describe_fault(self, code: int) -> str:
        return f"{'heartbeat lost, ' * (code == profile.HEARTBEAT_LOST)}error code {code:#06x}"

    def traffic(self, rate_hz: float) -> list[Traffic]:
        streams = [Traffic(rate_hz, len(data), True) for _, data in self._beat]
        for node in self._nodes:
            streams.append(Traffic(rate_hz, COMMAND.size, True))
            streams += [
                Traffic(rate_hz / n, sum(e.size for e in entries), False) for entries, n in node.tpdos
            ]
        return streams

    def inspect(self, drive: int, demands: Demands) -> Ratings:
        node, timed = self._nodes[drive], len(self.round_trips_s)
        self._stop_beating()
        node.mapped, node.polls, node.position = False, None, None
        self._required[drive].clear()
        setup = Commissioning(self, self.names[drive], node.node, node.settings)
        setup.prepare()
        node.nm_per_count, node.rated_current_a = setup.rated_torque_nm / 1000, setup.rated_current_a
        self.torque_field_nm[drive] = 0x7FFF * node.nm_per_count
        self._plan_tpdos(drive, setup.has_error_code, demands.rate_hz)
        setup.map_pdos(node.tpdos)
        ratings = setup.start(demands, self._host_node)
        node.mapped = True
        del self.round_trips_s[timed:]  # drives serve SDOs at leisure; a tick waits for PDOs
        try:
            for _ in range(ROUND_TRIPS):
                disable = (profile.RPDO + node.node, COMMAND.pack(profile.DISABLE_VOLTAGE, 0))
                self.ask([disable, SYNC], profile.TPDO + node.node, attempts=2)
        except LinkError:
            raise LinkError(
                "it took the set-up, but sends no PDO after a SYNC. Check its object 1005."
            ) from None
        return ratings

    def close(self) -> None:
        with suppress(LinkError):
            self._stop_beating()
        super().close()

    def _stop_beating(self) -> None:
        """Spare the drives that are known to be off a fault for the heartbeat's end. The others need it."""
        if self._beating:
            self._beating = False
            self.read(self.clock.now())
            release = profile.CONSUMED_HEARTBEAT.write_request(0)
            for node, phase, reported in zip(self._nodes, self.phases, self.reported, strict=True):
                if phase is OFF and not node.statusword & profile.OPERATION_BIT and reported[AGE] < SILENCE_S:
                    self.transmit([(profile.SDO_REQUEST + node.node, release)])

    def _plan_tpdos(self, drive: int, has_error_code: bool, rate_hz: float) -> None:
        node = self._nodes[drive]
        slow, every = node.settings.slow_sources(), min(max(int(rate_hz * SLOW_PERIOD_S), 1), 240)
        code = [Source(Feedback.FAULT, profile.ERROR_CODE, 1.0)] if has_error_code else []
        groups = [([*code, *node.settings.fast_sources()], 1), (slow[:2], every), (slow[2:], every)]
        node.tpdos = [(list(profile.STATUS_MAP), 1)]
        self.listen(profile.EMCY + node.node, 2, partial(self._take_emergency, drive))
        self.listen(profile.TPDO + node.node, STATUS.size, partial(self._take_status, drive))
        self.require(drive, profile.TPDO + node.node)
        for sources, syncs in groups:
            if sources:
                frame_id = profile.TPDO + len(node.tpdos) * profile.PDO_ID_STEP + node.node
                record = struct.Struct("<" + "".join(source.entry.code for source in sources))
                self.listen(frame_id, record.size, partial(self._take_pdo, drive, record, sources))
                self.require(drive, frame_id, 3 * syncs / rate_hz if syncs > 1 else 0.0)
                node.tpdos.append(([source.entry for source in sources], syncs))

    @staticmethod
    def _write_controlword(node: _Node, controlword: int) -> Frame:
        return profile.SDO_REQUEST + node.node, CONTROLWORD.write_request(controlword)

    def _take_status(self, drive: int, data: bytes) -> None:
        node, reported = self._nodes[drive], self.reported[drive]
        node.statusword, torque, velocity = STATUS.unpack_from(data)
        reported[TORQUE] = torque * node.nm_per_count
        reported[SPEED] = velocity * node.rad_s_per_count
        self._show_state(node, reported)

    def _take_pdo(self, drive: int, record: struct.Struct, sources: Sequence[Source], data: bytes) -> None:
        for source, raw in zip(sources, record.unpack_from(data), strict=True):
            self._store(drive, source, raw)

    def _take_emergency(self, drive: int, data: bytes) -> None:
        self._nodes[drive].error_code = int.from_bytes(data[:2], "little")

    @staticmethod
    def _take_product(node: _Node, data: bytes) -> None:
        if data[1:4] == profile.PRODUCT.read_request()[1:4]:
            node.product = int.from_bytes(data[4:], "little")  # or an abort code, which will do

    def _take_reply(
        self, drive: int, entries: dict[bytes, Entry], sources: dict[Entry, Source], data: bytes
    ) -> bool:
        node, reported = self._nodes[drive], self.reported[drive]
        if (
            data[0] & 0xE2 != 0x42 or (entry := entries.get(data[1:4])) is None
        ):  # not an expedited read of ours
            return False
        (raw,) = struct.unpack_from(f"<{entry.code}", data, 4)
        if entry == profile.VELOCITY:
            reported[SPEED] = raw * node.rad_s_per_count
        elif entry == profile.TORQUE:
            reported[TORQUE] = raw * node.nm_per_count
        elif entry == profile.RATED_TORQUE:
            if not node.mapped and not node.settings.rated_torque_nm:  # commands keep the scale of the set-up
                node.nm_per_count = raw / 1e6
        elif entry == profile.RATED_CURRENT:
            node.rated_current_a = raw / 1e3
        elif entry == STATUSWORD:
            node.statusword, node.state_known = raw, True
            self._show_state(node, reported)
        elif entry == profile.ERROR_CODE:
            node.error_code = raw
        else:
            self._store(drive, sources[entry], raw)
        return entry == profile.VELOCITY and node.state_known

    def _store(self, drive: int, source: Source, raw: float) -> None:
        node, reported, row = self._nodes[drive], self.reported[drive], source.row
        if row == CURRENT:
            raw = abs(raw) * node.rated_current_a
        elif row == FAULT:
            node.error_code = int(raw)
            self._show_state(node, reported)
            return
        elif row == POSITION:  # counts on where 32 bits wrap
            last = int(raw) if node.position is None else node.position
            raw = node.position = last + (int(raw) - last + 2**31) % 2**32 - 2**31
        reported[row] = raw * source.gain + source.offset

    @staticmethod
    def _show_state(node: _Node, reported: list[float]) -> None:
        reported[ENABLED] = float(node.statusword & 0x6F == 0x27)
        reported[FAULT] = (
            float(node.error_code or UNKNOWN_FAULT) if node.statusword & profile.FAULT_BIT else 0.0
        )
