"""One `hil jog`: the service under the operator's keys, then the verdict from its log."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from firmware_bridge.drives import Finding
from hil.commissioning.jog import ADAPTER, idle_reference, with_jog_request
from hil.commissioning.jog_keys import DEAD_MAN_S, JogKeys, single_keys
from hil.commissioning.jog_review import Motion, review_jog
from hil.errors import Refused
from hil.home import Home
from hil.recording import open_run
from hil.rigs.rig import Rig
from hil.service.drives import capabilities_of
from hil.service.launch import Service
from hil.service.plan import RunOptions


def jog(
    rig: Rig, target: str, torque_nm: float | None, speed_rad_s: float | None, say: Callable[[str], None]
) -> tuple[list[Finding], str]:
    """The findings, and the log's folder."""
    home, options = Home(), RunOptions(target, hold_to_run_s=DEAD_MAN_S, adapt=ADAPTER)
    requested = with_jog_request(rig, torque_nm, speed_rad_s)
    with (
        single_keys(),
        ThreadPoolExecutor(1) as pool,
        Service(home, requested, idle_reference(rig), options, notify=say) as service,
    ):
        keys = JogKeys(home, service.rig, say)
        operating = pool.submit(keys.run)
        operating.add_done_callback(lambda _: service.interrupt())
        try:
            summary = service.wait()
            refusal = operating.exception() if operating.done() else None
        finally:
            keys.ended = True

    if refusal and not isinstance(refusal, Refused):
        raise refusal
    problem = summary["problem"] if summary["problem"] != summary["reason"] else None
    if summary["state"] == "stopped":
        refusal = Refused(f"stopped and latched: {summary['reason']}. `hil reset` clears the latch.")
    findings = [Finding("jog", False, str(trouble)) for trouble in (refusal, problem) if trouble]
    return findings + _review(rig, options, summary["log"]), summary["log"]


def _review(rig: Rig, options: RunOptions, log: str) -> list[Finding]:
    run, measures = open_run(log), capabilities_of(rig, options).measures
    signals = [run.field(name) for name in Motion._fields[1:]]
    findings = []
    for drive, (name, limits) in enumerate(rig.limits.drives.items()):
        motion = Motion(run["time_s"], *(signal[:, drive] for signal in signals))
        unmoved = Finding(name, True, "not pushed, so nothing was verified")
        findings += review_jog(name, motion, measures, limits.standstill_rad_s) or [unmoved]
    return findings
