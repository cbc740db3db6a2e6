import numpy as np
import pytest

from simduct import InputError, Signal
from simduct.fit.logs import read_log
from simduct.fit.recordings import Recordings

LAYOUT = Recordings(1.0, {"level": Signal("m")}, {"flow": Signal("L/s")}, {}, ["level"], ())
ROWS = [(0, 10), (1, 20), (3, 30), (6, 40)]


def read(folder, lines, **headings):
    (folder / "log.csv").write_text("\n".join(lines))
    stretches = read_log(folder / "log.csv", LAYOUT, headings).stretches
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


def test_gaps_restarts_and_labels_begin_new_stretches(tmp_path):
    times, labels = [0, 1, 2, 50, 51, 0, 1, 2, 3], "aaaaaaabb"
    rows = [f"{time},{k},0,{labels[k]}" for k, time in enumerate(times)]
    found = read(tmp_path, ["t,level,flow,episode", *rows])
    assert [level for level, _ in found] == [[0, 1, 2], [3, 4], [5, 6], [7, 8]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["when,level,flow", "0,0,0"], "--column time=HEADING"),
        (["time,level,flow", "0,0,0", "100,0,0"], "a sample every 100 s"),
        (["time,level,flow", "0,0,0", "0,0,0"], "does not advance"),
        (["time,level,flow", "10:00,0,0", "later,0,0"], 'line 3 of "time"'),
        (["time,level,flow", "45717.1,0,0", "45717.2,0,0"], "not in seconds"),
        (["time,level,flow", "0,,0", "1,,0"], '"level" has no numbers'),
        (["time,level [V],flow", "0,0,0"], "level"),
    ],
)
def test_what_cannot_be_used_is_named(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, lines)
