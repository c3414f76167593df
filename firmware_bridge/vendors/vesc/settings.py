"""The `[link.drives.NAME]` table of a VESC."""

import math
from typing import Annotated, TypeAlias

from pydantic import Field

from firmware_bridge.protocol import LinkSettings, Positive, Setup, Whole
from firmware_bridge.vendors.declared import PLACEHOLDER_NM_PER_A, Declared

MOTOR_KEYS = ("pole_pairs", "torque_constant_nm_per_a")


class VescDrive(Declared):
    can_id: Annotated[Whole, Field(ge=0, le=254)] | None = None
    pole_pairs: Annotated[Whole, Field(gt=0)] | None = None
    torque_constant_nm_per_a: Positive | None = None

    # The placeholders serve the emulator only: a real drive is refused without both keys.
    @property
    def nm_per_a(self) -> float:
        return self.torque_constant_nm_per_a or PLACEHOLDER_NM_PER_A

    @property
    def rad_s_per_erpm(self) -> float:
        return math.tau / 60 / (self.pole_pairs or 7)

    @property
    def rad_per_count(self) -> float:
        """The tachometer counts six steps in each electrical turn."""
        return self.rad_s_per_erpm * 10


VescSetup: TypeAlias = Setup[LinkSettings, VescDrive]


def forwarded_ids(setup: VescSetup) -> list[int | None]:
    """The first drive is on the port, unless it has a `can_id`."""
    return [
        drive.can_id if drive.can_id is not None or not at else at for at, drive in enumerate(setup.drives)
    ]
