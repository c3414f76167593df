"""`hil run --dashboard`: the dashboard's process, for as long as the run."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def dashboard_process() -> Iterator[None]:
    """It prints its address on standard error, and ends when its input closes, even if `hil run` is killed."""
    command = [sys.executable, "-P", "-m", "hil", "dashboard", "--until-input-ends"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sys.stderr.fileno()) as process:
        try:
            yield
        finally:
            process.kill()
