"""What a column's name says about its meaning and unit."""

import math
import re
import unicodedata

from hil.errors import BadInput

# Road speeds in m/s, shaft speeds in rad/s.
ROAD_UNITS = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704}
SHAFT_UNITS = {"rpm": math.pi / 30, "rad/s": 1.0}
UNIT_CHOICES = "km/h, m/s, mph, rpm or rad/s"
TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0, "days": 86_400.0}

_SECOND = r"(?:s|secs?|seconds?)"
_HOUR = r"(?:h|hrs?|hours?)"
_SPEED_SPELLINGS = {
    "km/h": rf"kmh|kph|kmph|(?:km|kilomet(?:er|re)s?) (?:per )?{_HOUR}",
    "m/s": rf"mps|(?:m|met(?:er|re)s?) (?:per )?{_SECOND}",
    "mph": rf"mph|(?:mi|miles?) (?:per )?{_HOUR}",
    "rpm": r"rpm|(?:1|r|u|tr|revs?) (?:per )?min|min 1",
    "rad/s": rf"radps|rad (?:per )?{_SECOND}",
}
_TIME_SPELLINGS = {
    "s": rf"{_SECOND}|sek|sekunden",
    "ms": r"ms|msecs?|millis|milliseconds?",
    "us": r"[uμ]s|[uμ]secs?|micros|microseconds?",
    "ns": r"ns|nsecs?|nanos|nanoseconds?",
    "min": r"mins?|minutes?",
    "h": _HOUR,
    "days": "days",
}
_TIME_WORDS = r"t|times?|timestamps?|datetime|elapsed|clock|utc|zeit|uhrzeit|temps|tiempo|tempo|tijd"
_SPEED_WORDS = r"v|vel|\w*speed|velocity|spd|\w*geschwindigkeit|drehzahl|vitesse|velocidad|snelheid"


def words(text: str) -> str:
    """Lower-case words with single spaces: `cycMps` gives `cyc mps` and `v [km/h]` gives `v km h`."""
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKC", text))
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


def has_word(name: str, pattern: str) -> bool:
    return re.search(rf"\b(?:{pattern})\b", words(name)) is not None


def speed_unit_in(name: str) -> str | None:
    # A following 2 makes it an acceleration.
    found = [unit for unit, form in _SPEED_SPELLINGS.items() if has_word(name, rf"(?:{form})(?! 2\b)")]
    return found[0] if len(found) == 1 else None


def time_unit_in(name: str) -> str | None:
    if speed_unit_in(name) or has_word(name, rf"m {_SECOND} ?2"):
        return None
    return next((unit for unit, form in _TIME_SPELLINGS.items() if has_word(name, form)), None)


def is_time_unit(text: str) -> bool:
    return any(re.fullmatch(form, words(text)) for form in _TIME_SPELLINGS.values())


def names_time(name: str) -> bool:
    return has_word(name, _TIME_WORDS) and not speed_unit_in(name)


def names_duration(name: str) -> bool:
    return has_word(name, "duration|dauer|durée")


def names_speed(name: str) -> bool:
    return speed_unit_in(name) is not None or has_word(name, _SPEED_WORDS)


def speed_unit_option(text: str) -> str:
    """The unit that the user gave with `--speed-unit`."""
    for unit, form in _SPEED_SPELLINGS.items():
        if re.fullmatch(form, words(text)):
            return unit
    raise BadInput(f"--speed-unit {text!r} is not a speed unit that hil knows. Use {UNIT_CHOICES}.")
