"""Firmware 0.6 numbers its settings anew in every build, and publishes the numbers as flat_endpoints.json."""

import struct
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from firmware_bridge.errors import SetupError
from firmware_bridge.vendors.declared import read_text

GET_VERSION, READ_SETTING, SETTING_REPLY = 0x00, 0x04, 0x05
SETTING = struct.Struct("<BHx")  # 0 to read, endpoint; the value follows

WATCHDOG_ON = "axis0.config.enable_watchdog"
WATCHDOG_S = "axis0.config.watchdog_timeout"
TORQUE_MAX = "axis0.config.torque_soft_max"
TORQUE_MIN = "axis0.config.torque_soft_min"
CURRENT_MAX = "axis0.config.motor.current_soft_max"
TORQUE_CONSTANT = "axis0.config.motor.torque_constant"
VELOCITY_MAX = "axis0.controller.config.vel_limit"
VELOCITY_LIMITS_TORQUE = "axis0.controller.config.enable_torque_mode_vel_limit"
FORMATS = {
    WATCHDOG_ON: "<?",
    WATCHDOG_S: "<f",
    TORQUE_MAX: "<f",
    TORQUE_MIN: "<f",
    CURRENT_MAX: "<f",
    TORQUE_CONSTANT: "<f",
    VELOCITY_MAX: "<f",
    VELOCITY_LIMITS_TORQUE: "<?",
}


class _Endpoint(BaseModel):
    id: int = Field(ge=0, le=0xFFFF)


class _File(BaseModel):
    hw_version: str = Field(pattern=r"^\d{1,3}\.\d{1,3}\.\d{1,3}")
    fw_version: str = Field(pattern=r"^\d{1,3}\.\d{1,3}\.\d{1,3}")
    endpoints: dict[str, _Endpoint]


@dataclass(frozen=True)
class Endpoints:
    hardware: str
    firmware: str
    ids: dict[str, int]


def read_endpoints(path: Path, key: str) -> Endpoints:
    try:
        file = _File.model_validate_json(read_text(path, key))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "JSON"
        raise SetupError(f"{key}: {path} is not a flat_endpoints.json ({where}: {problem['msg']}).") from None
    if missing := [name for name in FORMATS if name not in file.endpoints]:
        raise SetupError(f"{key}: {path} lacks {missing[0]}. Leave {key} out, and state timeout_s instead.")
    firmware = file.fw_version.partition("-")[0]
    return Endpoints(file.hw_version, firmware, {name: file.endpoints[name].id for name in FORMATS})
