"""The live page, in a real browser."""

import http.client
import json
import shutil
import signal
import subprocess
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from hil.dashboard.charts import Charts
from hil.home import Home
from hil.lifecycle.selection import open_store
from hil.rigs.rig import load_rig
from tests.support.emulated import wait_for
from tests.support.networks import constant_policy
from tests.support.service import HIL, PATIENT, Running, brisk_trace, is_alive

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=60_000)


@pytest.fixture
def url():
    with subprocess.Popen([*HIL, "dashboard"], stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().split()[-1]
        process.kill()


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        ).new_page()


def test_watch_change_roll_back_stop_and_see_the_stale_sign(url, page, tmp_path, home):
    rig = load_rig()
    store = open_store(Home(), rig)
    bundled, newer = store.active().id, store.add(constant_policy(rig.signature, [1, 0, 0, 0]))
    store.activate(newer, MARKUP)
    requests, errors = [], []
    page.on("request", lambda request: requests.append(urlsplit(request.url).netloc))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(url)
    expect(page.locator("#detail")).to_contain_text("no service is running")

    with Running("--cycle", brisk_trace(tmp_path).rename(tmp_path / f"{MARKUP}.csv"), *PATIENT) as service:
        expect(page.locator("#state")).to_have_text("RUNNING")
        expect(page.locator("figure")).to_have_count(9)
        wait_for(lambda: page.evaluate("() => points.length > 20 && points.at(-1)[2] > 0"))
        expect(page.locator("#facts")).to_contain_text(MARKUP)
        expect(page.locator("#history")).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0

        page.fill("input[name='beta.velocity']", "0.1")
        page.click("#apply")
        expect(page.locator("#reply")).to_contain_text("beta.velocity: 0.2 → 0.1")
        page.click("#revert")
        expect(page.locator("#reply")).to_contain_text("beta.velocity: 0.1 → 0.2")

        expect(page.locator("#facts")).to_contain_text(newer)
        page.click("#rollback")
        expect(page.locator("#reply")).to_contain_text(f"Rolled back to policy {bundled}")
        assert service.status()["policy"] == bundled

        page.click("#estop")
        expect(page.locator("#reply")).to_contain_text("Stop confirmed")
        expect(page.locator("#state")).to_contain_text("STOPPED (emergency stop), NOT AT STANDSTILL")
        expect(page.locator("#events")).to_contain_text("emergency stop → torque off")
        assert service.status()["torque"] == [0, 0]
        service.signal("supervisor", signal.SIGKILL)
        expect(page.locator("#state")).to_contain_text("STALE")

    assert (set(requests), errors) == ({urlsplit(url).netloc}, [])
    audit = [json.loads(line)["event"] for line in (home / "audit.jsonl").read_text().splitlines()]
    assert audit == ["run", "set", "revert", "rollback", "estop"]


def test_requests_need_the_token_and_our_own_host_and_origin(url):
    parts = urlsplit(url)

    def status(method, path, query=parts.query, body=None, **headers):
        connection = http.client.HTTPConnection(parts.hostname, parts.port, timeout=30)
        connection.request(method, f"{path}?{query}", body, headers)
        return connection.getresponse().status

    assert parts.hostname == "127.0.0.1"
    assert [status("GET", "/"), status("GET", "/view"), status("POST", "/estop")] == [200] * 3
    assert [status("GET", "/", ""), status("GET", "/view", "token=%C3%A9"), status("POST", "/estop", "")] == [
        401
    ] * 3
    assert status("GET", "/", Host=f"bench.example:{parts.port}") == 403
    assert status("POST", "/stop", Origin="http://bench.example") == 403
    assert [status("POST", "/arm"), status("POST", "/change", body="[1"), status("POST", "/stop")] == [
        400,
        400,
        409,
    ]


def test_run_serves_a_dashboard_for_as_long_as_it_lives():
    with Running("--dashboard", *PATIENT) as service:
        next(line for line in service.process.stderr if line.startswith("Dashboard: http://127.0.0.1:"))
        with open(f"/proc/{service.process.pid}/task/{service.process.pid}/children") as file:
            (dashboard,) = set(map(int, file.read().split())) - set(service.pids.values())
        service.process.kill()
        wait_for(lambda: not is_alive(dashboard))


def test_a_one_tick_peak_survives_the_reduction_and_no_number_becomes_a_gap():
    charts = Charts([{"field": name} for name in ("tick", "time_s", "current")])
    charts.add("current", "A", {"measured": charts.field("current")[0][1]})
    rows = np.column_stack([np.arange(150), (np.arange(150) + 0.5) / 1000, np.ones(150)])
    rows[17, 2], rows[100:, 2] = 99, np.nan
    assert [point[1:] for point in charts.points(rows.tobytes())] == [[1, 99], [1, 1], [None, None]]
