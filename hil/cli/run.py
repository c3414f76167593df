"""`hil run`"""

from contextlib import ExitStack
from typing import Annotated

import typer

from hil.cli import options as o
from hil.errors import Refused
from safety.messages import Message


def _summary_text(summary: Message, unit: str) -> str:
    from hil.service.display import state_text, timing_text

    error = "never ran" if summary["mae"] is None else f"mean error {summary['mae']:.4g} {unit}"
    control = f"policy {summary['policy']}" if summary["policy"] else "base only"
    interventions = o.counted(summary["interventions"], "intervention")
    counts = f"{summary['ticks']} ticks, {timing_text(summary)}, {interventions}"
    if learning := summary.get("learning"):
        counts += f"\nLearning: {learning['transitions']} transitions sent, {learning['swaps']} policies swapped in."
        if learning["candidate"]:
            counts += f" To use what it learned: hil policy promote {learning['candidate']}"
    return f"{state_text(summary)}: {error}, {control}\n{counts}\nLog: {summary['log']}"


def command(
    target: o.TargetOption = "sim",
    rig: o.RigOption = o.DEFAULT_RIG,
    settings: o.SetOption = None,
    cycle: o.CycleOption = None,
    speed_column: o.SpeedColumnOption = None,
    speed_unit: o.SpeedUnitOption = None,
    policy: o.PolicyOption = None,
    feedforward: Annotated[str | None, typer.Option(metavar="ID|active|none", help="From `hil ilc`.")] = None,
    duration: Annotated[
        float | None, typer.Option(metavar="S", callback=o.positive, help="By default one pass of the trace.")
    ] = None,
    rate: o.RateOption = None,
    fast: Annotated[bool, typer.Option("--fast", help="Lock-step on simulated time.")] = False,
    arm: o.ArmOption = False,
    flying: Annotated[
        bool, typer.Option("--flying", help="With --arm: start even if the rig is moving.")
    ] = False,
    listen_only: Annotated[bool, typer.Option("--listen-only", help="Record, and command nothing.")] = False,
    learn: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Learn with the `hil trainer` there.")
    ] = None,
    dashboard: Annotated[bool, typer.Option("--dashboard", help="Also serve the live page.")] = False,
    core: Annotated[int | None, typer.Option(help="The core for supervisor and loop.")] = None,
    seed: o.SeedOption = 0,
    as_json: o.JsonOption = False,
) -> None:
    """Run the service. The simulator arms itself; real drives wait for `hil arm` or --arm.

    Ctrl-C removes the torque and ends the run. After a trip the service stays up, latched, until its time ends.
    """
    from hil.home import Home
    from hil.lifecycle.selection import select_for_run
    from hil.lifecycle.steward import Steward
    from hil.reference import Reference
    from hil.rigs.rig import load_rig
    from hil.service.display import StatusLine
    from hil.service.launch import Companion, NeverTicked, Service
    from hil.service.plan import RunOptions
    from hil.service.review import require_named_trace

    home, line = Home(), StatusLine()
    loaded = load_rig(rig, o.with_rate(settings, rate))
    options = RunOptions(target, duration, fast, arm, flying, listen_only, seed, core)
    if not (options.simulated or listen_only):
        require_named_trace(loaded, cycle)
    if listen_only and not (cycle or loaded.config.cycle):
        reference = Reference.linear("none", [0, 1], [[0] * len(loaded.kind.outputs)] * 2)
    else:
        reference = loaded.reference(cycle, speed_column, speed_unit)
    selection = select_for_run(home, loaded, policy, options)
    table = None
    about: Message = {}
    if feedforward:
        from hil.ilc.store import select_feedforward

        table, about["feedforward"], notices = select_feedforward(
            home,
            loaded,
            reference,
            feedforward,
            hardware=not options.simulated,
            policy=selection.policy.id if selection.policy and selection.share else None,
        )
        selection.notices += notices

    companions: list[Companion] = [line, Steward()]
    with ExitStack() as stack:
        learning = None
        if learn is not None:
            from hil.node.learning import Learning

            learning = Learning(home, loaded, learn, line.say)
            stack.callback(learning.release)
            selection, options = learning.start_with(selection, options)
            companions.append(learning)
            about |= learning.about
        service = Service(home, loaded, reference, options, selection, table, about=about, notify=line.say)
        stack.enter_context(service)
        if dashboard:
            from hil.dashboard.companion import dashboard_process

            stack.enter_context(dashboard_process())
        try:
            summary = service.wait(companions)
        except NeverTicked as refusal:
            if as_json:
                o.emit(as_json, refusal.summary, "")
            raise
    if learning:
        summary["learning"] = learning.summary
    o.emit(as_json, summary, _summary_text(summary, loaded.kind.outputs[0].unit))
    if summary["problem"] and summary["problem"] != summary["reason"]:
        raise Refused(summary["problem"])
    if summary["problem"] or summary["state"] == "stopped":
        raise typer.Exit(1)
