"""What the host knows of one drive that a `Layout` describes, and how it reads that from the drive's frames."""

import math
from collections import Counter
from collections.abc import Callable

from firmware_bridge.drives import Feedback
from firmware_bridge.host import ENABLED, ENABLING, FAULT, OFF, Decoder, Phase
from firmware_bridge.vendors.dbc.layout import Incoming, Layout

CURRENT, CURRENT_D, CURRENT_Q = int(Feedback.CURRENT), int(Feedback.CURRENT_D), int(Feedback.CURRENT_Q)
TEMPERATURE = int(Feedback.TEMPERATURE)


class Unit:
    def __init__(
        self, layout: Layout, reported: list[float], counts: Counter[str], phase: Callable[[], Phase]
    ) -> None:
        self.layout, self._reported, self._counts, self._phase = layout, reported, counts, phase
        messages = layout.incoming.values()
        # Identifiers of the messages that do not yet say that it may be enabled.
        self.unready = {message.envelope.frame_id for message in messages if message.ready}
        self.polls = [message for message in messages if message.polled]
        self.poll_due: dict[int, float] = {}
        self.request_due = self.clear_due = -math.inf
        self.fault = 0
        self.known_idle = False
        self._temperatures: dict[int, float] = {}
        self._faults: dict[int, int] = {}

    def decoder(self, message: Incoming) -> Decoder:
        reported, envelope = self._reported, message.envelope
        readings = [(row, signal.decode) for row, signal in message.readings]
        derives_current = self.layout.derives_current and any(
            r in (CURRENT_D, CURRENT_Q) for r, _ in readings
        )
        has_status = bool(message.temperatures or message.faults or message.ready or message.state)
        size, counter, last_count = envelope.size, envelope.counter, -1

        def decode(data: bytes) -> bool:
            nonlocal last_count
            data = data[:size]
            if envelope.checksum and not envelope.intact(data):
                self._counts["bad checksums"] += 1
                return False
            if counter:
                if (count := counter.bits(data)) == last_count:
                    self._counts["repeated frames"] += 1
                    return False
                last_count = count
            for row, value in readings:
                reported[row] = value(data)
            if derives_current:
                reported[CURRENT] = math.hypot(reported[CURRENT_D], reported[CURRENT_Q])
            if has_status:
                self._take_status(message, data)
            return True

        return decode

    def _take_status(self, message: Incoming, data: bytes) -> None:
        reported, frame_id = self._reported, message.envelope.frame_id
        if message.temperatures:
            self._temperatures[frame_id] = _hottest([signal.decode(data) for signal in message.temperatures])
            reported[TEMPERATURE] = _hottest(list(self._temperatures.values()))
        if message.state:
            state = message.state.bits(data)
            reported[ENABLED] = float(state in self.layout.enabled_bits)
            self.known_idle = state in self.layout.disabled_bits
        if message.ready:
            if all(signal.bits(data) in allowed for signal, allowed in message.ready):
                self.unready.discard(frame_id)
            else:
                self.unready.add(frame_id)
        if message.faults:
            self._faults[frame_id] = sum(signal.bits(data) << lowest for lowest, signal in message.faults)
            self.fault = sum(self._faults.values())
            # Every drive times out between runs. That is a fault only if it cut a run short.
            idle_timeout = (
                self.fault == self.layout.map.status.timeout_fault
                and self._phase() in (OFF, ENABLING)
                and not reported[FAULT]
            )
            reported[FAULT] = 0.0 if idle_timeout else float(self.fault)


def _hottest(temperatures: list[float]) -> float:
    """`max` alone would hide a NaN."""
    return math.nan if math.isnan(sum(temperatures)) else max(temperatures)
