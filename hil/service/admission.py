"""The terms on which a policy may act, and how one is swapped into the running service."""

from pathlib import Path

from firmware_bridge.drives import Capabilities
from hil.errors import Refused
from hil.home import Home
from hil.lifecycle.selection import misfit
from hil.rigs.rig import Rig
from hil.service.operator import Operator
from hil.world import familiar_range
from policies.policy import Policy
from safety.messages import Message


def unfit(rig: Rig, policy: Policy, capabilities: Capabilities) -> str | None:
    """Why this rig's supervisor and drives cannot carry out the policy, if so."""
    if problem := misfit(policy, rig):
        return problem
    trained = zip(policy.bounds.beta, policy.bounds.relative, strict=True)
    for level, (beta, relative), allowed in zip(rig.kind.levels, trained, rig.bounds.relative, strict=True):
        if beta and relative != allowed:
            bound = "relative" if relative else "absolute"
            setting = f"--set residual.levels.{level.name}.bound={bound}"
            return f"Policy {policy.id} has {bound} bounds on {level.name}, and the rig has not. To allow it: {setting}"
        if beta and level.needs_flux_command and not capabilities.flux_command:
            setting = f"--set residual.levels.{level.name}.beta=0"
            return f"Policy {policy.id} acts on {level.name}, which these drives cannot carry out. Train with {setting}"
    return None


def admission(rig: Rig, policy: Policy | None, share: float, speed_share: float, sockets: str) -> Message:
    """What the supervisor and the loop need to know. The file is there for a graph that the loop lacks."""
    low, high = familiar_range(rig, policy)
    terms: Message = {"policy": None, "share": 0.0, "beta": list(rig.bounds.beta)}
    if policy:
        path = Path(sockets) / f"{policy.id}.onnx"
        path.write_bytes(policy.data)
        terms = {"policy": policy.id, "share": share, "beta": list(policy.bounds.beta), "file": str(path)}
        terms |= {"sha256": policy.sha256, "exploring": policy.exploring}
    return terms | {"speed_share": speed_share, "low": low.tolist(), "high": high.tolist()}


def send_policy(
    home: Home, policy: Policy | None, share: float = 1.0, speed_share: float = 1.0, *, unlock: bool = False
) -> Message:
    """Swap a vetted policy, or none, into the running loop, which blends over to it.

    Returns once the loop has it: `received_tick` is the last tick before the request, and `tick` the first
    with the new policy. `unlock` lets a residual that repeated fallbacks switched off return.
    Raises `NoService`, or `Refused` while the old policy runs on.
    """
    from hil.service.drives import capabilities_of
    from hil.service.plan import Plan
    from policies.runtime import prepare

    with Operator(home) as operator:
        plan = Plan.read(operator.sockets)
        rig = plan.load_rig()
        if policy and (problem := unfit(rig, policy, capabilities_of(rig, plan.options))):
            raise Refused(problem)
        terms = admission(rig, policy, share, speed_share, plan.sockets)
        try:
            return operator.order("policy", terms=terms, weights=policy and prepare(policy), unlock=unlock)
        finally:
            if policy and terms["file"] not in plan.preload:
                Path(terms["file"]).unlink(missing_ok=True)
