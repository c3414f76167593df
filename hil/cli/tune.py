"""`hil tune`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hil.cli import options as o
from hil.errors import BadInput, Refused

PEAK_RANGE = (1.05, 4.0)
TRIAL_CROSSINGS = 10


def command(
    rig: o.RigOption = o.DEFAULT_RIG,
    settings: o.SetOption = None,
    peak_sensitivity: Annotated[
        float, typer.Option(metavar="MS", help="The robustness margin: 1.3 is cautious and 2 is aggressive.")
    ] = 1.6,
    keep: Annotated[list[str] | None, typer.Option(metavar="GAIN", help="Leave this gain as it is.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default RIG-tuned.toml.")] = None,
    force: o.ForceOption = False,
    as_json: o.JsonOption = False,
) -> None:
    """Work out the base cascade's gains and feedforward from [model], and write a rig file with them.

    The margin holds across the envelope, at the corners of [randomise] and with its longest delay.
    """
    if not PEAK_RANGE[0] <= peak_sensitivity <= PEAK_RANGE[1]:
        raise BadInput(f"--peak-sensitivity: choose from {PEAK_RANGE[0]:g} to {PEAK_RANGE[1]:g}.")
    from hil.design.rig_file import output_path, write_rig_file
    from hil.design.text import table
    from hil.design.trial import try_out
    from hil.design.tune import guaranteed_margins, tune
    from hil.design.twin import crossing_time_s
    from hil.rigs.rig import load_rig
    from hil.tables import flatten

    loaded = load_rig(rig, settings or [])
    path = output_path(loaded, out, "tuned", force)
    tuning = tune(loaded, peak_sensitivity, [name.removeprefix("gains.") for name in keep or []])
    # Not the trace that the gains were tuned on.
    trace = loaded.training_reference(1, TRIAL_CROSSINGS * crossing_time_s(loaded))
    before, after = try_out(loaded, trace), try_out(loaded.changed({"gains": tuning.gains}), trace)
    if after.trip:
        also = " The present gains do too, so check [model] and [limits]." if before.trip else ""
        raise Refused(
            f"On the model, the tuned gains trip the supervisor ({after.trip}), so nothing is written."
            + (also or " Try a lower --peak-sensitivity.")
        )

    gain, phase_deg = guaranteed_margins(tuning.peak_after)
    margin = (
        f"Peak sensitivity {tuning.peak_after:.2f} with {tuning.delay_ticks} tick(s) of delay: "
        f"gain margin at least {gain:.1f}, phase margin at least {phase_deg:.0f}°."
    )
    old = dict(flatten(loaded.gains.model_dump(mode="json")))
    new = {key: value for key, value in flatten(tuning.gains) if value != old[key]}
    values, notes = (
        {f"gains.{key}": new[key] for key in new},
        {f"gains.{key}": f"was {old[key]}" for key in new},
    )
    if new and loaded.config.bundled_policy:
        values["bundled_policy"], notes["bundled_policy"] = "", "it was trained for the old gains"
    write_rig_file(path, loaded, settings or [], ["Written by `hil tune`.", margin], values, notes)

    unit = loaded.kind.outputs[0].unit
    outcome = [
        (
            "peak sensitivity",
            f"{tuning.peak_before:.2f}".replace("inf", "unstable"),
            f"{tuning.peak_after:.2f}",
        ),
        (
            f"mean error, {unit}",
            f"trips: {before.trip}" if before.trip else f"{before.mae:.3g}",
            f"{after.mae:.3g}",
        ),
        ("losses, kWh", "" if before.trip else f"{before.loss_kwh:.3g}", f"{after.loss_kwh:.3g}"),
    ]
    text = [
        table(("gain", "role", "was", "tuned"), [(name, *change) for name, change in tuning.changes.items()]),
        f"\n{margin}\nSimulated on the model, over {trace.duration_s:.0f} s of random moves:",
        table(("", "was", "tuned"), outcome),
        f"\nWrote {path}. Policies are bound to gains, so train anew for it.",
    ]
    data = {
        "out": str(path),
        "gains": tuning.gains,
        "roles": {name: role for name, (role, _, _) in tuning.changes.items()},
        "delay_ticks": tuning.delay_ticks,
        "before": asdict(before) | {"peak_sensitivity": tuning.peak_before},
        "tuned": asdict(after) | {"peak_sensitivity": tuning.peak_after},
    }
    o.emit(as_json, data, "\n".join(text))
