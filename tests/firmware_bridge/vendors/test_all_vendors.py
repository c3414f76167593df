from pathlib import Path

import pytest

from firmware_bridge import registry
from firmware_bridge.recipe import stop_drives
from tests.support.bench import NAMES, Bench

VENDORS = [name for name, module in registry.PROTOCOLS.items() if ".vendors." in module]


@pytest.mark.parametrize("protocol", VENDORS)
def test_the_stop_plan_of_a_host_that_has_heard_nothing_stops_running_drives(protocol):
    unopened = Bench({"protocol": protocol}).host
    plans = {name: unopened.stop_plan(drive) for drive, name in enumerate(NAMES)}
    bench = Bench({"protocol": protocol}).arm()
    bench.run(0.1, torque=5.0)
    stop_drives(bench.host_link, plans, bench, patience_s=0.5)
    assert not bench.device.applied.any()
    assert bench.peak_torque == pytest.approx(5.0)


@pytest.mark.parametrize("written", ["250000", 250000.0])
def test_a_number_may_be_quoted_or_have_a_decimal_point(written):
    link = {
        "protocol": "odrive-0.6",
        "bitrate": written,
        "drives": {"left": {"node": "3", "timeout_s": "0.1"}},
    }
    setup = registry.resolve(link, ["left"], Path())[1]
    assert (setup.link.bitrate, setup.drives[0].node, setup.drives[0].timeout_s) == (250_000, 3, 0.1)
