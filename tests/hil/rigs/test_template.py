import numpy as np
import pytest

from hil.errors import BadInput, Refused
from hil.explain import explain
from hil.plant import random_changes
from hil.rigs.rig import load_rig
from hil.rigs.template import write_template
from hil.simulator import Simulation

LAW = "    base[0] = min(max(torque"


def edited(folder, *pairs):
    module, rig_file = write_template(folder)
    text = module.read_text()
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new, 1)
    module.write_text(text)
    return str(rig_file)


def line_of(folder, text):
    return (folder / "my_rig.py").read_text().partition(text)[0].count("\n") + 1


def test_plain_python_and_compiled_laws_give_the_same_run(tmp_path):
    compiled = load_rig(edited(tmp_path / "compiled"))
    plain = load_rig(edited(tmp_path / "plain", ("compiled=True", "compiled=False")))
    fast, slow = (
        Simulation(rig, rig.reference("random:1:5"), record=True).run_constant([0.5])
        for rig in (compiled, plain)
    )
    assert fast.ticks["sensed"]["output"].max() > 20
    assert slow.ticks.view(np.float64) == pytest.approx(fast.ticks.view(np.float64), abs=1e-9)

    generator = np.random.default_rng(0)
    for seed in range(5):
        reference, changes = compiled.training_reference(seed, 100), random_changes(compiled, generator)
        assert Simulation(compiled, reference, changes=changes).run_constant().world.guard.event_count == 0


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "my_rig.toml").write_text("mine")
    with pytest.raises(Refused, match=r"my_rig\.toml exists already"):
        write_template(tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("my_rig.toml", "mine")]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("from math import tanh", "from math import tanh,, sin", "invalid syntax|trailing comma"),
        ("from math import tanh", "from maths import tanh", "No module named 'maths'"),
        ("p.gains.kp_nm_s_rad *", "p.gains.kp *", "in speed_law: .* no field 'kp'"),
        ("m.integral = min", "m.integrl = min", "in update: .* no field 'integrl'"),
        ("observation[3] =", "observation[4] =", "in observe: IndexError"),
        ("z.angle += z.speed * dt", "z.angle += float(np.interp(dt, [], []))", "in step: NameError"),
        ("z.angle += z.speed * dt", "z.angle += eval('0')", "numba cannot compile this: .*eval(.|\n)*=False"),
    ],
)
def test_a_mistake_is_reported_with_its_line(tmp_path, old, new, message):
    rig_file = edited(tmp_path, (old, new))
    for _ in range(2):
        with pytest.raises(BadInput, match=rf"my_rig\.py, line {line_of(tmp_path, new)}\b.*({message})"):
            load_rig(rig_file)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("    observation[3] = m.integral\n", "", r"observe must set observation\[3\]"),
        ("    command.torque[0] = u[0]", "    return u[0]", r"to_commands must set command.torque\[0\]"),
        (LAW, f"    m.integral += 1.0\n{LAW}", "only update may change the memory"),
        (
            "def brake(p: Record, x: Record,",
            "def brake(x: Record,",
            r"brake\(\) takes 2 positional arguments",
        ),
        ('Signal("error"', 'Signal("speed"', "observation, and each only once"),
        ('"rad/s", 3)', '"rad/s", 0)', "size of the signal error"),
        ("KIND = ", "RIG = ", "must define KIND"),
        ("    brake=brake,\n", "", "missing 1 required .* 'brake'"),
        (
            "    resistance_ohm: Positive",
            "    resistance: Positive",
            r"my_rig\.toml: model\.resistance: missing",
        ),
    ],
)
def test_laws_that_break_their_contract_are_refused(tmp_path, old, new, message):
    with pytest.raises(BadInput, match=message):
        load_rig(edited(tmp_path, (old, new)))


def test_a_plain_law_that_fails_in_a_run_is_reported_with_its_line(tmp_path):
    failing = "    assert x.output[0] < 10, 'too fast'\n"
    rig = load_rig(edited(tmp_path, ("compiled=True", "compiled=False"), (LAW, failing + LAW)))
    with pytest.raises(AssertionError) as raised:
        Simulation(rig, rig.reference()).run_constant()
    where = f"{tmp_path}/my_rig.py, line {line_of(tmp_path, failing)}, in speed_law"
    assert explain(raised.value) == (f"{where}: AssertionError: too fast", 2)
