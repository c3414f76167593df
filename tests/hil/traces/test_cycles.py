import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.errors import BadInput
from hil.traces import SpeedTrace, load_speed_trace, modal_trace


@pytest.mark.parametrize(
    ("name", "duration_s", "top_kmh", "km"),
    [("ece15", 195, 50, 1.015), ("EUDC", 400, 120, 6.955), ("Nedc", 1180, 120, 11.013)],
)
def test_built_in_cycles(name, duration_s, top_kmh, km):
    trace = load_speed_trace(name)
    assert (trace.duration_s, trace.top_speed_kmh) == pytest.approx((duration_s, top_kmh))
    assert trace.distance_km == pytest.approx(km, abs=5e-4)


def test_nedc_agrees_with_the_published_seconds(shared):
    published = load_speed_trace(str(shared / "cycles/NEDC.csv"))
    ours = load_speed_trace("nedc")
    speeds = np.interp(published.time_s, ours.time_s, ours.speed_m_s)
    np.testing.assert_allclose(speeds, published.speed_m_s, atol=1e-4)


@given(st.integers(0, 2**40), st.floats(20, 2000))
def test_modal_cycles_stay_in_their_envelope(seed, duration_s):
    trace = modal_trace(seed, duration_s)
    assert trace.duration_s == duration_s
    assert (np.diff(trace.time_s) > 0).all()
    assert trace.speed_m_s[0] == trace.speed_m_s[-1] == trace.speed_m_s.min() == 0
    assert trace.top_speed_kmh <= 120
    assert -1.2001 <= trace.acceleration_m_s2.min() <= trace.acceleration_m_s2.max() <= 1.0001


def test_a_modal_cycle_follows_from_its_seed():
    assert load_speed_trace("Modal:1").distance_km == pytest.approx(18.887, abs=1e-3)
    assert load_speed_trace("modal:2").distance_km != pytest.approx(18.887, abs=1e-3)
    assert load_speed_trace("modal:1:60").duration_s == 60


@pytest.mark.parametrize("name", ["modal", "modal:x", "modal:-1", "modal:1:nan", "wltp", "", "x" * 5000])
def test_unknown_names_are_refused(name):
    with pytest.raises(BadInput, match="cycle"):
        load_speed_trace(name)


def test_reversing_counts_as_distance():
    assert SpeedTrace("", np.array([0.0, 200]), np.array([10.0, -10])).distance_km == 1
