"""The host side of any drive that a `Layout` describes."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from firmware_bridge.clock import Clock
from firmware_bridge.drives import Capabilities, Demands, Finding
from firmware_bridge.errors import LinkError, SetupError
from firmware_bridge.host import (
    BEACON_PREFIX,
    EMULATOR_BEACON,
    Phase,
    WireDrives,
)
from firmware_bridge.links.link import EXTENDED, ID_MASK, Frame, Link, Traffic
from firmware_bridge.preflight import Ratings
from firmware_bridge.protocol import Setup
from firmware_bridge.recipe import Confirm, StopPlan
from firmware_bridge.vendors.dbc.layout import Incoming, Layout, Outgoing
from firmware_bridge.vendors.dbc.unit import Unit
from firmware_bridge.vendors.declared import check_declared

SURVEY_S = 0.35
# Some drives restart their start-up whenever they are asked, so one-off requests are repeated slowly.
REQUEST_REPEAT_S = 0.2


def shared_capabilities(names: Sequence[str], layouts: Sequence[Layout], key: str) -> Capabilities:
    """What all of these drives can do. `key` is the setting that separates their identifiers."""
    for drive, layout in enumerate(layouts):
        for other in range(drive):
            if both := layout.frame_ids & layouts[other].frame_ids:
                raise SetupError(
                    f"link.drives.{names[drive]}.{key}: it shares the identifier {min(both) & ID_MASK:#x} "
                    f"with {names[other]}. Give each drive its own."
                )
    return Capabilities(
        all(layout.capabilities.flux_command for layout in layouts),
        frozenset.intersection(*(layout.capabilities.measures for layout in layouts)),
    )


def beacon_address(layout: Layout, timeout_s: float) -> int:
    """The emulator's beacon names the drive that it plays and its time-out, which a DBC cannot tell."""
    return min(round(timeout_s * 1e3), 0xFFFF) << 16 | layout.command_id & 0xFFFF


