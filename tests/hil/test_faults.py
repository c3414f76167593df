"""The campaigns of `hil faults`, in a short form."""

import csv

from hil.faults.campaign import schedule
from hil.faults.catalogue import catalogue
from hil.faults.hostile import KINDS, hostile_policies
from hil.rigs.rig import load_rig
from tests.support.service import hil, hil_json

SIGNALS, ROLES = (
    ("INT", "TERM", "HUP", "STOP", "KILL"),
    ("console", "supervisor", "loop", "recorder", "group"),
)


def test_the_catalogue_has_every_signal_to_every_process_and_a_fair_seeded_schedule():
    names = list(catalogue(load_rig()))
    assert len(names) >= 40
    assert {f"process: {short} to the {role}" for short in SIGNALS for role in ROLES} <= set(names)
    assert schedule(names, 3 * len(names), 1) == schedule(names, 3 * len(names), 1)
    assert sorted(schedule(names, 3 * len(names), 1)) == sorted(3 * names)


def test_a_short_campaign_finds_each_reaction_as_expected(tmp_path):
    only = [
        "current high",
        "speed frozen",
        "all feedback corrupted",
        "STOP to the group",
        "KILL to the recorder",
    ]
    only += ["KILL to all", "monotonic", "disk: full, then", "actor raises", "command does not follow"]
    options = [word for name in only for word in ("--only", name)]
    patient = ["--set", "limits.hold_s=1", "--set", "limits.feedback_age_s=1", "--set", "limits.arming_s=20"]
    # Times are for the campaign on a quiet computer to judge, so either status will do here.
    done = hil(
        "faults",
        *options,
        *patient,
        "--hostile",
        0,
        "--healthy-hours",
        0,
        "--out",
        tmp_path / "table.csv",
        status=(0, 1),
    )
    with open(tmp_path / "table.csv") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(only), done.stderr
    assert [row for row in rows if "WRONG" in row["verdict"]] == []


def test_hostile_policies_pass_no_limit_and_healthy_running_is_not_stopped():
    result = hil_json("faults", "--injections", 0, "--hostile", 2 * len(KINDS), "--healthy-hours", 1)
    assert result["hostile"]["passed_a_limit"] == 0
    assert 0.5 < result["hostile"]["worst"]["closest"] <= 1
    assert result["healthy"]["hours"] >= 1
    assert result["healthy"]["false_stops"] == []


def test_the_checks_can_fail():
    # With no look-ahead, a large absolute bound does take the rig past its speed limit.
    weak = [
        "residual.bound=absolute",
        "residual.beta=1",
        "limits.authority.look_ahead_s=0",
        "limits.authority.margin=1e-6",
    ]
    weak += [
        "limits.outputs.speed_m_s.tracking_band=7.99",
        "limits.authority.fade_s=30",
        "plant.fidelity=averaged",
    ]
    assert any(verdict.passed_limit for verdict in hostile_policies(load_rig("dual-drive", weak), 6, 0))
    jumpy = ["--set", "limits.drives.m1.speed_jump_rad_s=3"]
    result = hil_json("faults", "--injections", 0, "--hostile", 0, "--healthy-hours", 0.1, *jumpy, status=1)
    assert result["healthy"]["false_stops"] == ["nedc: feedback_jump"]
