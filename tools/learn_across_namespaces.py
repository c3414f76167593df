"""Learns through the real processes, with rig and node in two network namespaces, beside `hil train`.

Both get the same seed and plant time, and are scored on the same test trace. The exit status is 1 if the
node's mean improvement is more than two points below that of `hil train`. It needs `unshare`, `nsenter` and `ip`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import mean

NODE, RIG, ADDRESS = "10.77.0.1/30", "10.77.0.2/30", "10.77.0.1:5570"
INSIDE = "HIL_INSIDE_NAMESPACE"
HIL = [sys.executable, "-m", "hil"]


def environment(home: Path) -> dict[str, str]:
    return os.environ | {"HIL_HOME": str(home), "HIL_WIRES": str(home / "wires")}


def hil(home: Path, *words: object) -> str:
    done = subprocess.run([*HIL, *map(str, words)], env=environment(home), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"hil {words[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def node_namespace(stack: ExitStack) -> list[str]:
    """A second namespace, joined to this one by a cable. Returns the prefix that runs a command there."""
    holder = stack.enter_context(
        subprocess.Popen(
            ["unshare", "--net", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
    )
    assert holder.stdin and holder.stdout
    holder.stdin.write(b"\n")
    holder.stdout.readline()
    there = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
    subprocess.run(f"ip link add rig type veth peer name node netns {holder.pid}".split(), check=True)
    for prefix, name, address in (([], "rig", RIG), (there, "node", NODE)):
        subprocess.run([*prefix, "ip", "address", "add", address, "dev", name], check=True)
        subprocess.run([*prefix, "ip", "link", "set", name, "up"], check=True)
    return there


def compare(folder: Path, there: list[str], seed: int, options: argparse.Namespace) -> list[float]:
    node, rig, key = folder / "node", folder / "rig", folder / "bench.key"
    hil(node, "keys", "invite", "bench", "--out", key)
    hil(rig, "keys", "accept", key)
    command = [*there, *HIL, "trainer", "--listen", ADDRESS, "--seed", str(seed)]
    with subprocess.Popen(
        command, env=environment(node), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as trainer:
        try:
            assert trainer.stderr and b"Listening" in trainer.stderr.readline()
            run = [
                "run",
                "--fast",
                "--cycle",
                options.train,
                "--duration",
                options.minutes * 60,
                "--seed",
                seed,
            ]
            learning = json.loads(hil(rig, *run, "--learn", ADDRESS, "--json"))["learning"]
        finally:
            trainer.terminate()
            trainer.communicate()
    direct = folder / "direct.onnx"
    hil(
        rig,
        "train",
        "--recipe",
        "online",
        "--seed",
        seed,
        "--cycle",
        options.train,
        "--plant-hours",
        options.minutes / 60,
        "--out",
        direct,
    )
    evaluate = ["evaluate", "--cycle", options.test, "--no-baselines", "--plants", 0, "--json", "--policy"]
    gains = [
        json.loads(hil(rig, *evaluate, policy))["improvement"] for policy in (learning["candidate"], direct)
    ]
    counts = f"{learning['transitions']} transitions, {learning['swaps']} swaps"
    print(f"seed {seed}: node {gains[0]:.1%}, hil train {gains[1]:.1%} ({counts})", flush=True)
    return gains


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", default="modal:1")
    parser.add_argument("--test", default="modal:2")
    parser.add_argument("--minutes", type=float, default=33)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if INSIDE not in os.environ:
        command = ["unshare", "--user", "--map-root-user", "--net", sys.executable, *sys.argv]
        os.execvpe("unshare", command, os.environ | {INSIDE: "1"})
    with ExitStack() as stack:
        folder, there = Path(stack.enter_context(tempfile.TemporaryDirectory())), node_namespace(stack)
        results = []
        for seed in range(options.seeds):
            (folder / str(seed)).mkdir()
            results.append(compare(folder / str(seed), there, seed, options))
    node, direct = map(mean, zip(*results, strict=True))
    print(f"mean: node {node:.1%}, hil train {direct:.1%}")
    sys.exit(node < direct - 0.02)


if __name__ == "__main__":
    main()
