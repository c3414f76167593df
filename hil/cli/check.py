"""`hil check`"""

import time
from contextlib import closing
from typing import Annotated

import typer

from hil.cli import options as o

CLEARING_S = 0.3


def command(
    target: o.WireOption,
    rig: o.RigOption = o.DEFAULT_RIG,
    settings: o.SetOption = None,
    rate: o.RateOption = None,
    clear_faults: Annotated[
        bool, typer.Option("--clear-faults", help="Clear the drives' faults first.")
    ] = False,
    as_json: o.JsonOption = False,
) -> None:
    """Check the wire and the drives against the rig, as every arming does. It enables nothing."""
    from firmware_bridge.drives import Finding, LinkError
    from firmware_bridge.registry import open_drives
    from hil.commissioning.findings import as_data, as_text
    from hil.rigs.rig import load_rig
    from hil.service.drives import demands_of
    from hil.service.review import review_drives

    loaded = load_rig(rig, o.with_rate(settings, rate))
    findings = [Finding("rig", True, f"{loaded.config.name} is valid")]
    if target != "sim":
        try:
            with closing(
                open_drives(target, loaded.config.link, loaded.kind.drives, loaded.folder)
            ) as drives:
                found = drives.preflight(demands_of(loaded))
                if clear_faults:
                    drives.clear_faults(time.monotonic())
                    time.sleep(CLEARING_S)
                    found = drives.preflight(demands_of(loaded))
                findings += found + [
                    Finding("note", True, text) for text in review_drives(loaded, drives.capabilities)
                ]
        except LinkError as error:
            findings.append(Finding("wire", False, str(error)))
    failed = sum(not finding.passed for finding in findings)
    verdict = f"Not ready to arm: {failed} failed." if failed else "Ready to arm."
    o.emit(as_json, as_data(findings), f"{as_text(findings)}\n{verdict}")
    raise typer.Exit(1 if failed else 0)
