"""One of the service's processes: `python -m hil.service supervisor|loop|recorder FOLDER`."""

import os
import signal
import sys
from pathlib import Path

from hil.service.plan import Plan
from hil.startup import collect_less
from safety.messages import address


def _record(plan: Plan) -> None:
    from hil.recording.recorder import record
    from hil.recording.settings import RecordingSettings

    settings = RecordingSettings.model_validate(plan.rig["config"]["recording"])
    record(
        address(plan.sockets, "record"), address(plan.sockets, "live"), Path(plan.log), plan.header, settings
    )


def main(role: str, sockets: str) -> int:
    # The recorder ends with the run, and must outlast a signal to the whole group to record that end.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN if role == "recorder" else signal.SIG_DFL)
    collect_less()
    plan = Plan.read(sockets)
    try:
        if role == "supervisor":
            from hil.service.supervisor import main as run
        elif role == "loop":
            from hil.service.loop import main as run
        else:
            run = _record
        run(plan)
    except Exception as error:
        from hil.explain import explain

        if (explained := explain(error)) is None:
            raise
        (Path(sockets) / f"{role}.error").write_text(explained[0])
        return explained[1]
    return 0


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.stderr.flush()
    os._exit(status)  # everything is closed, and unloading the compilers is slow
