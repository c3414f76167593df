"""docs/own-rig.md, as a reader would follow it."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

from hil.rigs.rig import load_rig

PAGE = (Path(__file__).parents[3] / "docs/own-rig.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_a_third_rig_in_under_100_lines_trains_and_runs(tmp_path):
    files = {"swing.py": blocks("python")[0], "swing.toml": blocks("toml")[0]}
    assert sum(text.count("\n") for text in files.values()) < 100
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    results = {}
    for line in blocks("sh")[0].splitlines():
        words = shlex.split(line)
        done = subprocess.run(
            [sys.executable, "-m", *words, "--json"], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        results[words[1]] = json.loads(done.stdout)
        # An edit that leaves the laws alone must find their compiled code again.
        (tmp_path / "swing.py").write_text(f"{files['swing.py']}# after {words[1]}\n", encoding="utf-8")

    base_mae, run = results["evaluate"]["base"]["mae"], results["run"]
    assert results["evaluate"]["improvement"] > 0.6
    assert (run["policy"], run["interventions"]) == (results["train"]["policy"], 0)
    assert run["mae"] < 0.4 * base_mae
    assert results["ilc"]["mae"][-1] < 0.02 * base_mae


def test_the_nameplate_and_shaft_examples_load(tmp_path):
    (tmp_path / "bench.toml").write_text("\n".join(blocks("toml")[1:]), encoding="utf-8")
    plant = load_rig(str(tmp_path / "bench.toml")).true_model()
    assert plant.shaft.backlash_rad == 0.02
    assert plant.motor.rs_ohm != load_rig("single-drive").model.motor.rs_ohm
