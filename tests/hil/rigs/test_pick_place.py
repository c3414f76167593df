import mujoco
import numpy as np
import pytest

from hil.errors import BadInput
from hil.plant import new_plant, plant_model, random_changes
from hil.reference import Reference
from hil.rigs.moves import Move, point_to_point
from hil.rigs.pick_place import arm, cycles, plant
from hil.rigs.rig import load_rig
from hil.simulator import Simulation
from safety.core.codes import Cause, State
from safety.core.records import command_dtype, new_record

RIG = load_rig("pick-place")


def mujoco_arm(model, payload_kg):
    """Built from the links' masses, so that none of our own inertia terms enters it."""

    def link(joint):
        inertia = " ".join([str(joint.inertia_kg_m2)] * 3)
        return (
            f'<joint axis="0 0 1" armature="{joint.rotor_inertia_kg_m2}" damping="{joint.viscous_nm_s_rad}"/>'
            f'<inertial pos="{joint.centre_m} 0 0" mass="{joint.mass_kg}" diaginertia="{inertia}"/>'
        )

    built = mujoco.MjModel.from_xml_string(f"""
        <mujoco><option timestep="0.0005" integrator="RK4"/><worldbody>
          <body>{link(model.shoulder)}
            <body pos="{model.shoulder.length_m} 0 0">{link(model.elbow)}
              <body name="tip" pos="{model.elbow.length_m} 0 0">
                <inertial pos="0 0 0" mass="{payload_kg}" diaginertia="1e-12 1e-12 1e-12"/>
        </body></body></body></worldbody></mujoco>""")
    return built, mujoco.MjData(built)


def bare_plant(payload_kg):
    """Without dry friction or current lag, which MuJoCo models differently."""
    changes = {
        "shoulder.friction_nm": 0,
        "elbow.friction_nm": 0,
        "current_lag_s": 1e-9,
        "grip_speed_m_s": 1e-12,
    }
    bare = new_plant(RIG, plant_model(RIG, None), changes=changes)
    bare.z.payload = payload_kg
    return bare


@pytest.mark.parametrize("payload_kg", [0.01, 4.0])
def test_torques_and_tip_agree_with_mujoco(payload_kg):
    built, data = mujoco_arm(RIG.model, payload_kg)
    q = bare_plant(payload_kg).q
    for angle, speed, acceleration in np.random.default_rng(0).uniform(-3, 3, (30, 3, 2)):
        data.qpos, data.qvel, data.qacc = angle, speed, acceleration
        mujoco.mj_inverse(built, data)
        rigid = arm.rigid_torque(q.fixed, payload_kg, angle[1], speed, acceleration)
        viscous = [arm.friction(q, joint, speed[joint]) for joint in range(2)]
        assert np.add(rigid, viscous) == pytest.approx(data.qfrc_inverse, abs=1e-8)
        assert arm.accelerate(q.fixed, payload_kg, angle[1], speed, rigid) == pytest.approx(acceleration)

        jacobian = np.zeros((3, 2))
        mujoco.mj_jacBody(built, data, jacobian, None, built.body("tip").id)
        tip = [*data.body("tip").xpos[:2], *(jacobian @ speed)[:2]]
        assert arm.tip_motion(q.fixed, angle, speed) == pytest.approx(tip)
        assert arm.tip_of(RIG.model, angle) == pytest.approx(tip[:2])


def test_motion_agrees_with_mujoco():
    built, data = mujoco_arm(RIG.model, 3.0)
    ours, command = bare_plant(3.0), new_record(command_dtype(RIG.shape))
    data.qpos = start = ours.z.angle.copy()
    worst = 0.0
    for tick in range(400):
        command.torque = data.qfrc_applied = [20 * np.cos(0.02 * tick), 6 * np.cos(0.035 * tick)]
        plant.step(ours.q, ours.z, command, 0.005)
        mujoco.mj_step(built, data, 10)
        worst = max(worst, np.abs(ours.z.angle - data.qpos).max())
    assert np.abs(data.qpos - start).max() > 1
    assert worst < 5e-4


def test_computed_torque_is_nearly_exact_on_its_own_model():
    exact = {"payload_kg": 2, "shoulder.friction_nm": 2, "elbow.friction_nm": 1, "delay_ticks": 0}
    matched = Simulation(RIG, RIG.reference(), changes=exact).run_constant()
    assert matched.mae < 0.15 * Simulation(RIG, RIG.reference()).run_constant().mae


@pytest.mark.parametrize("payload_kg", [0.0, 1.0, 5.0])
def test_the_payload_and_friction_are_estimated_within_one_cycle(payload_kg):
    run = Simulation(RIG, RIG.reference(), changes={"payload_kg": payload_kg}, record=True).run_constant()
    memory = run.ticks["answer"]["memory"]
    carrying = memory[memory["holding"] == 1]
    assert carrying["payload"][-1] == pytest.approx(payload_kg, abs=0.05)
    assert (carrying["shoulder_friction"][0], carrying["elbow_friction"][0]) == pytest.approx(
        (1, 0.5), rel=0.1
    )
    assert memory["holding"][-1] == run.world.plant.z.holding == 0


