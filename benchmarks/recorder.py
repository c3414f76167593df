"""The share of a core that the recorder takes during a simulated run at 1 kHz, and how fast its log grows."""

import os
import tempfile
import time
from pathlib import Path

from hil.api import start
from hil.home import Home
from hil.service.presence import read_presence

SECONDS = 10


def cpu_s(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def main() -> None:
    for plotjuggler in (False, True):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ.update(HIL_HOME=f"{scratch}/home", HIL_WIRES=f"{scratch}/wires")
            settings = {"rate_hz": 1000, "recording.plotjuggler": plotjuggler}
            with start(cycle="modal:1:60", settings=settings) as session:
                session.wait(7)
                presence = read_presence(Home())
                recorder, log = presence["pids"]["recorder"], Path(presence["log"], "0001.mcap")
                before = cpu_s(recorder), log.stat().st_size
                time.sleep(SECONDS)
                share, growth = (
                    (cpu_s(recorder) - before[0]) / SECONDS,
                    (log.stat().st_size - before[1]) / SECONDS,
                )
        stream = "on" if plotjuggler else "off"
        print(f"PlotJuggler stream {stream}: {share:.1%} of a core, {growth * 3600 / 1e9:.2f} GB an hour")


if __name__ == "__main__":
    main()
