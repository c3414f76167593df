"""Tracking on ECE15 through an emulated drive on a pseudo-terminal, against `--target sim`.

    python benchmarks/pty_cycle.py [RIG [PROTOCOL ...]]

It runs in real time, so it takes the trace's 195 s. Several protocols run side by side.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

HIL = [sys.executable, "-m", "hil"]


def run(*options: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as home:
        command = [*HIL, "run", *options, "--cycle", "ece15", "--policy", "none", "--json"]
        environment = os.environ | {"HIL_HOME": home, "HIL_WIRES": f"{home}/wires"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(options)}:\n{done.stderr[-1000:]}{done.stdout}")
    summary: dict[str, Any] = json.loads(done.stdout)
    return summary


def over_pty(rig: str, protocol: str) -> dict[str, Any]:
    # A pseudo-terminal has no baud rate, but the pre-flight check holds the configured one against the load.
    link = ["--set", "link.baud=1000000"] * (protocol != "hil")
    options = ["--rig", rig, "--set", f"link.protocol={protocol}", *link]
    with subprocess.Popen([*HIL, "emulate", *options], stdout=subprocess.PIPE, text=True) as emulator:
        try:
            assert emulator.stdout
            return run(*options, "--target", emulator.stdout.readline().strip(), "--arm")
        finally:
            emulator.terminate()


def main(rig: str = "dual-drive", *protocols: str) -> None:
    protocols = protocols or ("hil",)
    simulated = run("--rig", rig, "--fast")["mae"]
    with ThreadPoolExecutor(len(protocols)) as pool:
        summaries = list(pool.map(lambda protocol: over_pty(rig, protocol), protocols))
    print(f"{rig} on --target sim: mean error {simulated:.4f}\n")
    print(
        "| Protocol | Mean error | Against sim | Ticks | Missed | Latency p50, µs |\n|---|---|---|---|---|---|"
    )
    for protocol, s in zip(protocols, summaries, strict=True):
        figures = f"{s['mae']:.4f} | {s['mae'] / simulated - 1:+.1%} | {s['ticks']} | {s['missed']}"
        print(f"| {protocol} | {figures} | {s['latency_us']['p50']:.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
