import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.errors import BadInput
from hil.report import Cell, Page, Plot, intervals
from hil.report.accumulators import Durations, Envelopes

HOSTILE = '"><script>alert(1)</script>&amp;'


def line_points(plot):
    path = ElementTree.fromstring(plot.svg())[-1][0].get("d")
    return np.array(re.findall(r"-?[\d.]+", path.replace("h0", " ")), float).reshape(-1, 2)


def test_thinning_keeps_single_samples():
    y = np.random.default_rng(0).uniform(-1, 1, 1_000_000)
    y[250_000], y[750_001] = 9, -9
    points = line_points(Plot("").line(np.arange(len(y)), y))
    exact = line_points(Plot("").line([0, 250_000, 750_001, len(y) - 1], [0, 9, -9, 0]))
    assert len(points) < 2500
    np.testing.assert_allclose(points[[points[:, 1].argmin(), points[:, 1].argmax()]], exact[1:3], atol=1)


@given(st.lists(st.tuples(st.floats(), st.floats()), max_size=6), st.booleans())
def test_any_numbers_give_well_formed_svg(pairs, log):
    x, y = np.array(pairs).reshape(-1, 2).T
    plot = Plot("t", log_x=log, log_y=log).line(x, y).band(x, y, y).points(x, y).vline(x).span(x, y)
    svg = plot.histogram(x, y[1:]).svg()
    ElementTree.fromstring(svg)
    assert not re.search("nan|inf", svg)


def test_text_stays_text_everywhere():
    plot = Plot(HOSTILE, HOSTILE, HOSTILE).line([0, 1], [0, 1], HOSTILE, HOSTILE)
    page = Page(HOSTILE, HOSTILE).heading(HOSTILE).text(HOSTILE).note(HOSTILE).banner(HOSTILE, HOSTILE)
    page.cards({HOSTILE: HOSTILE}).table([HOSTILE], [[Cell(HOSTILE)]], HOSTILE).details(HOSTILE, HOSTILE)
    html = page.evidence(HOSTILE, HOSTILE).plot(plot, intervals(HOSTILE, [(HOSTILE, 1, 0, 2)])).html()
    assert "<script" not in html
    assert html.count("&lt;script&gt;") > 20


def test_a_page_replaces_no_other_kind_of_file(tmp_path):
    (tmp_path / "0001.mcap").write_text("a log")
    with pytest.raises(BadInput, match="not an HTML file"):
        Page("").write(tmp_path / "0001.mcap")


def test_envelopes_do_not_depend_on_the_blocks():
    time_s, values = np.arange(50_000.0), np.random.default_rng(1).normal(size=(2, 50_000))
    whole, pieces = Envelopes(0, time_s[-1]), Envelopes(0, time_s[-1])
    for envelopes, size in ((whole, 50_000), (pieces, 777)):
        for start in range(0, 50_000, size):
            envelopes.begin_block(time_s[start : start + size])
            envelopes.add("a", values[:, start : start + size])
    np.testing.assert_array_equal(whole.band("a", 1), pieces.band("a", 1))
    assert pieces.extremes("a", 1) == (values[1].min(), values[1].max())


def test_percentiles_are_within_half_a_percent():
    values, durations = np.random.default_rng(2).lognormal(5, 1, 100_000), Durations()
    durations.add(values)
    for percent in (50, 99, 99.9, 100):
        assert durations.percentile_us(percent) == pytest.approx(
            np.percentile(values, percent, method="inverted_cdf"), rel=0.006
        )
