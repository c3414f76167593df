import datetime
import math

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.errors import BadInput
from hil.traces import cells, load_speed_trace

TIME_S, SPEED_KMH = [0, 1, 2.5, 1200], [0, 3.6, 12.125, 0]
BODY = "0,0\n1,3.6\n2.5,12.125\n1200,0\n"
CLEAN = "time_s,speed_kmh\n" + BODY


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "trace.csv"

    def load(content, *options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_speed_trace(str(path), *options)

    return load


def assert_as_clean(trace):
    np.testing.assert_allclose(trace.time_s, TIME_S)
    np.testing.assert_allclose(trace.speed_m_s * 3.6, SPEED_KMH)


def stamped(*stamps, name="Time"):
    return f"{name};Speed (km/h)\n" + "".join(f"{t};{v}\n" for t, v in zip(stamps, SPEED_KMH, strict=True))


SAME = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "code page": ("Prüfstand 3\nZeit [s],Geschwindigkeit [km/h]\n" + BODY).encode("cp1252"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped thousands": "t (s);v (km/h)\n0;0\n1;3,6\n2,5;12,125\n1.200;0\n",
    "quoted decimal commas": 'time_s,speed_kmh\n0,0\n1,"3,6"\n"2,5","12,125"\n"1 200",0\n',
    "aligned": "Time (s)   Speed (km/h)\n" + BODY.replace(",", "     "),
    "unsplit header": "UDDS\tUrban\nTest Time, secs Target Speed, kph\n" + BODY.replace(",", "\t"),
    "titles": "Bench 3\nMass,1500\nDate,2024-01-31\n\n" + CLEAN + "\n,\nEnd of test\n",
    "comments": "# by me\n" + CLEAN.replace("2.5", "# top speed, 2 s, 3 s\n\n2.5"),
    "commented header": "# time_s speed_kmh\n" + BODY.replace(",", " "),
    "units row": "Time,Speed\ns,km/h\n" + BODY,
    "units in cells": "Time,Speed\n" + BODY.replace(",", " s,").replace("\n", " km/h\n"),
    "repeated header": CLEAN.replace("2.5", "time_s,speed_kmh\n2.5"),
    "repeated row": CLEAN + "1200,0\n",
    "other columns": ",accel_m_s2,speed_kmh,time_s,note\n0,1,0,0\n1,1,3.6,1,go\n2,1,12.125,2.5\n3,1,0,1200\n",
    "milliseconds": stamped(5000, 6000, 7500, 1205000, name="time_ms"),
    "epoch": stamped(1700000000.1, 1700000001.1, 1700000002.6, 1700001200.1),
    "iso": stamped(
        "2024-01-31T10:00:00Z", "2024-01-31T11:00:01+01:00", "2024-01-31T10:00:02.5Z", "2024-01-31T10:20:00Z"
    ),
    "day first": stamped(
        "01.02.2024 23:59:59", "02.02.2024 00:00:00", "02.02.2024 00:00:01,5", "02.02.2024 00:19:59"
    ),
    "month first": stamped(
        "2/1/24 11:59:59 PM", "2/2/24 12:00:00 AM", "2/2/24 12:00:01.5 AM", "2/2/24 12:19:59 AM"
    ),
    "month name": stamped(*(f"1 Feb 2024 10:{t}" for t in ("00:00", "00:01", "00:02.5", "20:00"))),
    "past midnight": stamped("23:59:59", "00:00:00", "00:00:01.5", "00:19:59"),
    "minutes": stamped("0:00", "0:01", "0:02.5", "20:00", name="Time (mm:ss)"),
}


@pytest.mark.parametrize("form", SAME)
def test_files_as_people_save_them(load, form):
    assert_as_clean(load(SAME[form]))


@pytest.mark.parametrize(
    ("name", "m_s"),
    [("v [m/s]", 10), ("cycMps", 10), ("Speed MPH", 4.4704), ("n (1/min)", math.pi / 30), ("w_rad_s", 1)],
)
def test_units_in_the_header(load, name, m_s):
    assert load(f"t,{name}\n0,0\n1,10\n", None, None, 0.1).speed_m_s[1] == pytest.approx(m_s)


def test_options_settle_what_is_open(load):
    assert_as_clean(load(BODY, None, "KPH"))
    two = "time_s,a,b\n" + BODY.replace(",", ",7,")
    assert_as_clean(load(two, "B", "km/h"))
    assert_as_clean(load(BODY.replace(",", ",7,"), "3", "km/h"))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("time_s,speed\n" + BODY, (), "unit of 'speed'. Add --speed-unit"),
        ("time_s,speed_mm_s\n" + BODY, (), "--speed-unit"),
        (BODY, (), "--speed-unit"),
        (CLEAN, (None, "mph"), "in km/h, but --speed-unit says mph"),
        (CLEAN, (None, "knots"), "not a speed unit"),
        (CLEAN, ("v",), "none of its speed columns: 'speed_kmh'"),
        (
            "t,set_kmh,actual_kmh\n0,0,0\n1,2,3\n",
            (),
            "'set_kmh', 'actual_kmh'. Choose one with --speed-column",
        ),
        ("time_s,speed_kmh\n0,0\n1,3,6\n2,4\n", (), "line 3 has 3 values"),
        ("time_s,speed_kmh\n0,0,0\n1,3,6\n2,4,5\n", (), "line 2 has 3 values"),
        (CLEAN.replace("0,0\n1", "O,0\n1"), (), "line 2: 'O' is not a time"),
        (BODY.replace("3.6", "n/a") + "1201,0\n", (None, "km/h"), "line 2: 'n/a' is not a speed"),
        (CLEAN.replace("2.5", "#DIV/0!"), (), "line 4: '#DIV/0!' is not a time"),
        (CLEAN.replace("1200", "#N/A"), (), "line 5: '#N/A' is not a time"),
        (CLEAN.replace("3.6", ""), (), "line 3: the speed is empty"),
        (CLEAN.replace("3.6", "1e999"), (), "line 3: '1e999' is not a speed"),
        (CLEAN.replace("3.6", "3.6 mph"), (), "line 3: '3.6 mph' is in mph"),
        (CLEAN.replace("3.6", "36000"), (), "line 3: the speed is over the limit"),
        (CLEAN.replace("2.5", "0.5"), (), "line 4: time goes back"),
        (CLEAN.replace("2.5", "1"), (), "line 4: a second speed"),
        (CLEAN.replace("1200", "1e9"), (), "line 5: the time is over the limit"),
        ("t;rpm\n0;0\n1;1.500\n", (None, None, 0.1), "line 3: '1.500' may be a decimal number or thousands"),
        ("t,rpm\n0,0\n1,1500\n", (), "needs a rig"),
        (stamped("0:00", "0:01", "0:02", "20:00"), (), r"Add \(mm:ss\)"),
        (stamped(45323.5, 45323.50001, 45323.50002, 45323.51), (), "time_days"),
        ("speed_kmh\n0\n1\n2\n", (), "needs a time column"),
        ("time_s,speed_kmh\n0,0\n", (), "only one row"),
        ("time_s,speed_kmh\n", (), "no row of numbers"),
        ("", (), "empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", (), "neither text nor a spreadsheet"),
        (b"PK\x03\x04 cut off", (), "cannot be read as a spreadsheet"),
        pytest.param("0," * 40_000, (), "line 1 is over the limit", id="one long line"),
        pytest.param("\n" * (cells.ROWS_MAX + 1), (), "more than 4,000,000 rows", id="too many rows"),
    ],
)
def test_what_is_wrong_or_open_is_named(load, content, options, message):
    with pytest.raises(BadInput, match=message):
        load(content, *options)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(10**11)
    with pytest.raises(BadInput, match="limit of 100 MB"):
        load_speed_trace(str(tmp_path / "huge.csv"))


