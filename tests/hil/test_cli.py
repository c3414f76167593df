"""What the command line says and offers, whatever the command."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from hil.cli.app import COMMANDS, load_command
from hil.explain import explain
from hil.service.display import granted_text
from tests.support.service import hil

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize(
    ("module", "package"),
    [
        ("torch.nn", "torch"),
        ("distributed", "dask[distributed]"),
        ("control", "control"),
        ("asammdf", "asammdf"),
    ],
)
def test_a_missing_extra_is_named_with_a_line_that_needs_no_checkout(module, package):
    message, status = explain(ModuleNotFoundError(name=module))
    line = shlex.split(message.partition("Run: ")[2])
    assert (status, line[:4]) == (1, [sys.executable, "-m", "pip", "install"])
    packages = {word.partition(">")[0] for word in line[4:]}
    assert package in packages
    assert "pytest" not in packages


def test_any_other_missing_module_is_a_bug():
    assert explain(ModuleNotFoundError(name="hil.gone")) is None


def test_a_run_says_what_it_lacks(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1})
    everything = {"core": 1, "priority": 80, "memory_locked": True}
    assert granted_text(everything) == "Core 1, SCHED_FIFO 80, memory locked."
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0})
    nothing = {"core": 0, "priority": 0, "memory_locked": False}
    assert "Without a second core or real-time priority or locked memory" in granted_text(nothing)


@pytest.mark.parametrize(("typed", "offered"), [("hil sta", "status"), ("hil policy pro", "promote")])
def test_completion(typed, offered):
    asked = {"_HIL_COMPLETE": "complete_bash", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    assert hil(env=os.environ | asked).stdout.split() == [offered]


def test_the_manual_names_only_commands_and_options_that_exist():
    commands = {name: load_command(name) for name in COMMANDS}
    named = set()
    for page in [*PAGES, ROOT / "deploy" / "hil.service"]:
        for name, rest in re.findall(r"(?m)(?:`|^|^\$ |/bin/)hil ([a-z]+)([^`#\n]*)", _code(page)):
            assert name in commands, f"{page.name}: hil {name}"
            command = getattr(commands[name], "commands", {}).get([*rest.split(), ""][0], commands[name])
            known = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
            assert set(re.findall(r"--[a-z-]+", rest)) <= known | {"--help"}, f"{page.name}: hil {name}{rest}"
            named.add(name)
    assert named == set(COMMANDS)


def _code(page):
    return "\n".join(re.findall(r"(?s)```.*?```|`[^`]*`|ExecStart=[^\n]*", page.read_text()))


def test_the_manuals_links_lead_somewhere():
    for page in PAGES:
        for file, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if section:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert section in anchors, f"{page.name}: {file}#{section}"
