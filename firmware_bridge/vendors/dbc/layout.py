"""One drive's frames: a signal map bound to a DBC and to the drive's identifiers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from cantools.database.can import Database, Message

from firmware_bridge.drives import Capabilities, Feedback
from firmware_bridge.errors import SetupError
from firmware_bridge.links.link import EXTENDED, ID_MASK, REMOTE, Frame
from firmware_bridge.vendors.dbc.fields import CHECKSUMS, Field
from firmware_bridge.vendors.dbc.lookup import Lookup
from firmware_bridge.vendors.dbc.signal_map import MessageRules, SignalMap, Value

PERIODS_TO_STALE = 3


@dataclass(frozen=True, slots=True)
class Envelope:
    """A message's identifier and size, and the counter and checksum that protect it."""

    name: str
    frame_id: int
    size: int
    counter: Field | None
    checksum: Callable[[bytes], int] | None  # of the other bytes
    checksum_at: int

    def seal(self, word: int, count: int) -> Frame:
        if self.counter:
            word |= self.counter.place(count % (int(self.counter.raw_max) + 1))
        data = word.to_bytes(self.size, "little")
        if self.checksum:
            head, tail = data[: self.checksum_at], data[self.checksum_at + 1 :]
            data = head + bytes((self.checksum(head + tail),)) + tail
        return self.frame_id, data

    def intact(self, data: bytes) -> bool:
        at = self.checksum_at
        return self.checksum is None or self.checksum(data[:at] + data[at + 1 :]) == data[at]

    @property
    def request(self) -> Frame:
        return self.frame_id | REMOTE, bytes(self.size)


@dataclass(frozen=True, slots=True)
class Outgoing:
    envelope: Envelope
    word: int  # all constant signals
    stated: int  # a mask of those that the map gives for this situation
    torque: Field | None
    flux: Field | None

    def pack(self, count: int, torque_nm: float = 0.0, flux_vs: float = 0.0) -> Frame:
        word = self.word
        if self.torque:
            word |= self.torque.encode(torque_nm)
        if self.flux:
            word |= self.flux.encode(flux_vs)
        return self.envelope.seal(word, count)

    def matches(self, frame_id: int, data: bytes) -> bool:
        return (
            frame_id == self.envelope.frame_id
            and not (int.from_bytes(data, "little") ^ self.word) & self.stated
        )


@dataclass(slots=True)
class Incoming:
    envelope: Envelope
    polled: bool
    period_s: float  # 0 for the speed's message if it is to come every tick
    max_age_s: float
    readings: list[tuple[int, Field]] = field(default_factory=list)  # by Feedback row
    temperatures: list[Field] = field(default_factory=list)
    faults: list[tuple[int, Field]] = field(default_factory=list)  # by lowest bit in the fault code
    ready: list[tuple[Field, list[int]]] = field(default_factory=list)
    state: Field | None = None


