"""Healthy running under heavy sensor noise, which must never be stopped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, product

from hil.evaluation.score import score
from hil.rigs.rig import Rig
from policies.policy import Policy

NOISE_SHARE = 0.02
SPEED_CYCLES = ("ece15", "eudc", "nedc", "modal:{seed}")


@dataclass(frozen=True)
class Spell:
    cycle: str
    hours: float
    false_stop: str | None


def healthy_running(
    rig: Rig, policy: Policy | None, hours: float, cycles: Sequence[str], seed: int
) -> Iterator[Spell]:
    """The rig's own cycle, the bundled ones and `cycles`, in turn, with and without the policy."""
    own = [rig.config.cycle] if rig.config.cycle else []
    names = dict.fromkeys([*own, *(SPEED_CYCLES if rig.metres_per_radian else ()), *cycles])
    for lap in count(1000 * seed):
        for name, controller in product(names, dict.fromkeys([policy, None])):
            if hours <= 0:
                return
            reference = rig.reference(name.replace("{seed}", str(lap)))
            result = score(
                rig,
                reference,
                controller,
                fidelity=rig.config.plant.fidelity,
                seed=lap,
                changes={"noise_share": NOISE_SHARE},
            )
            hours -= reference.duration_s / 3600
            yield Spell(reference.name, reference.duration_s / 3600, result.stop)
        if not names:
            return
