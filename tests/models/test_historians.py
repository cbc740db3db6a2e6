"""Tables and logs as a plant's historian exports them, and headings in capitals."""

import gzip

import numpy as np
import pytest

from simduct import InputError, Signal, read_table
from simduct.fit.logs import read_log
from simduct.fit.recordings import Recordings
from simduct.io.tables.sheet import Sheet


@pytest.fixture
def save(tmp_path):
    def save(*lines):
        (file := tmp_path / "export.csv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
        return file

    return save


@pytest.mark.parametrize(
    ("heading", "stamp"),
    [
        ("Timestamp", "2024-03-01 10:0{}:00"),
        ("Timestamp", "01-Mar-24 10:0{}:00.000"),
        ("Timestamp", "3/1/2024 10:0{}:00 AM"),
        ("Timestamp", "2024-03-01T10:0{}:00+01:00"),
        ("Timestamp", "Mar 1 10:0{}:00"),
        ("Timestamp", "10:0{}:00"),
        ("Date,Timestamp", "13.03.2024,10:0{}"),
    ],
)
def test_timestamps_count_from_the_earliest(save, heading, stamp):
    file = save(f"{heading},FLOW [L/MIN]", *(f"{stamp.format(k)},{6 * k}" for k in (7, 4, 3, 2)))
    assert read_table(file, "Flow", "L/s", over={"Timestamp": "s"})(90) == pytest.approx(0.35)
    assert read_table(file, "Flow", "L/s", over={"Timestamp": "min"})(5) == pytest.approx(0.7)
    with pytest.raises(InputError, match=r"timestamps .* cannot be converted"):
        read_table(file, "Flow", "L/s", over={"Timestamp": "m"})


def test_dates_that_could_be_read_two_ways_are_refused(save):
    file = save("Day,x", "01/02/2024,0", "01/03/2024,1")
    with pytest.raises(InputError, match="day_first="):
        read_table(file, "x", "", over={"Day": "day"})
    assert read_table(file, "x", "", over={"Day": "day"}, day_first=True)(14.5) == 0.5


@pytest.mark.parametrize(
    ("stamps", "hours"),
    [
        (["02/28  23:00:00", "02/28  24:00:00", "03/01  01:00:00"], [0, 1, 2]),
        (["Feb 28 23:00", "Feb 29 00:00", "Mar 1 00:00"], [0, 1, 25]),
        (["31 Dec 22:00", "31 Dec 23:00", "1 Jan 00:00"], [0, 1, 2]),
        (["Jan 1 01:00", "Jan 1 00:00", "Dec 31 23:00"], [2, 1, 0]),
        (["Dec 31 00:00", "Jan 1 00:00", "Feb 29 00:00"], [0, 24, 60 * 24]),
        (["Jan 1 00:00", "Jan 2 00:00", "Dec 31 00:00"], [0, 24, 364 * 24]),
    ],
)
def test_timestamps_without_a_year_gain_no_leap_day_and_pass_new_year(save, stamps, hours):
    file = save("time,x", *(f"{stamp},{hour}" for stamp, hour in zip(stamps, hours, strict=True)))
    table = read_table(file, "x", "", over={"time": "h"})
    assert [table(hour) for hour in hours] == pytest.approx(hours)


def test_timestamps_without_a_year_are_refused_near_a_clock_change(save):
    file = save("time,x", "Mar 31 01:00,0", "Mar 31 03:00,1")
    with pytest.raises(InputError, match="has no years"):
        read_table(file, "x", "", over={"time": "h"}, zone="Europe/Berlin")
    file = save("time,x", "May 31 01:00,0", "May 31 03:00,1")
    assert read_table(file, "x", "", over={"time": "h"}, zone="Europe/Berlin")(2) == 1


def test_a_spreadsheets_days_are_not_taken_for_seconds(save):
    with pytest.raises(InputError, match="spreadsheet's days"):
        read_table(save("Timestamp,x", "45365.5,0", "45366,1"), "x", "", over={"Timestamp": "s"})


def test_a_zone_makes_the_clock_change_count(save):
    file = save("time,x", "2024-03-31 01:00,0", "2024-03-31 03:00,1", "2024-03-31 04:00,2")
    assert read_table(file, "x", "", over={"time": "h"}, zone="Europe/Berlin")(1) == 1


@pytest.mark.parametrize(
    ("heading", "good", "bad"),
    [
        ("x", "{}", "Bad"),
        ("x", "{}", "I/O Timeout"),
        ("x", "{}", "Bad Input"),
        ("x", "{}", ""),
        ("x,Quality", "{},Good", "0,Bad (Comm Failure)"),
        ("x,Quality", "{},192", "0,24"),
        ("x,Status", "{},OK", "0,Uncertain"),
        ("y,Quality,x,Quality", "9,Bad,{},Good", "9,Good,0,Bad"),
        ("x,y,y_Quality,x_Quality", "{},9,Bad,Good", "0,9,Good,Bad"),
    ],
)
def test_a_bad_sample_is_no_value(save, caplog, heading, good, bad):
    rows = [f"2024-03-01 10:00:0{k},{bad if k == 3 else good.format(k)},1" for k in range(7)]
    file = save(f"time,{heading},u", *rows)
    assert read_table(file, "x", "", over={"time": "s"})(3) == pytest.approx(3)
    assert "in 1 of 7 rows, first in line 5" in caplog.text
    layout = Recordings(1.0, {"x": Signal("")}, {"u": Signal("")}, {}, ["x"], ())
    (stretch,) = read_log(file, layout, {}).stretches
    np.testing.assert_allclose(stretch.signals["x"], range(7))


def test_other_words_and_other_qualities_are_not_taken_for_a_status(save):
    with pytest.raises(InputError, match='line 3 of "x" is "Open"'):
        read_table(save("t,x", "0,1", "1,Open"), "x", "", over={"t": "s"})
    assert read_table(save("t,x,quality", "0,1,0", "1,2,0.9"), "x", "", over={"t": "s"})(1) == 2


def value(save, heading, unit, cell="2", name=None):
    name = name or heading.split("[")[0].split("(")[0].strip()
    sheet = Sheet(save(f"k;{heading}", f"1;{cell}"), [name])
    return sheet.numbers(sheet.column(name), unit)[0]


@pytest.mark.parametrize(
    ("heading", "unit", "factor"),
    [
        ("GAP [MM]", "m", 1e-3),
        ("Gap(MM)", "m", 1e-3),
        ("GAP (M)", "mm", 1e3),
        ("POWER [KW]", None, 1e3),
        ("SPEED [RPM]", "rps", 1 / 60),
        ("TEMP [DEGC]", "degC", 1),
        ("TIME [S]", "ms", 1e3),
        ("TIME [MS]", "s", 1e-3),
        ("TORQUE [NM]", "mN*m", 1e3),
        ("VOLTAGE [KV]", "V", 1e3),
        ("FLOW [M3/H]", "L/h", 1e3),
        ("PRESSURE [MBAR]", "Pa", 100),
        ("FIELD [T]", None, 1),
        ("CURRENT [MA]", "mA", 1),
        ("POWER [MW]", "MW", 1),
        ("POWER [MW]", "kW", 1e3),
        ("POWER [MW]", None, 1e6),
        ("Power [MW]", "kW", 1e3),
        ("P [MW]", "kW", 1e3),
    ],
)
def test_a_unit_in_capitals_is_the_one_that_fits(save, heading, unit, factor):
    assert value(save, heading, unit) == pytest.approx(2 * factor)


@pytest.mark.parametrize(
    ("heading", "unit"),
    [
        ("CURRENT [MA]", "A"),
        ("VOLTAGE [MV]", None),
        ("Pressure [MPA]", "Pa"),
        ("FREQUENCY (MHZ)", "Hz"),
        ("GAP [MM]", None),
    ],
)
def test_capitals_that_leave_two_readings_are_refused(save, heading, unit):
    with pytest.raises(InputError, match=r"in capitals, so .* may be"):
        value(save, heading, unit)


@pytest.mark.parametrize(
    "bracket",
    ["milimeter", "mm.", "mm avg", "mmrms", "0.1mm", "x1000", "10^-3", "1e-3", "毫米", "мм"],
)
def test_a_bracket_that_may_change_the_scale_is_never_passed_over(save, bracket):
    for heading, name in [(f"gap({bracket})", "gap"), (f"gap ({bracket})",) * 2]:
        with pytest.raises(InputError, match="looks like a unit"):
            value(save, heading, "m", name=name)


@pytest.mark.parametrize("heading", ["gap / mm", "gap [mm] max", "gap in mm", "gap, mm"])
def test_a_unit_elsewhere_in_a_heading_counts(save, heading):
    assert value(save, heading, "m", name=heading) == pytest.approx(2e-3)


@pytest.mark.parametrize("heading", ["V(n001)", "V(out)", "V(10)", "V(100)", "V(a,b)"])
def test_a_node_is_no_unit(save, heading):
    assert value(save, heading, "mV", name=heading) == 2


def test_a_suffix_in_a_table(save):
    assert value(save, "vol", "", "3B") == 3e9
    assert value(save, "x", "K", "300K") == value(save, "temp", None, "300K") == 300
    for cell, unit in [("5M", "m"), ("2m", "H"), ("2m", ""), ("60.58K", None), ("5K", "ohm")]:
        with pytest.raises(InputError, match=f'line 2 of "x" is "{cell}"'):
            value(save, "x", unit, cell)
