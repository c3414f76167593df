"""What a comparison means, in plain words."""

from hil.evaluation.comparison import Comparison
from hil.evaluation.score import Score

# Differences below this share are not worth a sentence.
NOTABLE = 0.02


def verdict(comparison: Comparison) -> list[str]:
    scores = {key: result.score for key, result in comparison.results.items()}
    base, policy = scores["base"], scores.get("policy")
    constant, tuned = scores.get("constant"), scores.get("tuned")
    lines = []
    if base.stop:
        lines.append(f"The base cascade was stopped ({base.stop}): the rig cannot follow this trace.")
    if policy is None:
        lines.append("There is no policy, so control is base-only. `hil train` makes one.")
    elif policy.stop:
        lines.append(f"{against_base(policy, base)} Its figures cover only the time before.")
    elif not base.stop:
        lines += [against_base(policy, base), *_caveats(comparison)]
        if constant and constant.cost <= policy.cost:
            lines.append("A constant residual does at least as well as this policy.")
    best = policy or base
    if tuned and tuned.cost < best.cost * (1 - NOTABLE):
        rival = "would do better than learning" if policy else "would help"
        theirs = "" if best.stop else f" against {best.mae:.3g}"
        lines.append(f"Retuning {rival}: the tuned base's error is {tuned.mae:.3g}{theirs}. See `hil tune`.")
    return lines


def against_base(policy: Score, base: Score) -> str:
    if policy.stop or base.stop:
        return f"The {'policy' if policy.stop else 'base'}'s run was stopped ({policy.stop or base.stop})."
    if not base.mae:
        return "The base cascade has no error on this trace, so there is nothing to improve."
    gain, extra = policy.improvement(base), policy.extra_loss(base)
    loss = f", with {abs(extra):.1%} {'more' if extra > 0 else 'less'} loss" if base.loss_kwh else ""
    return f"The policy {'cuts' if gain >= 0 else 'RAISES'} the base's error by {abs(gain):.1%}{loss}."


def _caveats(comparison: Comparison) -> list[str]:
    base, policy, lines = comparison.results["base"], comparison.subject, []
    if policy.score.interventions > base.score.interventions:
        lines.append(
            f"The supervisor intervened {policy.score.interventions} times, against "
            f"{base.score.interventions} for the base, and left the policy {policy.score.authority:.0%} "
            "of its authority."
        )
    if worse := policy.spread(base)["worse_than_base"]:
        lines.append(f"It is worse than the base on {worse} of {comparison.plants} random plants.")
    return lines
