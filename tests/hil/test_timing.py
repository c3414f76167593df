from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hil.service.timing import QUANTILES, count_tick, find_quantiles, new_timing


@given(st.lists(st.floats(0, 5e7), min_size=1))
def test_quantiles_are_within_a_bin_above_the_true_ones(latencies):
    timing = new_timing()
    for latency in latencies:
        count_tick(timing, latency, 0.0, 0)
    find_quantiles(SimpleNamespace(timing=timing))
    true = np.quantile(latencies, list(QUANTILES.values()), method="inverted_cdf")
    assert (true - 0.06 <= timing.quantiles[0]).all() and (timing.quantiles[0] <= 1.021 * true + 0.06).all()
    assert abs(timing.quantiles[0, -1] - max(latencies)) < 0.06
    assert not timing.quantiles[1].any()