class Layout:
    def __init__(self, database: Database, signal_map: SignalMap, id_offset: int) -> None:
        self.map = signal_map
        self.lookup = Lookup(database)
        self.id_offset = id_offset
        for name in signal_map.messages:
            self.lookup.message(name, f"messages.{name}")
        self.incoming: dict[str, Incoming] = {}
        self.largest: dict[Feedback, float] = {}  # that each measurement can show
        self._bind_feedback()
        self._bind_status()
        self._bind_commands()
        sent = {o.envelope.frame_id for o in (*self.disabled, *self.enabling, *self.running, *self.clear)}
        if both := [name for name, i in self.incoming.items() if i.envelope.frame_id in sent]:
            raise SetupError(
                f"{both[0]} is both sent and read, so hil could take its own frames for feedback."
            )
        self.frame_ids = sent | {incoming.envelope.frame_id for incoming in self.incoming.values()}
        self.capabilities = Capabilities(self.flux is not None, frozenset(self.largest))

    def envelope(self, name: str, key: str = "") -> Envelope:
        message = self.lookup.message(name, key)
        rules, key = self.map.messages.get(name, MessageRules()), f"messages.{name}"
        frame_id = message.frame_id + self.id_offset
        if not 0 <= frame_id <= (ID_MASK if message.is_extended_frame else 0x7FF):
            raise SetupError(f"an offset of {self.id_offset:#x} puts {name} outside the CAN identifiers.")
        counter = self.lookup.field(f"{name}.{rules.counter}", f"{key}.counter")[1] if rules.counter else None
        if counter and (counter.ieee or counter.sign_bit or counter.mask > 255 or counter.raw_max < 1):
            raise SetupError(f"{key}.counter: {counter.name} must be an unsigned integer of at most 8 bits.")
        checksum, at = None, 0
        if rules.checksum:
            if not (checksum := CHECKSUMS.get(rules.checksum.algorithm)):
                raise SetupError(f"{key}.checksum.algorithm: choose from {', '.join(CHECKSUMS)}.")
            byte = self.lookup.field(f"{name}.{rules.checksum.signal}", f"{key}.checksum")[1]
            if byte.mask != 255 or byte.shift % 8:
                raise SetupError(f"{key}.checksum: {byte.name} must be one whole byte.")
            at = byte.place(1).bit_length() // 8
        return Envelope(
            name, frame_id | EXTENDED * message.is_extended_frame, message.length, counter, checksum, at
        )

    def _reading(self, name: str) -> Incoming:
        if name not in self.incoming:
            rules = self.map.messages.get(name, MessageRules())
            period_s = rules.period_s or (self.lookup.message(name, "").cycle_time or 0) / 1e3
            if not self.incoming:  # the speed's, which the loop needs every tick
                period_s, max_age_s = 0.0 if rules.poll else period_s, rules.max_age_s or 0.0
            elif period_s:
                max_age_s = rules.max_age_s or PERIODS_TO_STALE * period_s
            else:
                raise SetupError(f"messages.{name}.period_s: missing, and the DBC gives it no cycle time.")
            self.incoming[name] = Incoming(self.envelope(name), rules.poll, period_s, max_age_s)
        return self.incoming[name]

    def _bind_feedback(self) -> None:
        for role, quantities in self.map.feedback:
            for quantity in quantities if isinstance(quantities, list) else filter(None, [quantities]):
                name, signal = self.lookup.quantity(quantity, role, f"feedback.{role}")
                row = Feedback[role.upper()]
                self.largest[row] = min(signal.largest, self.largest.get(row, math.inf))
                if row is Feedback.TEMPERATURE:
                    self._reading(name).temperatures.append(signal)
                else:
                    self._reading(name).readings.append((int(row), signal))
        self.speed = next(iter(self.incoming.values()))
        self.derives_current = Feedback.CURRENT_Q in self.largest and Feedback.CURRENT not in self.largest
        if self.derives_current:
            self.largest[Feedback.CURRENT] = self.largest[Feedback.CURRENT_Q]

    def _bind_status(self) -> None:
        status, lookup = self.map.status, self.lookup
        name, self.state = lookup.field(status.state, "status.state")
        self.status = self._reading(name)
        self.status.state = self.state
        self.enabled_bits = [lookup.bits(status.state, value, "status.enabled") for value in status.enabled]
        self.disabled_bits = [
            lookup.bits(status.state, value, "status.disabled") for value in status.disabled
        ]
        if any(min(self.disabled_bits) <= bits <= max(self.disabled_bits) for bits in self.enabled_bits):
            raise SetupError(
                "status.disabled: an enabled state lies among these. List only those on one side."
            )
        lowest_bit = 0
        for path in status.faults:
            name, signal = lookup.field(path, "status.faults")
            self._reading(name).faults.append((lowest_bit, signal))
            lowest_bit += signal.mask.bit_length()
        if lowest_bit > 512:
            raise SetupError("status.faults: together they have over 512 bits. Name the summary flags only.")
        for name, signals in status.ready.items():
            for signal_name, values in signals.items():
                path = f"{name}.{signal_name}"
                allowed = [lookup.bits(path, value, "status.ready") for value in values]
                self._reading(name).ready.append((lookup.field(path, "status.ready")[1], allowed))

    def _bind_commands(self) -> None:
        command, send = self.map.command, self.map.send
        self._torque_message, self.torque = self.lookup.quantity(command.torque, "torque", "command.torque")
        self._flux_message = ""
        self.flux: Field | None = None
        if command.flux:
            self._flux_message, self.flux = self.lookup.quantity(command.flux, "flux", "command.flux")
        low, high = self.torque.range
        zero = self.torque.decode(self.torque.encode(0).to_bytes(self.torque.size, "little"))
        if not low < 0 < high or abs(zero) > abs(self.torque.scale) * 1e-3:
            raise SetupError(
                f"command.torque: {command.torque.signal} must hold both signs and exactly 0. "
                f"It goes from {low:g} to {high:g} N·m, and comes nearest to 0 at {zero:g}."
            )
        self.torque_field_nm = min(-low, high)
        cyclic: dict[str, dict[str, Value]] = {n: {} for n in (self._torque_message, self._flux_message) if n}
        self.disabled = self._situation("disabled", cyclic | send.disabled)
        self.running = self._situation("running", cyclic | send.running)
        self.enabling = self._situation("enabling", cyclic | (send.enabling or send.running))
        self.clear = self._situation("clear", send.clear)
        self.command_id = self.running[0].envelope.frame_id
        words = [{(o.envelope.name, o.word) for o in frames} for frames in (self.disabled, self.enabling)]
        if not send.disabled or words[0] <= words[1]:
            raise SetupError(
                "send.disabled: give the signal that disables the drive, with its value for that."
            )
        enabling = {(name, word) for name, word in words[1] - words[0] if name in send.disabled}
        if any((o.envelope.name, o.word) in enabling for o in self.clear):
            raise SetupError("send.clear: this frame would enable the drive. Clearing a fault must not.")
        for name in send.always:
            if not any(
                o.envelope.name == name for o in (*self.disabled, *self.enabling, *self.running, *self.clear)
            ):
                raise SetupError(
                    f"send.always: hil never sends {name}. Put it under send.running or another."
                )

    def _situation(self, situation: str, messages: Mapping[str, Mapping[str, Value]]) -> list[Outgoing]:
        key = f"send.{situation}"
        return [
            self._outgoing(self.lookup.message(name, key), values, key) for name, values in messages.items()
        ]

    def _outgoing(self, message: Message, stated: Mapping[str, Value], key: str) -> Outgoing:
        name, envelope = message.name, self.envelope(message.name)
        torque = self.torque if name == self._torque_message else None
        flux = self.flux if name == self._flux_message else None
        # A clear request in the command message goes out with the drive held disabled.
        safe = self.map.send.disabled.get(name, {}) if key == "send.clear" else {}
        values = self.map.send.always.get(name, {}) | safe | dict(stated)
        taken = 255 << 8 * envelope.checksum_at if envelope.checksum else 0
        word = mask = 0
        for signal in filter(None, (torque, flux, envelope.counter)):
            taken = self._take(taken, signal, name, key)
        for signal_name, value in values.items():
            signal = self.lookup.field(f"{name}.{signal_name}", key)[1]
            taken = self._take(taken, signal, name, key)
            word |= signal.place(self.lookup.bits(f"{name}.{signal_name}", value, key))
            mask |= signal.place(signal.mask) if signal_name in stated else 0
        for other in message.signals:
            signal = self.lookup.field(f"{name}.{other.name}", key)[1]
            if not signal.place(signal.mask) & taken:
                # Not raw 0, which is far from nothing in a signal with an offset.
                word |= signal.encode(0)
        return Outgoing(envelope, word, mask, torque, flux)

    @staticmethod
    def _take(taken: int, signal: Field, message: str, key: str) -> int:
        if taken & signal.place(signal.mask):
            raise SetupError(f"{key}: {message}.{signal.name} overlaps a signal that hil already fills.")
        return taken | signal.place(signal.mask)
