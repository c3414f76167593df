"""Writes down a run for its processes: the plan, the tables, the policies and the log's header."""

import os
from datetime import UTC, datetime

import numpy as np

from firmware_bridge.drives import Array
from hil import __version__
from hil.errors import BadInput
from hil.home import Home
from hil.lifecycle.selection import Selection
from hil.reference import Reference
from hil.rigs.rig import Rig
from hil.service.admission import admission
from hil.service.columns import columns
from hil.service.plan import Plan, RunOptions, adapted
from hil.service.presence import ProcessStat
from hil.world import no_feedforward
from safety.messages import Message


def _choose_core(options: RunOptions) -> int:
    allowed = os.sched_getaffinity(0)
    if options.core is not None and options.core not in allowed:
        raise BadInput(f"--core {options.core}: this process may use only {sorted(allowed)}.")
    # Lock-step runs spread out, and a real-time run keeps away from core 0, which takes most interrupts.
    current = ProcessStat.of().core
    return options.core if options.core is not None else current if options.fast else max(allowed)


def _header(
    rig: Rig, reference: Reference, options: RunOptions, selection: Selection, started: datetime
) -> Message:
    policy = selection.policy
    return {
        "columns": columns(rig),
        "config": rig.config.model_dump(mode="json"),
        "rig": rig.config.name,
        "path": str(rig.origin.path),
        "levels": [
            {"label": signal.name, "relative": bool(relative), "span": signal.scale}
            for signal, relative in zip(rig.level_outputs, rig.per_output(rig.bounds.relative), strict=True)
        ],
        "fingerprint": rig.fingerprint,
        "period_s": rig.period_s,
        "policy": policy
        and {
            "id": policy.id,
            "sha256": policy.sha256,
            "share": selection.share,
            "speed_share": selection.speed_share,
            "exploring": policy.exploring,
        },
        "version": __version__,
        "target": options.target,
        "fast": options.fast,
        "evidence": "simulated" if options.simulated else "physical",
        "trace": reference.name,
        "trace_digest": reference.digest,
        "trace_s": reference.duration_s,
        "seed": options.seed,
        "started": started.isoformat(),
    }


def write_plan(
    home: Home,
    sockets: str,
    given: Rig,
    reference: Reference,
    options: RunOptions,
    selection: Selection,
    feedforward: Array | None,
    about: Message,
) -> Plan:
    """`given` is the rig before `options.adapt`, which each process applies for itself."""
    rig, started, policy = adapted(given, options), datetime.now(UTC), selection.policy
    run = f"{started:%Y%m%d-%H%M%S}-{started.microsecond // 1000:03}"
    graphs = {graph.id: graph for graph in [*([policy] if policy else []), *selection.preload]}
    plan = Plan(
        options=options,
        run=run,
        rig=given.export(),
        home=str(home.folder),
        sockets=sockets,
        log=str(home.runs / run),
        core=_choose_core(options),
        header=_header(rig, reference, options, selection, started) | about,
        admission=admission(rig, policy, selection.share, selection.speed_share, sockets),
        preload=[admission(rig, graph, 0.0, 0.0, sockets)["file"] for graph in graphs.values()],
    )
    np.save(plan.table("reference"), reference.table)
    np.save(plan.table("feedforward"), no_feedforward(rig) if feedforward is None else feedforward)
    plan.write()
    return plan
