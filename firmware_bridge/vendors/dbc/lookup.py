"""Finds the signals that a map names in a DBC, and their scale to SI."""

import math
import re
from collections.abc import Iterable
from difflib import get_close_matches

from cantools.database.can import Database, Message, Signal

from firmware_bridge.errors import SetupError
from firmware_bridge.vendors.dbc.fields import Field
from firmware_bridge.vendors.dbc.signal_map import Quantity, Value

RPM = math.tau / 60
_AMPERES = {"A": 1.0, "Amps": 1.0, "Apk": 1.0, "mA": 1e-3, "Arms": math.sqrt(2)}
UNITS = {
    "speed": {"rad/s": 1.0, "rpm": RPM, "1/min": RPM, "rev/s": math.tau, "deg/s": math.tau / 360},
    "position": {"rad": 1.0, "rev": math.tau, "turns": math.tau, "deg": math.tau / 360},
    "torque": {"Nm": 1.0, "mNm": 1e-3},
    "current": _AMPERES,
    "current_d": _AMPERES,
    "current_q": _AMPERES,
    "flux": {"Vs": 1.0, "Wb": 1.0, "mWb": 1e-3},
    "dc_voltage": {"V": 1.0, "Volts": 1.0, "mV": 1e-3},
    "temperature": {"degC": 1.0, "°C": 1.0},
}


def _plain(unit: str) -> str:
    """The same for N·m, N.m and torque:Nm."""
    return re.sub(r"[^a-z0-9/%]", "", unit.rpartition(":")[2].lower())


def _hint(name: str, names: Iterable[str]) -> str:
    close = get_close_matches(name, list(names), 3, 0.5)
    return f" Did you mean {' or '.join(close)}?" if close else ""


class Lookup:
    """`key` is the place in the map, for messages."""

    def __init__(self, database: Database) -> None:
        self._messages = {message.name: message for message in database.messages}

    def message(self, name: str, key: str) -> Message:
        if name not in self._messages:
            raise SetupError(f"{key}: the DBC has no message {name}.{_hint(name, self._messages)}")
        message = self._messages[name]
        if message.length > 8:
            raise SetupError(f"{key}: {name} has {message.length} bytes, and hil does not speak CAN FD.")
        return message

    def signal(self, path: str, key: str) -> tuple[Message, Signal]:
        name, dot, signal_name = path.partition(".")
        if not dot:
            paths = [
                f"{m.name}.{s.name}" for m in self._messages.values() for s in m.signals if s.name == path
            ]
            raise SetupError(f"{key}: write {path} as Message.Signal.{_hint(path, paths)}")
        message = self.message(name, key)
        signals = {signal.name: signal for signal in message.signals}
        if signal_name not in signals:
            raise SetupError(f"{key}: {name} has no signal {signal_name}.{_hint(signal_name, signals)}")
        signal = signals[signal_name]
        if signal.multiplexer_ids:
            raise SetupError(f"{key}: {path} is multiplexed, which hil does not support. Choose another.")
        if not signal.scale or (signal.is_float and signal.length not in (32, 64)):
            raise SetupError(f"{key}: {path} has a scale of 0 or an impossible length. Correct the DBC.")
        shift = Field.of(signal, message.length).shift
        if shift < 0 or shift + signal.length > 8 * message.length:
            raise SetupError(f"{key}: {path} does not fit in {message.length} bytes. Correct the DBC.")
        return message, signal

    def field(self, path: str, key: str) -> tuple[str, Field]:
        message, signal = self.signal(path, key)
        return message.name, Field.of(signal, message.length)

    def quantity(self, quantity: Quantity, role: str, key: str) -> tuple[str, Field]:
        message, signal = self.signal(quantity.signal, key)
        unit = quantity.unit or signal.unit or ""
        gain = quantity.gain or {_plain(name): gain for name, gain in UNITS[role].items()}.get(_plain(unit))
        if gain is None:
            raise SetupError(
                f"{key}: {quantity.signal} has {f'the unit {unit!r}' if unit else 'no unit'}. Write "
                f'{{ signal = "{quantity.signal}", unit = "..." }} with one of {", ".join(UNITS[role])}, '
                f"or give a gain to {next(iter(UNITS[role]))} in place of the unit."
            )
        return message.name, Field.of(signal, message.length, gain, quantity.offset)

    def bits(self, path: str, value: Value, key: str) -> int:
        """The bits that stand for a constant."""
        message, signal = self.signal(path, key)
        field = Field.of(signal, message.length)
        if isinstance(value, str):
            names = {str(name): raw for raw, name in (signal.choices or {}).items()}
            if value not in names:
                known = f" It has {', '.join(list(names)[:12]) or 'numbers only'}."
                raise SetupError(f"{key}: {path} has no value named {value!r}.{_hint(value, names) or known}")
            return names[value] & field.mask
        data = field.encode(value).to_bytes(message.length, "little")
        if not math.isclose(field.decode(data), value, rel_tol=1e-6, abs_tol=abs(field.scale) * 1e-3):
            low, high = field.range
            raise SetupError(
                f"{key}: {path} cannot hold {value:g}. It goes from {low:g} to {high:g} in steps of "
                f"{abs(field.scale):g}."
            )
        return field.bits(data)
