import dataclasses

import numpy as np
import pytest

from simduct import InputError, Signal
from simduct.fit.logs import read_log
from simduct.fit.recordings import Recordings

LAYOUT = Recordings(1.0, {"level": Signal("m")}, {"flow": Signal("L/s")}, {}, ["level"], ())
ROWS = [(0, 10), (1, 20), (3, 30), (6, 40)]


def read(folder, lines, layout=LAYOUT, **headings):
    (folder / "log.csv").write_text("\n".join(lines), "utf-8")
    stretches = read_log(folder / "log.csv", layout, headings).stretches
    return [(s.signals["level"].tolist(), s.signals["flow"][1:].tolist()) for s in stretches]


@pytest.mark.parametrize(
    "times",
    [
        ["0", "1", "2", "3"],
        ["100.02", "100.97", "102.05", "103"],
        ["0ms", "1000ms", "2 s", "3 s"],
        [f"2025-03-01T10:00:0{k}Z" for k in range(4)],
        [f"1 Mar 2025 10:00:0{k} AM" for k in range(4)],
        ["23:59:58", "23:59:59", "00:00:00", "00:00:01"],
        ["11:59:58 PM", "11:59:59 PM", "12:00:00 AM", "12:00:01 AM"],
        ["47:59:58", "47:59:59", "48:00:00", "48:00:01"],
        ["00:58.500", "00:59.500", "01:00.500", "01:01.500"],
        ["59:58.0", "59:59.0", "00:00.0", "00:01.0"],
        ["59:58.0", "59:59.0", "1:00:00.0", "1:00:01.0"],
        [
            "01.03.2025 23:59:58",
            "01.03.2025 23:59:59",
            "02.03.2025 00:00:00",
            "02.03.2025 00:00:01",
        ],
        [
            "03/01/2025 23:59:58",
            "03/01/2025 23:59:59",
            "03/02/2025 00:00:00",
            "03/02/2025 00:00:01",
        ],
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_rows_input_leads_to_the_next_rows_output(tmp_path, times, order):
    rows = [f"{time},{level},{flow}" for time, (level, flow) in zip(times, ROWS, strict=True)]
    assert read(tmp_path, ["time,level,flow", *rows[::order]]) == [([0, 1, 3, 6], [10, 20, 30])]


def test_faster_samples_are_brought_to_the_period(tmp_path):
    rows = [f"{k / 4},{k},{k % 2 + k // 4}" for k in range(9)]
    ((level, flow),) = read(tmp_path, ["clock,level,flow", *rows], time="clock")
    np.testing.assert_allclose([*level, *flow], [0, 4, 8, 0.5, 1.5])


@pytest.mark.parametrize(("unit", "period"), [("mm:ss", 1), ("hh:mm", 60)])
def test_a_heading_says_what_two_fields_count(tmp_path, unit, period):
    rows = [f"10:0{k},{level},{flow}" for k, (level, flow) in enumerate(ROWS)]
    layout = dataclasses.replace(LAYOUT, period=period)
    found = read(tmp_path, [f"time [{unit}],level,flow", *rows], layout)
    assert found == [([0, 1, 3, 6], [10, 20, 30])]


def test_samples_that_are_a_little_sparser_are_interpolated(tmp_path):
    rows = ["0,0,5", "1.5,3,5", "3,6,5"]
    assert read(tmp_path, ["time,level,flow", *rows]) == [([0, 2, 4, 6], [5, 5, 5])]


def test_a_signal_without_a_unit_is_read_in_si(tmp_path):
    layout = dataclasses.replace(LAYOUT, outputs={"level": Signal()})
    assert read(tmp_path, ["t,level [km],flow", "0,1,0", "1,2,0"], layout)[0][0] == [1000, 2000]


@pytest.mark.parametrize(
    "lines", [["t,T,flow", "0,7,0", "1,9,0"], ["date,T,flow", "9:00:00,7,0", "9:00:01,9,0"]]
)
def test_a_column_called_capital_t_is_not_the_time(tmp_path, lines):
    assert read(tmp_path, lines, level="T") == [([7, 9], [0])]


def test_interleaved_episodes_are_told_apart(tmp_path):
    rows = [f"{k},{k + 10 * run},0,{run}" for k in range(3) for run in range(2)]
    found = read(tmp_path, ["t,level,flow,run", *rows], episode="run")
    assert [level for level, _ in found] == [[0, 1, 2], [10, 11, 12]]
    with pytest.raises(InputError, match="--columns episode=HEADING"):
        read(tmp_path, ["t,level,flow,run", *rows])


def test_gaps_restarts_and_labels_begin_new_stretches(tmp_path):
    times, labels = [0, 1, 2, 50, 51, 0, 1, 2, 3], [*"aaaaaaa", "b 1", "b\u00a01"]
    rows = [f"{time},{k},0,{labels[k]}" for k, time in enumerate(times)]
    found = read(tmp_path, ["t,level,flow,episode", *rows])
    assert [level for level, _ in found] == [[0, 1, 2], [3, 4], [5, 6], [7, 8]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["when,level,flow", "0,0,0"], "--columns time=HEADING"),
        (["time,level,flow", "0,0,0", "100,0,0"], "a sample every 100 s"),
        (["time,level,flow", "0,0,0", "0,0,0"], "does not advance"),
        (["time,level,flow", "10:00,0,0", "10:01,0,0"], r"time \[mm:ss\]"),
        (["time,level,flow", "10:00,0,0", "later,0,0"], 'line 3 of "time"'),
        (["time,level,flow", "45717.1,0,0", "45717.2,0,0"], "not in seconds"),
        (["time,level,flow", "0,,0", "1,,0"], '"level" has no numbers'),
        (["time,level [V],flow", "0,0,0"], "level"),
    ],
)
def test_what_cannot_be_used_is_named(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, lines)