@given(st.lists(st.sampled_from([*'01259,,.;:\t \n\n\n"#-e', "time", "km/h", "duration", "é"]), max_size=40))
def test_any_text_gives_a_sound_trace_or_a_message(load, pieces):
    for prefix in ("", "time,speed\n", "t;v\n0;0\n"):
        try:
            trace = load(prefix + "".join(pieces), None, "km/h")
        except BadInput:
            continue
        assert trace.time_s[0] == 0
        assert (np.diff(trace.time_s) > 0).all()
        assert np.isfinite(trace.speed_m_s).all()


def test_spreadsheets(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "traces.xlsx"
    book.active.append(["Notes on the bench"])
    start = datetime.datetime(2024, 1, 31, 23, 59, 59)

    def add_sheet(title, time):
        sheet = book.create_sheet(title)
        for row in [
            ["Cycle 3"],
            [],
            ["Time", "Speed [km/h]"],
            *zip(map(time, TIME_S), SPEED_KMH, strict=True),
        ]:
            sheet.append(row)
        book.save(path)

    add_sheet("Stamps", lambda s: start + datetime.timedelta(seconds=s))
    assert_as_clean(load_speed_trace(str(path)))
    add_sheet("Spans", lambda s: datetime.timedelta(seconds=s))
    assert_as_clean(load_speed_trace(f"{path}#Spans"))
    with pytest.raises(BadInput, match="several sheets hold numbers: Stamps, Spans"):
        load_speed_trace(str(path))
    book["Spans"]["XFD1000000"] = 1
    book.save(path)
    with pytest.raises(BadInput, match="span more than"):
        load_speed_trace(str(path))


@pytest.mark.parametrize(
    ("name", "options", "figures"),
    [
        ("epa_uddscol.txt", (), (1369, 91.25, 11.990)),
        ("fastsim_wltc_3b.csv", (), (1800, 131.3, 23.266)),
        ("carculator_car.csv", ("WLTC", "km/h"), (1800, 131.3, 23.262)),
        ("segments_nedc.csv", (None, "km/h"), (1180, 120, 11.022)),
        ("carculator_car.csv", (), "'WLTC', .*'SORT 3'.*--speed-column.*--speed-unit"),
        ("segments_nedc.csv", (), "--speed-unit"),
        ("epa_j1015col.txt", (), "line 235: time goes back"),
    ],
)
def test_published_files(shared, name, options, figures):
    path = str(shared / "cycles/as-found" / name)
    if isinstance(figures, str):
        with pytest.raises(BadInput, match=figures):
            load_speed_trace(path, *options)
    else:
        trace = load_speed_trace(path, *options)
        assert (trace.duration_s, trace.top_speed_kmh, trace.distance_km) == pytest.approx(figures, abs=1e-3)
