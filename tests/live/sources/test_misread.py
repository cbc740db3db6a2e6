"""Ledgers that read a file's times otherwise. The checksums are those that release 0.1.0 stored."""

import datetime as dt

import pytest

from simduct import InputError
from simduct.live.definition.stream import Stream
from simduct.live.sources.events import Malformed
from simduct.live.sources.opening import open_readers
from simduct.live.sources.source import Source


def night(*clocks):
    return [f"2024-10-27 {clock}" for clock in clocks]


def stored(events, checksum, malformed=0):
    return {"events": events, "malformed": malformed, "checksum": checksum, "unfinished": None}


@pytest.fixture
def resume(tmp_path):
    """Returns the times that follow a position, in UTC, and the position after them."""

    def resume(heading, lines, position, aside=(), **options):
        rows = "".join(f"{line},0.{k}\n" for k, line in enumerate(lines))
        (file := tmp_path / "events.csv").write_text(f"{heading},x\n{rows}")
        (reader,) = open_readers(Source(file, **options), Stream(["x"]))
        reader.seek(position, aside)
        events, bad = reader.read(99)
        assert bad == []
        times = [f"{dt.datetime.fromtimestamp(time, dt.UTC):%d %H:%M}" for time in events.times]
        return times, reader.position

    return resume


def test_a_file_that_was_read_rightly_goes_on(resume):
    assert resume("time", night("05:00", "06:00", "07:00"), stored(2, 2074016444))[0] == [
        "27 07:00"
    ]


def test_a_ledger_that_is_past_a_repeated_hour_goes_on(resume, caplog):
    lines = night("01:00", "02:00", "02:00", "03:00", "04:00")
    assert resume("time", lines, stored(4, 176322515))[0] == ["27 04:00"]
    assert "repeats" in caplog.text


def test_a_ledger_that_comes_to_a_repeated_hour(resume):
    lines, position = night("01:00", "02:00", "02:00", "03:00"), stored(2, 530984212)
    with pytest.raises(InputError, match=r"repeats.*--zone"):
        resume("time", lines, position)
    assert resume("time", lines, position, zone="UTC")[0] == ["27 02:00", "27 03:00"]
    with pytest.raises(
        InputError, match=r"took row 3 for 2024-10-27 02:00 UTC.*Start a new ledger"
    ):
        resume("time", lines, position, zone="Europe/Berlin")


@pytest.mark.parametrize(
    ("heading", "lines", "position", "options", "expected"),
    [
        (
            "Date,Hour",
            [f"2024-01-13,{hour:02}:00" for hour in range(9, 13)],
            stored(2, 3877947811),
            {},
            ["13 11:00", "13 12:00"],
        ),
        (
            "time",
            night("01:00", "02:00", "03:00", "04:00"),
            stored(2, 530984212),
            {"zone": "America/New_York"},
            ["27 07:00", "27 08:00"],
        ),
        (
            "time",
            [
                *night("21:00-22:00", "22:00-23:00", "23:00-24:00"),
                "2024-10-29 00:00-01:00",
                "2024-10-29 01:00-02:00",
            ],
            stored(2, 1189290918, malformed=1),
            {"aside": [Malformed(4, "", "2024-10-27 23:00-24:00,0.2")]},
            ["29 00:00", "29 01:00"],
        ),
    ],
    ids=["a column of hours", "a zone", "intervals"],
)
def test_new_events_get_their_true_times(resume, heading, lines, position, options, expected):
    first, position = resume(heading, lines[:-1], position, **options)
    assert first + resume(heading, lines, position, **options)[0] == expected
    with pytest.raises(InputError, match="not what was read before"):
        resume(heading, [lines[0].replace("2024", "2023"), *lines[1:]], position, **options)


@pytest.mark.parametrize(
    ("lines", "checksum", "taken"),
    [
        (["2024011309", "2024011310", "2024011311"], 1689301850, "2034-02-20"),
        (night("09:00-10:00", "10:00-11:00", "11:00-12:00"), 1634544228, "2024-10-27 21:00"),
    ],
)
def test_a_ledger_whose_clock_ran_ahead_is_told_why_it_cannot_go_on(resume, lines, checksum, taken):
    assert resume("time", lines[:2], stored(2, checksum))[0] == []
    with pytest.raises(InputError, match=f"another reading of the times.*took row 3 for {taken}"):
        resume("time", lines, stored(2, checksum))


def test_a_row_at_24_that_was_set_aside_stays_so(resume):
    lines = [*night("22:00", "23:00", "24:00"), "2024-10-28 01:00", "2024-10-28 24:00"]
    aside = [Malformed(4, "", "2024-10-27 24:00,0.2")]
    assert resume("time", lines, stored(3, 207810844, malformed=1), aside)[0] == ["29 00:00"]


def test_a_ledger_goes_on_beside_a_column_of_zones(resume):
    lines = [f"{time},Europe/Berlin" for time in night("05:00", "06:00", "07:00")]
    assert resume("time,timezone", lines, stored(2, 2074016444))[0] == ["27 07:00"]


def test_a_changed_file_is_named_as_such_after_a_position_of_the_earlier_reading(resume):
    position = stored(2, 2074016444) | {"misread": 2}
    with pytest.raises(InputError, match="its first 2 rows are not those that were read"):
        resume("time", night("05:00", "06:30", "07:00"), position)
