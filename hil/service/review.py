"""What to refuse, and what to tell the operator, before a run starts."""

import numpy as np

from firmware_bridge.drives import Capabilities
from hil.errors import BadInput, Refused
from hil.reference import Reference
from hil.rigs.rig import Rig
from hil.service.plan import RunOptions
from policies.policy import Policy
from safety.limits import unwatched


def review_options(options: RunOptions) -> None:
    if options.fast and not options.simulated:
        raise BadInput("--fast is for --target sim: real drives keep real time.")
    if options.listen_only and (options.arm or options.simulated):
        raise BadInput("--listen-only needs a wire as --target, and cannot go with --arm.")


def require_named_trace(rig: Rig, cycle: str | None) -> None:
    """For real drives: a bundled rig's trace was not chosen for them."""
    if cycle is None and not rig.origin.names_cycle:
        raise Refused(
            f"Real drives need an explicit reference: add --cycle, or `cycle` to {rig.origin.path}."
        )


def review_bounds(rig: Rig, policy: Policy | None) -> list[str]:
    if policy and any(np.greater(policy.bounds.beta, rig.bounds.beta)):
        return [f"Policy {policy.id} was trained for a larger β, and is held to the rig's residual.beta."]
    return []


def review_drives(rig: Rig, capabilities: Capabilities) -> list[str]:
    notices = [
        f"These drives take no flux command, so the level {level.name} is switched off: they choose their own flux."
        for level in rig.kind.levels
        if level.needs_flux_command and not capabilities.flux_command
    ]
    if blind := unwatched(capabilities.measures):
        checks = ", ".join(cause.name.lower() for cause in blind)
        notices.append(f"These drives do not report what these checks need, so they are off: {checks}.")
    return notices


def review_reference(rig: Rig, reference: Reference) -> list[str]:
    """Refuses a trace that would trip the rig, and returns notices on one that it would follow badly."""
    notices, time_s = [], reference.time_s
    reachable = rig.kind.reachable_rate(rig, reference.values) if rig.kind.reachable_rate else None
    for index, (key, limits) in enumerate(rig.limits.outputs.items()):
        values, output = reference.values[:, index], rig.kind.outputs[index]
        asks = f"The trace {reference.name} asks for"
        for (low, high), allowed in ((limits.reference, False), (rig.envelope[index].range, True)):
            beyond = np.maximum(low - values, values - high)
            if beyond[row := beyond.argmax()] > 1e-9:
                where = f"{asks} {values[row]:.4g} {output.unit} at {time_s[row]:g} s, outside {low:g} to {high:g}"
                if not allowed:
                    raise Refused(
                        f"{where} (limits.outputs.{key}.reference). Check its unit, or scale it down."
                    )
                notices.append(f"{where} (envelope.{key}), where a policy may lose its authority.")
        if reachable is not None:
            # How far the best that the machines can do falls behind, and catches up again.
            rate = 0.5 * (reachable[1:, index] + reachable[:-1, index])
            shortfall = np.cumsum(np.concatenate([[0.0], np.abs(np.diff(values)) - rate * np.diff(time_s)]))
            lag = shortfall - np.minimum.accumulate(shortfall)
            if lag[row := lag.argmax()] > 0.25 * limits.tracking_band:
                by = f"by {time_s[row]:g} s it is {lag[row]:.3g} {output.unit} behind"
                behind = f"{asks} more than the rig can do: {by}"
                if lag[row] > limits.following_error:
                    raise Refused(f"{behind}, which would trip it (limits.outputs.{key}.following_error).")
                notices.append(f"{behind}.")
    return notices
