"""Rig files: every mistake is named with its file and key, before anything starts."""

import re

import pytest

from hil.config import bundled_rigs, load_config
from hil.errors import BadInput
from hil.rigs.rig import Rig, load_rig
from hil.service.columns import columns
from hil.service.live import live_ranges
from hil.tables import FILE_BYTES_MAX
from safety.core.records import tick_dtype
from tests.support.service import hil

HEAD = 'format = 1\nextends = "dual-drive"\n'


def written(tmp_path, text, **options):
    path = tmp_path / "bench.toml"
    path.write_text(text, **options)
    return str(path)


@pytest.mark.parametrize("name", bundled_rigs())
def test_bundled_rigs_load_travel_as_json_and_name_every_column_once(name):
    rig = load_rig(name.upper())
    restored = Rig.restore(rig.export())
    assert (restored.fingerprint, restored.signature, restored.origin.bundled) == (
        rig.fingerprint,
        rig.signature,
        True,
    )
    assert len({column["name"] for column in columns(rig)}) == tick_dtype(rig.shape).itemsize // 8


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gains.kp_nm_s_n = 1", "gains.kp_nm_s_n: unknown key; did you mean gains.kp_nm_s_m?"),
        ("rate = 50", "rate: unknown key"),
        ("rate_hz = 'fast'", "rate_hz: Input should be a valid number, not 'fast'"),
        ("rate_hz = true", "rate_hz: Input should be a valid number"),
        ("limits.hold_s = nan", "limits.hold_s: Input should be a finite number"),
        ("limits.drives.m1.current_a = inf", "limits.drives.m1.current_a: Input should be a finite number"),
        (
            "limits.drives.m1.dc_voltage_v = [700, 500]",
            "limits.drives.m1.dc_voltage_v: give the low end first",
        ),
        (
            "limits.drives.m2.torque_command_nm = 120",
            "limits.drives.m2: torque_command_nm must be below the trip level",
        ),
        (
            "limits.drives.m1.speed_rad_s = 300",
            "limits.drives.m1.speed_rad_s: must be above the fastest reference",
        ),
        (
            "limits.drives.m1.current_a = 70",
            "limits.drives.m1.current_a: must be above the inverter's own limit",
        ),
        ("limits.hold_s = 0.02", "limits.hold_s: must be longer than the period"),
        ("limits.stop.brake_on = ['feedback_sign']", "limits.stop.brake_on: Input should be"),
        (
            "residual.levels.speed.beta = 0.1",
            "residual.levels.speed: unknown; this rig has velocity, split, flux",
        ),
        ("residual.beta = -0.1", "residual.beta: Input should be greater than or equal to 0"),
        ("plant.model.weight_kg = 1", "plant.model.weight_kg: unknown key"),
        ("plant.fidelity = 'exact'", "plant.fidelity: choose from averaged, detailed"),
        ("randomise.colour = [0, 1]", "randomise.colour: not a key of [model]"),
        ("randomise.mass_kg = 3", "randomise.mass_kg: Input should be a valid tuple"),
        ("randomise.mass_kg = [-5, 900]", "randomise.mass_kg: -5 is not a possible value"),
        ("live.gains.kq = [0, 1]", "live.gains.kq: unknown"),
        ("live.setpoint.speed_m_s = [0, 99]", "live.setpoint.speed_m_s: must lie within -39 to 39"),
        ("model.m1.lm_h = 1", "model.m1: lm_h must be below"),
        ("kind = 'os'", "kind: 'os' is neither a bundled kind nor a .py file"),
        ("rate_hz = 1,5", "not valid TOML"),
        ("a = " + "[" * 5000 + "]" * 5000, "nested more than 16 deep"),
        ("#" * FILE_BYTES_MAX, "larger than 1 MiB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_with_its_file_and_key(tmp_path, line, message):
    path = written(tmp_path, HEAD + line)
    with pytest.raises(BadInput, match=re.escape(f"{path}: {message}")):
        live_ranges(load_rig(path))


def test_no_safety_limit_has_a_default(tmp_path):
    text = load_rig().origin.path.read_text()
    head, limits = text.partition("[live]")[0].split("[limits]")
    lines = [line for line in limits.splitlines() if " = " in line]
    assert len(lines) > 40
    for line in lines:
        with pytest.raises(BadInput, match=f"{line.split()[0]}: missing"):
            load_rig(written(tmp_path, head + "[limits]" + limits.replace(f"\n{line}", "", 1)))


def test_a_file_saved_on_windows_loads_and_another_encoding_is_named(tmp_path):
    text = HEAD + "# Prüfstand\n[gains]\nkp_nm_s_m = 90\n"
    rig = load_rig(written(tmp_path, text, encoding="utf-8-sig", newline="\r\n"))
    assert (rig.gains.kp_nm_s_m, rig.gains.ki_nm_m, rig.config.name, rig.origin.bundled) == (
        90,
        8,
        "bench",
        False,
    )
    with pytest.raises(BadInput, match="save it with the encoding UTF-8"):
        load_rig(written(tmp_path, text, encoding="utf-16"))


def test_any_file_name_can_be_a_rig(tmp_path):
    (tmp_path / "Prüfstand (copy) #2.toml").write_text(HEAD)
    assert load_rig(str(tmp_path / "Prüfstand (copy) #2.toml")).config.name == "Prüfstand _copy_ _2"


def test_a_file_needs_its_format_and_cannot_extend_itself(tmp_path):
    with pytest.raises(BadInput, match="format = 1"):
        load_rig(written(tmp_path, 'extends = "dual-drive"'))
    with pytest.raises(BadInput, match="format: Input should be 1"):
        load_rig(written(tmp_path, 'format = 2\nextends = "dual-drive"'))
    with pytest.raises(BadInput, match="circle"):
        load_rig(written(tmp_path, 'format = 1\nextends = "bench.toml"'))


def test_set_overrides_one_value_and_its_mistakes_exit_2_before_anything_starts(home):
    assert load_rig("dual-drive", ["residual.bound=absolute", "residual.levels.flux.beta=0"]).bounds.beta == (
        0.2,
        0.2,
        0,
    )
    assert "--set: residual.betta: unknown key" in hil("run", "--set", "residual.betta=1", status=2).stderr
    assert "KEY=VALUE" in hil("run", "--set", "beta", status=2).stderr
    assert "no rig 'triple'" in hil("run", "--rig", "triple", status=2).stderr
    assert not home.exists()


def test_a_link_finds_its_files_beside_the_rig_file_that_names_them(tmp_path):
    (results := tmp_path / "results").mkdir()
    for folder in (tmp_path, results):
        (folder / "inverter.dbc").touch()
    bench, tuned = tmp_path / "bench.toml", results / "tuned.toml"
    bench.write_text('format = 1\nextends = "single-drive"\nlink = {protocol = "dbc", dbc = "inverter.dbc"}')
    tuned.write_text('format = 1\nextends = "../bench.toml"')
    links = [load_config(str(path))[0].link for path in (bench, tuned)]
    assert [(link["protocol"], link["dbc"]) for link in links] == [
        ("dbc", "inverter.dbc"),
        ("dbc", str(tmp_path / "inverter.dbc")),
    ]


def test_a_bad_name_is_explained_in_words():
    with pytest.raises(BadInput, match=r"name: use a letter or digit.*not 'rig #2'"):
        load_config("dual-drive", ["name='rig #2'"])
