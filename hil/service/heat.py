"""I²t across runs on a wire: a motor does not cool down because `hil run` was started again."""

import json
import time
from contextlib import suppress
from math import exp
from typing import Literal

from pydantic import ValidationError

from hil.errors import Refused
from hil.home import Home
from hil.rigs.rig import Rig
from policies.files import write_atomically
from safety.limits import NonNegative, Number, Table

SAVE_EVERY_S = 5.0


class _Reading(Table):
    unix_s: Number
    current_squared_a2: NonNegative


class _HeatFile(Table):
    format: Literal[1]
    targets: dict[str, dict[str, _Reading]]


class Heat:
    """Each drive's lagged squared current, by target and name, so that it holds for any rig file with that drive."""

    def __init__(self, home: Home, rig: Rig, target: str) -> None:
        self._path, self._limits, self._saved_at = home.heat, rig.limits.drives, 0.0
        try:
            self._file = _HeatFile.model_validate_json(self._path.read_bytes())
        except FileNotFoundError:
            self._file = _HeatFile(format=1, targets={})
        except ValidationError:
            raise Refused(
                f"{self._path} is damaged, so the motors' heat is unknown. Let them cool, then delete it."
            ) from None
        self._readings = self._file.targets.setdefault(target, {})

    def shares(self) -> list[float]:
        """Of each drive's I²t limit, after cooling until now."""
        shares = []
        for name, limits in self._limits.items():
            reading = self._readings.get(name, _Reading(unix_s=0, current_squared_a2=0))
            cooling = exp(-max(0.0, time.time() - reading.unix_s) / limits.thermal_time_s)
            shares.append(cooling * reading.current_squared_a2 / limits.continuous_current_a**2)
        return shares

    def note(self, shares: list[float], last: bool = False) -> None:
        if not last and time.monotonic() < self._saved_at + SAVE_EVERY_S:
            return
        self._saved_at = time.monotonic()
        with suppress(OSError, ValidationError):  # the run goes on, and the last reading stays
            for (name, limits), share in zip(self._limits.items(), shares, strict=True):
                squared = share * limits.continuous_current_a**2
                self._readings[name] = _Reading(unix_s=time.time(), current_squared_a2=squared)
            write_atomically(self._path, json.dumps(self._file.model_dump()).encode())
