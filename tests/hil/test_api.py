import pytest

from hil.api import BadInput, Criteria, Refused, check, start
from hil.replay.compare import replay

# Real time on a busy computer: being held up must not trip the run.
PATIENT = {"limits.hold_s": 20, "limits.feedback_age_s": 20, "limits.arming_s": 60}


def test_a_scripted_test_runs_and_replays():
    with start(cycle="modal:1:3000", settings=PATIENT) as session:
        assert session.wait_until(lambda status: status.residual_active).policy
        with pytest.raises(Refused, match="already running"):
            start()
        with pytest.raises(Refused, match="must be a number from"):
            session.set({"beta.velocity": 0.9})
        with pytest.raises(BadInput, match="KEY=NUMBER"):
            session.set({"beta.velocity": "low"})
        session.set({"setpoint.speed_m_s": 0.5, "beta.velocity": 0.1})
        session.wait_until(lambda status: status.output[0] > 0.05)
        assert session.rollback("none") is None
        session.set({"gains.kp_nm_s_m": 200})
        session.wait(0.3)
        session.estop()
        assert session.status().state == "stopped"
        run = session.close()
    with pytest.raises(Refused, match="has ended"):
        session.arm()
    assert run["reference_speed_m_s"].max() <= 0.5
    assert check(run, Criteria(mae_max=1, stops_max=1)).passed
    assert check(run, Criteria(mae_max=1)).failures == ["stops_max: 1, limit 0"]
    replayed = replay(run)
    assert replayed.compared_ticks > 20
    assert replayed.differences == []


def test_bad_input_is_raised_with_its_message():
    with pytest.raises(BadInput, match=r"^The cycle 'wltp' is neither"):
        start(cycle="wltp")
