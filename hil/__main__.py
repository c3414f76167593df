"""The `hil` command."""

import contextlib
import os
import sys

from hil.startup import SINGLE_THREADED, collect_less


def main() -> None:
    collect_less()
    for variable, count in SINGLE_THREADED.items():
        os.environ.setdefault(variable, count)
    # A stop waits for no import that it can do without, and no mistyped option prevents it.
    if sys.argv[1:2] == ["estop"] and not {"--help", "-h"} & set(sys.argv):
        with contextlib.suppress(PermissionError):
            os.setpriority(os.PRIO_PROCESS, 0, -20)  # nor for a computer that is busy training
        from hil.estop import main as estop

        sys.exit(estop(sys.argv[2:]))
    from hil.cli.app import main as run

    run()


if __name__ == "__main__":
    main()