def test_each_part_has_its_own_mass():
    run = Simulation(RIG, RIG.reference(), changes={"payload_spread_kg": 1}, duration_s=18, record=True)
    memory = run.run_constant().ticks["answer"]["memory"]
    estimates = memory["payload"][:-1][np.diff(memory["holding"]) < 0]
    assert len(estimates) == 6
    assert np.ptp(estimates) > 0.5 and np.all(np.abs(estimates - 3) < 1.05)


def test_no_healthy_run_is_interfered_with():
    generator = np.random.default_rng(0)
    for seed in range(10):
        reference = RIG.training_reference(seed, 30)
        run = Simulation(RIG, reference, seed=seed, changes=random_changes(RIG, generator)).run_constant()
        assert (run.world.guard.state, run.world.guard.event_count) == (State.RUNNING, 0)


def move_to(pose, move_s=1.5):
    place = cycles.stations(RIG)[1]
    return point_to_point("away", place, [Move(place, 0, 0.3), Move(np.array(pose), move_s, 1)], RIG.period_s)


@pytest.mark.parametrize(
    ("changes", "reference", "cause"),
    [
        ({}, move_to([0.0, 2.9]), Cause.POSITION),
        ({}, move_to([1.0, 0.6]), Cause.RIG_LIMIT),
        ({"limits.drives.shoulder.current_a": 8}, RIG.reference(), Cause.CURRENT),
    ],
)
def test_joint_workspace_and_current_limits_stop_the_robot(changes, reference: Reference, cause):
    guard = Simulation(RIG.changed(changes), reference).run_constant().world.guard
    assert (guard.state, guard.latch) == (State.STOPPED, cause)


def test_braking_from_too_high_a_speed_ends_at_rest():
    run = Simulation(RIG.changed({"limits.drives.shoulder.speed_rad_s": 2.5}), RIG.reference()).run_constant()
    assert (run.world.guard.latch, run.world.guard.interventions) == (Cause.SPEED, 2)  # look-ahead, then trip
    assert np.abs(run.world.plant.z.speed).max() < 0.03


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.pick_m=[0.7, -0.5]", "model.pick_m: out of the arm's reach"),
        ("model.pick_m=[0.2, -0.6]", "model.pick_m: outside the workspace"),
        ("model.pick_m=[0.15, 0.46]", "twice grip_radius_m"),
        ("limits.drives.elbow.position_rad=[1, 2]", "must enclose"),
    ],
)
def test_stations_and_limits_that_disagree_are_refused(setting, message):
    with pytest.raises(BadInput, match=message):
        load_rig("pick-place", [setting])


def test_a_file_of_poses_is_followed_smoothly(tmp_path):
    clean, typed = tmp_path / "clean.csv", tmp_path / "typed.csv"
    clean.write_text(
        "time_s,shoulder_rad,elbow_rad\n0,0.44,1.78\n0.5,0.44,1.78\n1,0,1.5\n2,-1,1.6\n3,-1,1.6\n"
    )
    rows = "0;1,78;0,44\r\n0,5;1,78;0,44\r\n1;1,5;0\r\n2;1,6;-1\r\n3;1,6;-1\r\n\r\n"
    typed.write_text(f"Time [s];Elbow (rad);Shoulder (rad)\r\n{rows}", encoding="utf-8-sig")
    reference = RIG.reference(str(clean))
    assert reference.digest == RIG.reference(str(typed)).digest
    assert reference.values[[0, 200, 400, -1]].tolist() == [[0.44, 1.78], [0, 1.5], [-1, 1.6], [-1, 1.6]]
    assert reference.values.min(axis=0) == pytest.approx([-1, 1.5])
    assert np.gradient(reference.values, RIG.period_s, axis=0) == pytest.approx(reference.rates, abs=0.02)
    assert Simulation(RIG, reference).run_constant().world.guard.interventions == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time_s,shoulder_deg,elbow_deg\n0,25,100\n1,0,90\n", "one column named shoulder_rad"),
        ("time_s,shoulder_rad,elbow_rad\n0,0,1\n1,25,1\n", "line 3: shoulder_rad is outside"),
        ("time_s,shoulder_rad,elbow_rad\n0,0,1\n1,0,1\n1,0.5,1\n", "line 4: time must rise"),
        ("time_s,shoulder_rad,elbow_rad\n0,0,1\n1,0,1\n2,0,x\n3,0,1\n", "line 4: 'x'"),
        ("time_s,shoulder_rad,elbow_rad\n0,0,1\n500 ms,0,1\n", "time_s has values in ms"),
        ("time_s;shoulder_rad;elbow_rad\n0;0;1\n1,200;0;1\n", "line 3: '1,200' may be"),
        ("time_s,shoulder_rad,elbow_rad\n0,0,1\n1e9,0,1\n", "the limit is 3600 s"),
        ("time_s,shoulder_rad,elbow_rad\n0,0,1\n1,1,0.6\n", "out of the workspace at 0.[78]"),
    ],
)
def test_bad_files_of_poses_are_refused(tmp_path, text, message):
    (tmp_path / "poses.csv").write_text(text)
    with pytest.raises(BadInput, match=message):
        RIG.reference(str(tmp_path / "poses.csv"))


def test_cycle_names():
    assert RIG.reference("transfer:2").duration_s == pytest.approx(5.2)
    assert RIG.reference("random:3:10").digest == RIG.training_reference(3, 10).digest
    with pytest.raises(BadInput, match=r"Give transfer.*random:SEED"):
        RIG.reference("nedc")
