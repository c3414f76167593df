"""How to disable drives, and see that they are, with no knowledge of their protocol or rig."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from firmware_bridge.clock import Clock
from firmware_bridge.errors import Congested, LinkError
from firmware_bridge.links.link import Frame, Link
from firmware_bridge.links.target import Wire

VERSION = 1
REPEAT_S = 0.01
LOOK_S = 0.0005
CONFIRMATIONS = 2  # the first frame may have been on its way before the stop


class Confirm(NamedTuple):
    """A frame confirms the stop if a field of it, masked, lies within `low` to `high`."""

    frame_id: int
    offset: int  # bytes
    size: int = 1
    mask: int = -1
    low: int = 0
    high: int = 0
    big_endian: bool = False
    signed: bool = False

    def holds(self, data: bytes) -> bool:
        field = data[self.offset : self.offset + self.size]
        value = int.from_bytes(field, "big" if self.big_endian else "little", signed=self.signed)
        return len(field) == self.size and self.low <= value & self.mask <= self.high


class StopPlan(NamedTuple):
    """For one drive. Rounds are sent in turn, over and over: one is enough unless a counter must advance."""

    rounds: Sequence[Sequence[Frame]]  # the disable frames, and any request that `confirm` needs
    confirm: Confirm


def to_recipe(wire: Wire, plans: dict[str, StopPlan]) -> dict[str, Any]:
    drives = {
        name: {
            "rounds": [[[frame_id, data.hex()] for frame_id, data in frames] for frames in plan.rounds],
            "confirm": plan.confirm._asdict(),
        }
        for name, plan in plans.items()
    }
    return {"version": VERSION, "name": wire.name, "wire": wire._asdict(), "drives": drives}


def from_recipe(recipe: dict[str, Any]) -> tuple[Wire, dict[str, StopPlan]]:
    if recipe["version"] != VERSION:
        raise ValueError(f"it has version {recipe['version']}, and this hil reads version {VERSION}")
    plans = {
        name: StopPlan(
            [[(frame_id, bytes.fromhex(data)) for frame_id, data in frames] for frames in drive["rounds"]],
            Confirm(**drive["confirm"]),
        )
        for name, drive in recipe["drives"].items()
    }
    if not plans:
        raise ValueError("it names no drive")
    return Wire(**recipe["wire"]), plans


def stop_drives(link: Link, plans: dict[str, StopPlan], clock: Clock, patience_s: float) -> None:
    """Repeat the disable frames until every drive's feedback confirms, or raise `LinkError`."""
    confirmed = dict.fromkeys(plans, 0)
    started = clock.now()
    sent = 0
    while waiting := [name for name, count in confirmed.items() if count < CONFIRMATIONS]:
        elapsed = clock.now() - started
        if elapsed > patience_s:
            raise LinkError(f"no feedback confirms that {' and '.join(waiting)} stopped")
        if elapsed >= sent * REPEAT_S:
            try:
                link.send(
                    [frame for plan in plans.values() for frame in plan.rounds[sent % len(plan.rounds)]]
                )
            except Congested:
                link.counts["dropped"] += 1
            sent += 1
        clock.sleep(LOOK_S)
        for frame_id, data in link.receive():
            for name, plan in plans.items():
                if frame_id == plan.confirm.frame_id:
                    confirmed[name] = (
                        confirmed[name] + 1 if plan.confirm.holds(data) and not link.backlog else 0
                    )