class DbcDrives(WireDrives):
    declared_keys: Sequence[str] = ("timeout_s", "torque_max_nm")
    timeout_advice = "Switch the drive's command time-out on, and state it as timeout_s"

    def __init__(self, link: Link, setup: Setup[Any, Any], clock: Clock, layouts: Sequence[Layout]) -> None:
        super().__init__(link, setup, clock, shared_capabilities(setup.names, layouts, "id_offset"))
        self.setup = setup
        self.layouts = layouts
        self.torque_field_nm = [layout.torque_field_nm for layout in layouts]
        self.flux_field_vs = min(layout.flux.range[1] if layout.flux else math.inf for layout in layouts)
        self.feedback_fields = [layout.largest for layout in layouts]
        self._sent: Counter[int] = Counter()
        self._heard_per_s: dict[tuple[int, int], float] = {}  # by identifier and length
        self._units = [
            Unit(layout, self.reported[drive], self.counts, partial(self._phase, drive))
            for drive, layout in enumerate(layouts)
        ]
        for drive, unit in enumerate(self._units):
            for message in unit.layout.incoming.values():
                self.listen(message.envelope.frame_id, message.envelope.size, unit.decoder(message))
                self.require(drive, message.envelope.frame_id, message.max_age_s)

    def disable_frames(self, drive: int, now: float) -> Sequence[Frame]:
        unit = self._units[drive]
        unit.request_due = -math.inf
        return self._pack(unit.layout.disabled) + self._polls(unit, now)

    def enable_frames(self, drive: int, now: float) -> Sequence[Frame]:
        unit, layout = self._units[drive], self.layouts[drive]
        if unit.fault:  # a time-out from while nobody commanded it: any other fault stops the handshake
            frames = [*self.disable_frames(drive, now)]
            if now >= unit.clear_due:
                unit.clear_due = now + REQUEST_REPEAT_S
                frames += self._pack(layout.clear)
            return frames
        if unit.unready:
            return self.disable_frames(drive, now)
        unit.known_idle = False  # its state may come only ten times a second, and the last one is void now
        messages = layout.enabling
        if now >= unit.request_due:
            unit.request_due = now + REQUEST_REPEAT_S
        else:
            cyclic = {outgoing.envelope.frame_id for outgoing in layout.running}
            messages = [outgoing for outgoing in messages if outgoing.envelope.frame_id in cyclic]
        return self._pack(messages) + self._polls(unit, now)

    def run_frames(self, drive: int, torque_nm: float, flux_vs: float, now: float) -> Sequence[Frame]:
        unit = self._units[drive]
        frames = self._pack(unit.layout.running, torque_nm, flux_vs)
        return frames + self._polls(unit, now) if unit.polls else frames

    def clear_frames(self, drive: int, now: float) -> Sequence[Frame]:
        return self._pack(self.layouts[drive].disabled + self.layouts[drive].clear)

    def poll_frames(self, drive: int, now: float) -> Sequence[Frame]:
        unit = self._units[drive]
        # Our polls must not keep alive the torque of another host that has died.
        return () if unit.layout.map.polls_feed_timeout and not unit.known_idle else self._polls(unit, now)

    def stop_plan(self, drive: int) -> StopPlan:
        layout = self.layouts[drive]
        counters = [o.envelope.counter for o in layout.disabled if o.envelope.counter]
        ask = [layout.status.envelope.request] if layout.status.polled else []
        rounds = [
            [*(outgoing.pack(count) for outgoing in layout.disabled), *ask]
            for count in range(math.lcm(*(int(counter.raw_max) + 1 for counter in counters)))
        ]
        state, states = layout.state, layout.disabled_bits
        low, high, mask = (bits << state.shift for bits in (min(states), max(states), state.mask))
        return StopPlan(
            rounds,
            Confirm(layout.status.envelope.frame_id, 0, state.size, mask, low, high, state.order == "big"),
        )

    def all_disabled(self) -> bool:
        return super().all_disabled() and all(unit.known_idle or unit.fault for unit in self._units)

    def describe_fault(self, code: int) -> str:
        names = self.layouts[0].map.status.fault_bits
        known = [name for bit, name in sorted(names.items()) if code >> bit & 1]
        return f"{', '.join(known)} (code {code:#x})" if known else f"code {code:#x}"

    def traffic(self, rate_hz: float) -> list[Traffic]:
        """What was heard, whoever sent it, and what we add."""
        streams = [
            Traffic(per_s, length, False, bool(frame_id & EXTENDED))
            for (frame_id, length), per_s in self._heard_per_s.items()
        ]
        for unit in self._units:
            for outgoing in max(unit.layout.running, unit.layout.disabled, key=len):
                envelope = outgoing.envelope
                streams.append(Traffic(rate_hz, envelope.size, True, bool(envelope.frame_id & EXTENDED)))
            for message in unit.polls:
                per_s = min(rate_hz, 1 / message.period_s) if message.period_s else rate_hz
                extended = bool(message.envelope.frame_id & EXTENDED)
                streams += [
                    Traffic(per_s, 0, True, extended),
                    Traffic(per_s, message.envelope.size, False, extended),
                ]
        return streams

    def inspect(self, drive: int, demands: Demands) -> Ratings:
        layout, unit = self.layouts[drive], self._units[drive]
        status = layout.status
        self.transmit(self._pack(layout.disabled))
        self.ask([status.envelope.request] if status.polled else [], status.envelope.frame_id)
        heard = self._survey()
        findings = []
        unit.polls = []
        for message in layout.incoming.values():
            envelope = message.envelope
            per_s = heard.get((envelope.frame_id, envelope.size), 0.0)
            if message.polled:
                if per_s < 0.9 * min(demands.rate_hz, 1 / (message.period_s or 1e-9)):
                    unit.polls.append(message)
                    with suppress(LinkError):
                        self.ask([envelope.request], envelope.frame_id, attempts=1)
            elif message is layout.speed:
                findings.append(self._check_speed_rate(message, per_s, demands.rate_hz))
            if self._fresh_at[envelope.frame_id] == -math.inf:
                findings += self._check_heard(message)
        return self.rate(drive, demands, self._emulated_timeout_s(layout, demands), findings)

    def rate(
        self, drive: int, demands: Demands, emulated_timeout_s: float | None, findings: list[Finding]
    ) -> Ratings:
        """The ratings that the rig file declares. A profile reads back what it can."""
        name, declared = self.names[drive], self.setup.drives[drive]
        emulated = emulated_timeout_s is not None
        findings += check_declared(name, declared, self.declared_keys, emulated)
        return Ratings(
            emulated_timeout_s if emulated else declared.timeout_s,
            f"{self.timeout_advice} under [link.drives.{name}]",
            declared.torque_max_nm,
            declared.speed_max_rad_s,
            emulated=emulated,
            findings=tuple(findings),
        )

    def _phase(self, drive: int) -> Phase:
        return self.phases[drive]

    def _check_speed_rate(self, message: Incoming, per_s: float, rate_hz: float) -> Finding:
        found = f"{message.envelope.name} brings the speed at {per_s:.0f} Hz, for a loop at {rate_hz:g} Hz"
        if per_s >= 0.45 * rate_hz:  # every other tick, with room for the count's error
            return Finding("feedback rate", True, found)
        return Finding(
            "feedback rate", False, f"{found}. Lower the rate, or have the drive send it more often."
        )

    def _check_heard(self, message: Incoming) -> list[Finding]:
        envelope = message.envelope
        with suppress(LinkError):
            self.ask([], envelope.frame_id, patience_s=min(message.max_age_s, 3.0), attempts=1)
        if self._fresh_at[envelope.frame_id] > -math.inf:
            return []
        detail = (
            f"no valid {envelope.name} ({envelope.frame_id & ID_MASK:#x}, {envelope.size} bytes) arrives. "
            f"Have the drive send it{', and check the checksum algorithm' if envelope.checksum else ''}."
        )
        return [Finding("messages", False, detail)]

    def _survey(self) -> dict[tuple[int, int], float]:
        """Count all traffic, since broadcasts that we never read load the bus too."""
        self.read(started := self.clock.now())
        self.beacons.clear()
        heard: Counter[tuple[int, int]] = Counter()
        while (elapsed := self.clock.now() - started) < SURVEY_S:
            self.clock.sleep(0.005)
            frames = self.link.receive()
            self._absorb(frames, self.clock.now())
            heard.update((frame_id, len(data)) for frame_id, data in frames)
        self._heard_per_s = {key: count / elapsed for key, count in heard.items()}
        return self._heard_per_s

    def _emulated_timeout_s(self, layout: Layout, demands: Demands) -> float | None:
        """None for a real drive."""
        ours = beacon_address(layout, 0)
        needed = demands.emulator_only or self.emulator_only
        if needed and not any(address & 0xFFFF == ours for address in self.beacons):
            with suppress(LinkError):
                start = BEACON_PREFIX + ours.to_bytes(2, "little")
                self.ask([], EMULATOR_BEACON, lambda data: data.startswith(start), attempts=2)
        return next(((address >> 16) / 1e3 for address in self.beacons if address & 0xFFFF == ours), None)

    def _pack(
        self, messages: Sequence[Outgoing], torque_nm: float = 0.0, flux_vs: float = 0.0
    ) -> list[Frame]:
        frames = []
        for message in messages:
            count = 0
            if message.envelope.counter:
                count = self._sent[message.envelope.frame_id]
                self._sent[message.envelope.frame_id] = count + 1
            frames.append(message.pack(count, torque_nm, flux_vs))
        return frames

    def _polls(self, unit: Unit, now: float) -> list[Frame]:
        frames = []
        for message in unit.polls:
            frame_id = message.envelope.frame_id
            if now >= unit.poll_due.get(frame_id, now):
                unit.poll_due[frame_id] = now + 0.95 * message.period_s  # so that jitter skips no tick
                frames.append(message.envelope.request)
        return frames
