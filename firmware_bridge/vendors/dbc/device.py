"""An emulated drive for any `Layout`. Vendor profiles replace its behaviour with their drive's own."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from firmware_bridge.device import Device, Nameplate
from firmware_bridge.drives import Feedback, Plant
from firmware_bridge.links.link import REMOTE, Link
from firmware_bridge.protocol import Setup
from firmware_bridge.vendors.dbc.host import beacon_address
from firmware_bridge.vendors.dbc.layout import Incoming, Layout

SPEED_PERIOD_S = 0.01  # where neither the map nor the DBC gives one


@dataclass
class Unit:
    enabled: bool = False
    locked_out: bool = True
    fault: int = 0
    torque_nm: float = 0.0
    flux_vs: float | None = None
    fed_at: float | None = None
    requests: set[int] = field(default_factory=set)  # the enabling messages seen so far
    counts: dict[int, int] = field(default_factory=dict)


class DbcDevice(Device):
    """Locked out until it has been disabled once; a time-out or a trip latches a fault, and locks it out."""

    def __init__(
        self,
        link: Link,
        setup: Setup[Any, Any],
        plant: Plant,
        nameplates: Sequence[Nameplate],
        layouts: Sequence[Layout],
    ) -> None:
        super().__init__(link, setup, plant, nameplates)
        self.layouts = layouts
        self.units = [Unit() for _ in layouts]
        self._sent: Counter[int] = Counter()
        self.power_up(setup)

    def power_up(self, setup: Setup[Any, Any]) -> None:
        """Where a profile makes the state that only its drive has."""

    def on_frame(self, frame_id: int, data: bytes, now: float) -> None:
        for drive, layout in enumerate(self.layouts):
            self.watch(drive, now)
            self.take(drive, frame_id, data, now)
            if frame_id & REMOTE:
                for message in layout.incoming.values():
                    if message.polled and message.envelope.frame_id == frame_id ^ REMOTE:
                        self.report(drive, message)

    def update(self, now: float) -> None:
        for drive, (unit, layout) in enumerate(zip(self.units, self.layouts, strict=True)):
            self.watch(drive, now)
            if unit.enabled:
                self.apply(drive, self.shaft_torque_nm(drive), unit.flux_vs)
            else:
                self.switch_off(drive)
            for message in layout.incoming.values():
                period_s = self.broadcast_period_s(drive, message)
                if period_s and self.due(message.envelope.frame_id, period_s, now):
                    self.report(drive, message)
            self.beacon(beacon_address(layout, self.nameplates[drive].timeout_s), now)

    def trip(self, drive: int) -> None:
        self.fail(drive, 2 if self.layouts[drive].map.status.timeout_fault == 1 else 1)

    def fail(self, drive: int, code: int) -> None:
        unit = self.units[drive]
        unit.fault |= code
        unit.enabled, unit.locked_out = False, True

    def watch(self, drive: int, now: float) -> None:
        unit, timeout_s = self.units[drive], self.nameplates[drive].timeout_s
        if unit.fed_at is None:
            unit.fed_at = now
        code = self.layouts[drive].map.status.timeout_fault
        if timeout_s and now - unit.fed_at > timeout_s and (unit.enabled or code) and not unit.fault:
            self.fail(drive, code or 1)

    def take(self, drive: int, frame_id: int, data: bytes, now: float) -> None:
        unit, layout = self.units[drive], self.layouts[drive]
        messages = (*layout.running, *layout.enabling, *layout.disabled, *layout.clear)
        message = next((m for m in messages if m.envelope.frame_id == frame_id), None)
        if message is None or len(data) != message.envelope.size or not message.envelope.intact(data):
            return
        if counter := message.envelope.counter:
            if unit.counts.get(frame_id) == counter.bits(data):
                return
            unit.counts[frame_id] = counter.bits(data)
        if message.torque and math.isfinite(torque_nm := message.torque.decode(data)):
            unit.torque_nm, unit.fed_at = torque_nm, now
        if message.flux and math.isfinite(flux_vs := message.flux.decode(data)):
            unit.flux_vs = flux_vs
        if any(m.matches(frame_id, data) for m in layout.clear):
            unit.fault = 0
        if any(m.matches(frame_id, data) for m in layout.enabling):
            unit.requests.add(frame_id)
            if len(unit.requests) == len(layout.enabling) and not unit.locked_out and not unit.fault:
                unit.enabled = True
        elif any(m.stated and m.matches(frame_id, data) for m in layout.disabled) or (
            message.envelope.name in layout.map.send.disabled and not message.envelope.size
        ):
            unit.enabled = unit.locked_out = False
            unit.requests.clear()

    def shaft_torque_nm(self, drive: int) -> float:
        return self.units[drive].torque_nm

    def broadcast_period_s(self, drive: int, message: Incoming) -> float:
        """0 for a message that is sent only on request."""
        return 0.0 if message.polled else message.period_s or SPEED_PERIOD_S

    def status_word(self, drive: int, message: Incoming) -> int:
        """The state, readiness and fault signals of a message."""
        unit, layout = self.units[drive], self.layouts[drive]
        word = 0
        if message.state:
            word |= message.state.place((layout.enabled_bits if unit.enabled else layout.disabled_bits)[0])
        for signal, allowed in message.ready:
            if signal != message.state:
                other = next((bits for bits in range(len(allowed) + 1) if bits not in allowed), 0)
                word |= signal.place(other if unit.locked_out else allowed[0])
        for lowest, signal in message.faults:
            word |= signal.place(unit.fault >> lowest)
        return word

    def report(self, drive: int, message: Incoming) -> None:
        measured = self.measure(drive)
        word = self.status_word(drive, message)
        for row, signal in reversed(message.readings):
            # Where one signal is read as both torque and Iq, it follows the torque.
            word = word & ~signal.place(signal.mask) | signal.encode(measured[row])
        for signal in message.temperatures:
            word |= signal.encode(measured[Feedback.TEMPERATURE])
        self._sent[message.envelope.frame_id] += 1
        self.send(*message.envelope.seal(word, self._sent[message.envelope.frame_id]))
