"""What the actor costs the loop: one decision over all levels, and one swap of weights."""

from collections.abc import Callable
from timeit import repeat

from hil.rigs.rig import load_rig
from hil.training.learners import first_policy
from hil.training.recipes import load_recipe
from policies.policy import Policy
from policies.runtime import Actor, prepare
from policies.vet import Vetter


def microseconds(call: Callable[[], object], number: int) -> float:
    """The best of many short batches."""
    return 1e6 * min(repeat(call, number=number, repeat=20)) / number


def report(name: str, policy: Policy, vetter: Vetter) -> None:
    actor, weights = Actor(policy), prepare(policy)

    def decide() -> None:
        for level in range(len(actor.spans)):
            actor.run(level)

    swap = microseconds(lambda: actor.load_weights(weights), 500)
    vetting = microseconds(lambda: vetter.vet(policy.data, policy.signature, 1.0), 1)
    print(
        f"{name}: decision {microseconds(decide, 500):.1f} µs, swap {swap:.1f} µs, vetting {vetting / 1e3:.0f} ms"
    )


if __name__ == "__main__":
    rig = load_rig()
    with Vetter() as vetter:
        report("bundled", Policy.load(str(rig.bundled_policy)), vetter)
        report("exploring", first_policy(rig, load_recipe("online")), vetter)
