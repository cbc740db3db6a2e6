"""Known moments are written as exports spell them, and must be read back."""

import datetime as dt
import json
import random
import zoneinfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from simduct import InputError
from simduct.io.times import zones
from simduct.io.times.arrivals import Arrivals
from simduct.io.times.column import read_times
from simduct.live.definition.stream import Stream
from simduct.live.sources.events import KNOWN
from simduct.live.sources.opening import open_readers
from simduct.live.sources.source import Source

BERLIN, NEW_YORK = "Europe/Berlin", "America/New_York"
HOUR = 3600
STREAM = Stream(["x"], key="key", key_optional=True, delay=0)


def utc(text):
    return dt.datetime.fromisoformat(f"{text}+00:00").timestamp()


def local(moment, zone):
    return dt.datetime.fromtimestamp(moment, zoneinfo.ZoneInfo(zone))


# The moments at which clocks went back, and forward.
AUTUMN = {
    BERLIN: utc("2024-10-27 01:00"),
    NEW_YORK: utc("2024-11-03 06:00"),
    "Europe/London": utc("2023-10-29 01:00"),
    "Australia/Lord_Howe": utc("2024-04-06 15:00"),
    "America/Santiago": utc("2024-04-07 03:00"),
    "America/Havana": utc("2024-11-03 05:00"),
}
SPRING = {BERLIN: utc("2024-03-31 01:00"), NEW_YORK: utc("2024-03-10 07:00")}


@pytest.fixture
def load(tmp_path):
    """Returns the events and malformed rows of lines, each of which gets its number as `x`."""

    def load(heading, lines, **options):
        text = "".join(f"{line},{k}\n" for k, line in enumerate(lines))
        (file := tmp_path / "events.csv").write_text(f"{heading},x\n{text}", encoding="utf-8")
        return open_readers(Source(file, **options), STREAM)[0].read(10**6)

    return load


@pytest.fixture
def times(load):
    """Returns the time of each line."""

    def times(*arguments, **options):
        events, bad = load(*arguments, **options)
        assert bad == []
        return events.times[np.argsort(events.numbers["x"])].tolist()

    return times


def hour_ending(at):
    return f"{at:%m/%d/%Y},{at.hour + 1:02}:00"


def interval(form, end_form=None, dash=" - "):
    def spell(at):
        end = dt.datetime.fromtimestamp(at.timestamp() + HOUR, at.tzinfo)
        return f"{at:{form}}{dash}{end:{end_form or form}}"

    return spell


def to_24(at):
    if at.hour:
        return f"{at:%Y-%m-%d,%H:%M}"
    return f"{at - dt.timedelta(days=1):%Y-%m-%d},24:00"


FULL_WIDTH = str.maketrans("0123456789:", "".join(map(chr, range(0xFF10, 0xFF1B))))
SPELLINGS = [
    *(("time", form) for form in ("%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.000", "%Y%m%d%H")),
    *(("time", form) for form in ("%Y%m%d%H%M", "%Y%m%d%H%M%S000", "%Y%m%d %H%M%S", "%Y%m%dT%H")),
    *(("time", form) for form in ("%d.%m.%Y %H:%M", "%d.%m.%Y %H.%M", "%m/%d/%Y %I:%M:%S %p")),
    *(("time", form) for form in ("%d-%b-%y %H:%M:%S", "%d-%b-%y %I.%M.%S.000000 %p")),
    *(("time", form) for form in ("%Y.%m.%d %H:%M", "%Y/%m/%d %H:%M:%S", "%d/%m/%Y %Hh%M")),
    *(("time", form) for form in ("%Y-%m-%d-%H.%M.%S.000000", "%d.%m.%Y - %H:%M", "%Y-%m-%d %H")),
    *(("time", form) for form in ("%Y-%m-%d %H:%M %Z", "%a %b %d %H:%M:%S %Z %Y")),
    *(("time", form) for form in ("%Y-%m-%d %H:%M:%S%z", "%Y-%m-%d %H:%M:%S %z %Z")),
    ("time", "%a %b %d %Y %H:%M:%S GMT%z (Central European Standard Time)"),
    ("time", lambda at: at.isoformat(" ", "minutes")),
    ("time", lambda at: f"{at.isoformat()}[{at.tzinfo}]"),
    *(("time", form) for form in ("%Y年%m月%d日 %H:%M", "%Y年%-m月%-d日%-H时%M分")),
    *(
        ("time", form)
        for form in ("%Y年%-m月%-d日(土) %-H時%M分%S秒", "%Y년 %-m월 %-d일 %-H시 %M분")
    ),
    ("time", lambda at: f"{at:%Y年%m月%d日 %H:%M}".translate(FULL_WIDTH)),
    ("time", lambda at: f"{at:%Y. %-m. %-d.} {'오후' if at.hour > 11 else '오전'} {at:%-I:%M:%S}"),
    ("time", lambda at: f"{at:%Y/%-m/%-d} {'下午' if at.hour > 11 else '上午'}{at:%-I:%M}"),
    *(("Date,Hour", form) for form in ("%Y-%m-%d,%H:%M", "%Y-%m-%d,%-H", "%Y%m%d,%H")),
    *(("Date,Hour", form) for form in ("%d.%m.%Y 00:00:00,%H", "%Y年%m月%d日,%-H时")),
    *(("Date,Time", form) for form in ("%Y-%m-%d,%-H", "%Y%m%d,%H%M%S", "%m/%d/%Y,%-I:%M %p")),
    *((heading, "%Y-%m-%d,%-H") for heading in ("date,hr", "timestamp,hour")),
    *((heading, "%Y-%m-%d,%H:%M") for heading in ("Date,Slot", "Date,Order Time")),
    ("Date,Time", "%Y-%m-%d,1899-12-30 %H:%M:%S"),
    ("time", "%Y-%m-%d_%H-%M-%S"),
    ("time", interval("%Y-%m-%d %-I:%M %p", "%-I:%M %p")),
    ("Date,Start", "%b %-d %Y,%-I:%M %p"),
    *(("Year,Month,Day,Hour", form) for form in ("%Y,%-m,%-d,%-H", "%Y,%b,%d,%H:%M")),
    ("year,month,day,hour,minute", "%Y,%m,%d,%H,%M"),
    ("year,month,day,time", "%Y,%m,%d,%H:%M"),
    ("date,time", to_24),
    ("DeliveryDate,HourEnding", hour_ending),
    ("Date,HE", lambda at: f"{at:%Y-%m-%d},HE{at.hour + 1:02}"),
    ("Date,Hour", lambda at: f"{at:%Y-%m-%d},{at.hour + 1}"),
    ("Date,Hours", interval("%d-%m-%Y,%H", "%H")),
    ("Date,Time", interval("%Y-%m-%d,%H:%M", "%H:%M", "-")),
    *(("time", interval("%Y-%m-%d %H:%M", "%H:%M", dash)) for dash in ("-", " - ", "\u2013", "~")),
    ("time", lambda at: f"{at:%Y-%m-%d %H}:00-{at.hour + 1:02}:00"),
    ("time", interval("%Y-%m-%d %H", "%H", "-")),
    *(("time", interval("%d.%m.%Y %H:%M", dash=dash)) for dash in (" - ", "-", " bis ")),
    ("time", interval("%d/%m/%Y %H:%M:%S (%Z)")),
    ("time", interval("%Y-%m-%dT%H:%M%z", dash="/")),
]


@pytest.mark.parametrize(("heading", "form"), SPELLINGS)
def test_hours_across_a_clock_change(times, heading, form):
    spell = form if callable(form) else lambda at: at.strftime(form)
    for zone in (BERLIN, NEW_YORK):
        for change in (AUTUMN[zone], SPRING[zone]):
            moments = [change + HOUR * k for k in range(-40, 40)]
            lines = [spell(local(moment, zone)) for moment in moments]
            order = {"day_first": lines[0][:2] == f"{local(moments[0], zone):%d}"}
            assert times(heading, lines, zone=zone, **order) == moments, (zone, lines[38:42])


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M"])
@pytest.mark.parametrize("start", range(24))
def test_intervals_are_told_from_offsets(form, start):
    day = dt.datetime(2024, 1, 13, start, tzinfo=dt.UTC)
    for step in (900, HOUR):
        ats = [day + dt.timedelta(seconds=step * k) for k in range(3)]
        cells = [f"{at:{form}}-{at + dt.timedelta(seconds=step):%H:%M}" for at in ats]
        read = read_times(cells, where="a file")
        assert read.seconds.tolist() == [at.timestamp() for at in ats]
        assert (read.ends - read.seconds).tolist() == [step] * 3
        read = read_times([f"{at:{form}}-05:00" for at in ats], where="a file")
        assert read.seconds.tolist() == [at.timestamp() + 5 * HOUR for at in ats]
        assert read.ends is None


def test_what_may_be_an_interval_or_an_offset(times):
    cells, one = ["2024-01-13 01:00-05:00", "2024-01-14 01:00-05:00"], utc("2024-01-13 01:00")
    with pytest.raises(InputError, match="may be an interval, or a time and its offset"):
        times("time", cells)
    assert "may be an interval" in read_times(cells).why(0, cells[0])
    assert times("time", cells, zone="UTC")[0] == one
    assert times("time", cells, zone=NEW_YORK)[0] == one + 5 * HOUR
    for cell in ("2024-01-13T01:00-05:00", "2024-01-13 01:00:00-05:00", "2024-01-13 01:00 -05:00"):
        assert times("time", [cell]) == [one + 5 * HOUR]
    assert times("time", ["2024-01-13 09:30-05:00"]) == [utc("2024-01-13 14:30")]


@pytest.mark.parametrize("step", [900, HOUR])
@pytest.mark.parametrize("end_form", ["%H:%M", "%d.%m.%Y %H:%M", "%d.%m.%Y %H:%M (%Z)"])
def test_intervals_end_where_the_next_begins(step, end_form):
    for change in (AUTUMN[BERLIN], SPRING[BERLIN]):
        moments = np.arange(change - 4 * HOUR, change + 4 * HOUR, step)
        starts = [local(moment, BERLIN) for moment in moments]
        exact = [local(moment + step, BERLIN) for moment in moments]
        naive = [at + dt.timedelta(seconds=step) for at in starts]
        for ends in (exact, naive)[: 1 if "Z" in end_form else 2]:
            cells = [
                f"{a:%d.%m.%Y %H:%M} - {b:{end_form}}" for a, b in zip(starts, ends, strict=True)
            ]
            read = read_times(cells, "MTU (CET/CEST)", where="a file")
            assert (read.seconds.tolist(), read.ends.tolist()) == ([*moments], [*(moments + step)])


def arranged(rng, change, shift, layout):
    """Returns the moments and keys of a file's rows."""
    step = rng.choice([shift, shift // 2, 300, None])
    keys = "ABC"[: rng.randint(1, 3)]
    rows = []
    for key in keys:
        own = range(-4 * HOUR, 4 * HOUR, step) if step else rng.sample(range(-9000, 9000), 150)
        rows += [(change + since, key) for since in sorted(own)]
    if layout == "interleaved":
        rows.sort()
    if layout == "by day and key":
        rows.sort(key=lambda row: (row[0] >= change - 2 * HOUR, row[1], row[0]))
    return rows[::-1] if rng.random() < 0.3 else rows


@pytest.mark.parametrize("layout", ["interleaved", "grouped", "by day and key"])
@pytest.mark.parametrize("zone", AUTUMN)
def test_the_repeated_hour_in_any_layout(times, zone, layout):
    rng, shift = random.Random(zone + layout), HOUR // 2 if "Howe" in zone else HOUR
    for _ in range(2):
        rows = arranged(rng, AUTUMN[zone], shift, layout)
        lines = [f"{local(moment, zone):%Y-%m-%d %H:%M:%S},{key}" for moment, key in rows]
        options = {"sort": rng.random() < 0.5}
        assert times("time,key", lines, zone=zone, **options) == [moment for moment, _ in rows]
        with pytest.raises(InputError, match=r"repeats.*--zone"):
            times("time,key", lines, **options)
        lines = [f"{local(moment, 'UTC'):%Y-%m-%d %H:%M:%S},{key}" for moment, key in rows]
        assert times("time,key", lines, **options) == [moment for moment, _ in rows]


@pytest.mark.parametrize("step", [HOUR, 900])
@pytest.mark.parametrize("names", ["A", "AB"])
def test_a_growing_file_and_a_topic_read_as_the_whole_file(step, names):
    moments = np.repeat(AUTUMN[BERLIN] + np.arange(-3 * HOUR, 3 * HOUR, step), len(names)).tolist()
    cells = [f"{local(moment, BERLIN):%Y-%m-%d %H:%M}" for moment in moments]
    keys = list(names * len(moments))[: len(moments)]
    for cut in range(1, len(cells)):
        read = read_times(cells[:cut], zone=BERLIN, keys=keys[:cut], where="a file")
        assert read.seconds.tolist() == moments[:cut]
        for zone in (BERLIN, None):
            arrivals, got = Arrivals(), []
            for start, end in ((0, cut), (cut, len(cells))):  # All have arrived when it stops.
                arrivals.places = np.arange(start, len(cells))
                read = read_times(cells[start:], zone=zone, keys=keys[start:], arrivals=arrivals)
                got += read.seconds[: end - start].tolist()
                arrivals = Arrivals(0, json.loads(json.dumps(arrivals.state_before(end))))
                lost = np.flatnonzero(np.isnan(read.seconds))
                assert all("--zone" in read.why(row, "") for row in lost)
            second = [0 <= moment - AUTUMN[BERLIN] < HOUR for moment in moments]
            assert got == moments if zone else np.isnan(got).tolist() == second


def test_rows_that_are_a_little_late_keep_their_hour():
    rng = np.random.default_rng(0)
    moments = AUTUMN[BERLIN] + np.arange(-2 * HOUR, 2 * HOUR, 10) + rng.integers(-30, 30, 1440)
    cells = [f"{local(moment, BERLIN):%Y-%m-%d %H:%M:%S}" for moment in moments]
    for cut in (500, 700, 722, 900, 1082, 1440):
        read = read_times(cells[:cut], zone=BERLIN, where="a file")
        assert read.seconds.tolist() == moments[:cut].tolist()
    assert read_times(cells, zone=BERLIN, arrivals=Arrivals(60)).seconds.tolist() == [*moments]
    honest = [f"{local(moment, 'UTC'):%Y-%m-%d %H:%M:%S}" for moment in moments]
    for options in ({"where": "a file"}, {"arrivals": Arrivals(60)}):
        assert read_times(honest, **options).seconds.tolist() == moments.tolist()


@pytest.mark.parametrize("stray", [-2 * HOUR, HOUR, 5 * HOUR])
def test_one_wrong_clock_on_a_topic_misplaces_no_other_message(stray):
    moments = (AUTUMN[BERLIN] + np.arange(-2 * HOUR, 2 * HOUR, 600)).tolist()
    for at in range(1, len(moments)):
        ats = [local(moment, BERLIN) for moment in moments]
        ats.insert(at, ats[at] + dt.timedelta(seconds=stray))
        got = read_times([f"{each:%F %T}" for each in ats], zone=BERLIN).seconds.tolist()
        assert got[:at] + got[at + 1 :] == moments, at


def night(*clocks):
    return [f"2024-10-27 {clock}" for clock in clocks]


@pytest.mark.parametrize(
    ("clocks", "minutes"),
    [
        (["01:00", "2A:00", "2B:00", "03:00"], [-120, -60, 0, 60]),
        (["02:00 (CET)", "02:00 (CEST)", "02:30 MEZ"], [0, -60, 30]),
        (["01:00", "02:00", "03:00", "03:00", "04:00"], [-120, -60, 0, 60, 120]),
        (["02:30", "03:00", "02:30", "03:00", "03:30"], [-30, 0, 30, 60, 90]),
        (["01:10", "02:20", "02:15", "04:00"], [-110, -40, 15, 120]),
        (["01:50", "02:17", "02:17", "02:50", "02:05"], [-70, -43, -43, -10, 5]),
        (["01:00", "01:00", "02:00", "02:00", "02:00", "02:00"], [-120, -120, -60, -60, 0, 0]),
        (["03:00", "02:30", "02:00", "02:30", "02:00"], [60, 30, 0, -30, -60]),
    ],
    ids=["A and B", "names", "ends", "half ends", "sparse", "ties", "two an hour", "newest first"],
)
def test_the_night_of_the_change(times, clocks, minutes):
    assert times("time", night(*clocks), zone=BERLIN) == [AUTUMN[BERLIN] + 60 * m for m in minutes]
    if len(set(clocks)) < len(clocks) or not clocks[1][-1].isdigit() or "2A:00" in clocks:
        with pytest.raises(InputError, match="--zone"):
            times("time", night(*clocks))


def test_duplicates_stay_duplicates(times):
    for lines in (night("01:59", "02:00", "02:00", "02:01"), night("11:00", "12:00", "12:00")):
        assert times("time", lines) == [utc(line) for line in lines]
    lines = night("01:00", "02:00", "02:00", "03:00")
    for heading, options in (("time", {"zone": "UTC"}), ("time (UTC)", {})):
        assert times(heading, lines, **options) == [utc(line) for line in lines]
    cells, contents = night("01:00", "02:00", "02:00", "02:00", "03:00"), "abbcd"
    read = read_times(cells, zone=BERLIN, content=contents.__getitem__, where="a file")
    assert ((read.seconds - AUTUMN[BERLIN]) / HOUR).tolist() == [-2, -1, -1, 0, 1]


def test_an_order_that_settles_nothing_is_refused(times):
    moments = (AUTUMN[BERLIN] + np.arange(-12 * HOUR, 12 * HOUR, 900)).tolist()
    lines = [f"{local(moment, BERLIN):%Y-%m-%d %H:%M}" for moment in moments]
    shuffled = random.Random(0).sample(lines, len(lines))
    for order, cause in ((sorted(lines), "sorted by what"), (shuffled, "not in time order")):
        with pytest.raises(InputError, match=f"02:00 to 03:00.*{cause}"):
            times("time", order, zone=BERLIN, sort=True)
        with pytest.raises(InputError, match="--zone"):
            times("time", order, sort=True)
    read = read_times(night("01:00", "02:20", "02:15"), zone=BERLIN, arrivals=Arrivals())
    assert np.isnan(read.seconds[2])
    assert "occurs twice" in read.why(2, "")


def test_one_pass_alone_is_the_first_and_is_told(times, caplog):
    assert times("time", night("01:00", "02:00", "03:00"), zone=BERLIN)[1] == AUTUMN[BERLIN] - HOUR
    assert "taken for the first" in caplog.text


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        ("2024-03-31 02:30", "does not exist in Europe/Berlin"),
        ("2024-03-31 02:00 - 03:00", "does not exist"),
        ("2024-07-01 12:00 CET", "then called CEST"),
        ("2024-07-01 2B:00", "marked as a repeated hour"),
        ("2024-07-01 24:30", "not a time"),
        ("2024-07-01 12:00 - 2024-07-01 11:00", "ends after it starts"),
    ],
)
def test_a_time_that_cannot_be_is_named(load, cell, reason):
    events, bad = load("time", ["2024-03-31 01:00", cell, "2024-03-31 03:00"], zone=BERLIN)
    assert events.times.tolist() == [SPRING[BERLIN] - HOUR, SPRING[BERLIN]]
    assert [reason in row.reason for row in bad] == [True]


@pytest.mark.parametrize(
    ("heading", "period"), [("Hour", HOUR), ("Hora", HOUR), ("Settlement Period", 1800)]
)
def test_periods_that_are_counted_as_they_pass(times, heading, period):
    for change in (AUTUMN[BERLIN], SPRING[BERLIN]):
        moments = np.arange(change - 40 * HOUR, change + 40 * HOUR, period).tolist()
        ats = [local(moment, BERLIN) for moment in moments]
        since = [at.timestamp() - at.replace(hour=0, minute=0).timestamp() for at in ats]
        lines = [f"{at:%F},{s // period + 1:.0f}" for at, s in zip(ats, since, strict=True)]
        assert times(f"Date,{heading}", lines, zone=BERLIN) == moments
        if change == AUTUMN[BERLIN]:
            with pytest.raises(InputError, match=r"25 hours.*--zone"):
                times(f"Date,{heading}", lines)


def test_a_row_without_its_hour_is_not_at_midnight(load):
    events, bad = load("Date,Hour", ["2024-01-13,9", "2024-01-13,", "2024-01-13,9.5"])
    assert (len(events), len(bad)) == (1, 2)
    assert 'with the hour "9.5"' in bad[1].reason


def test_other_numberings_of_hours(times):
    def day(date, hours):
        return times("Date,Hour", [f"{date},{hour}" for hour in hours], zone=NEW_YORK)

    for hours in ([1, 2, 25, *range(3, 25)], [1, 2, "02X", *range(3, 25)]):
        assert day("2024-11-03", hours) == [AUTUMN[NEW_YORK] + HOUR * k for k in range(-2, 23)]
    spring = [SPRING[NEW_YORK] + HOUR * k for k in range(-2, 21)]
    assert day("2024-03-10", [1, *range(3, 25)]) == day("2024-03-10", range(1, 24)) == spring
    with pytest.raises(InputError, match="24 hours for 2024-11-03"):
        day("2024-11-03", range(1, 25))
    quarters = [f"01/13/2024,{hour},{k}" for hour in (9, 10) for k in (1, 2, 3, 4)]
    got = times("DeliveryDate,DeliveryHour,DeliveryInterval", quarters)
    assert got == [utc("2024-01-13 08:00") + 900 * k for k in range(8)]
    minutes = times("Date,Hour,Min", [f"2024-01-13,9,{k}" for k in (0, 15, 30, 45)])
    assert minutes == [utc("2024-01-13 09:00") + 900 * k for k in range(4)]
    assert times("Date,Hour,Min", ["2024-01-13,9,12"]) == [utc("2024-01-13 09:00")]
    named = times("Tag,hr", ["13.01.2024,9", "13.01.2024,10"], columns="date=Tag,hour=hr")
    assert named == [utc("2024-01-13 09:00"), utc("2024-01-13 10:00")]


@pytest.mark.parametrize(
    ("heading", "lines"),
    [
        ("date,hr", ["2024-01-13,3", "2024-01-14,1"]),
        ("date,lap time", ["2024-01-13,1:30", "2024-01-13,1:20", "2024-01-13,1:41"]),
        ("date,hours", ["2024-01-13,8", "2024-01-13,4", "2024-01-13,8"]),
        (
            "time,hour,day,month,year",
            ["2024-01-13 00:00,7,1,1,1999", "2024-01-13 09:00,7,1,1,1999"],
        ),
    ],
)
def test_columns_that_only_look_like_parts_of_the_time(times, heading, lines):
    expected = [dt.datetime.fromisoformat(line.split(",")[0]) for line in lines]
    assert times(heading, lines) == [at.replace(tzinfo=dt.UTC).timestamp() for at in expected]


@pytest.mark.parametrize(
    ("heading", "zone", "offset"),
    [
        *((heading, None, 2) for heading in ("MTU (CET/CEST)", "time [Europe/Berlin]")),
        *((heading, BERLIN, 0) for heading in ("MTU (UTC)", "Gmt time", "time_utc")),
        ("datetime_beginning_ept", None, -4),
        ("Time (UTC+10)", None, 10),
        ("Time (EST)", "-05:00", -5),
        ("time", "UTC+10", 10),
    ],
)
def test_the_zone_of_a_heading(times, heading, zone, offset):
    assert times(heading, ["2024-07-01 12:00"], zone=zone) == [
        utc("2024-07-01 12:00") - offset * HOUR
    ]


@pytest.mark.parametrize(
    ("heading", "lines", "message"),
    [
        ("Time (EST)", ["2024-07-01 12:00"], "does not say whether its clock changes"),
        ("Timestamp", ["45335", "45335.04166667", "45335.08333333"], "spreadsheet's days"),
        ("Date,Time", ["2024-07-01,0.75", "2024-07-02,0.25"], "shares of a day"),
        ("Date,Time", [f"2024-07-01,{34200 + 7 * k}" for k in range(50)], "seconds, minutes"),
        ("time", ["13012024", "14012024", "15012024"], "ddmmyyyy"),
        ("time", ["2401130900", "2401131000", "2401131100"], "yymmddHHMM"),
        ("Date,Time", ["2024-07-01,9", "2024-07-01,10"], "hours or minutes"),
    ],
)
def test_what_could_be_misread_is_refused(times, heading, lines, message):
    with pytest.raises(InputError, match=message):
        times(heading, lines)


@pytest.mark.parametrize("zone", ["Berlin", "CET", "EST", "../etc/passwd", "Europe/", "", 1])
def test_a_zone_is_a_place_or_an_offset(zone):
    with pytest.raises(InputError, match="Europe/Berlin"):
        Source("a.csv", zone=zone)


def test_a_headings_zone_holds_for_the_time_of_knowing(tmp_path):
    file = tmp_path / "a.csv"
    file.write_text("time [America/New_York],sent,x\n2024-01-13 09:00,2024-01-13 09:05,1\n")
    events = open_readers(Source(file), Stream(["x"], known_at="sent"))[0].read(9)[0]
    assert events.numbers[KNOWN].tolist() == [utc("2024-01-13 14:05")]


def test_a_zone_moves_only_times_that_state_none(times, tmp_path):
    moments = [AUTUMN[BERLIN] + HOUR * k for k in range(-2, 2)]
    assert times("time", moments, zone=BERLIN) == moments
    assert times("date", ["2024-09-08"], zone="America/Santiago") == [utc("2024-09-08 04:00")]
    ats = [local(moment, BERLIN) for moment in moments]
    naive = [at.replace(tzinfo=None) for at in ats]
    for columns in (
        {"time": naive},
        {"time": pa.array(map(int, moments), pa.timestamp("s", "Asia/Tokyo"))},
        {"date": [at.date() for at in ats], "hour": [at.hour for at in ats]},
    ):
        pq.write_table(pa.table(columns | {"x": range(4)}), file := tmp_path / "a.parquet")
        assert (
            open_readers(Source(file, zone=BERLIN), STREAM)[0].read(9)[0].times.tolist() == moments
        )
    for fields in ({"time": "%F %R"}, {"date": "%F", "hour": "%H"}):
        objects = [{name: f"{at:{form}}" for name, form in fields.items()} | {"x": 0} for at in ats]
        (file := tmp_path / "a.jsonl").write_text("".join(f"{json.dumps(o)}\n" for o in objects))
        assert (
            open_readers(Source(file, zone=BERLIN), STREAM)[0].read(9)[0].times.tolist() == moments
        )


@pytest.mark.parametrize("zone", [*AUTUMN, "Africa/Casablanca", "Europe/Dublin", "Asia/Kolkata"])
def test_readings_agree_with_zoneinfo(zone):
    rng, info = np.random.default_rng(0), zoneinfo.ZoneInfo(zone)
    changes = zones.changes_near(np.array([0.0, 2e9]), info)
    walls = [c.moment + c.before + since for c in changes for since in (-3601, -3600, -1, 0, 3600)]
    walls = np.append(walls, rng.integers(0, 2e9, 300)).astype(float)
    naive = [dt.datetime(1970, 1, 1) + dt.timedelta(seconds=wall) for wall in walls]
    for fold, got in enumerate(zones.readings(walls, info)):
        assert got.tolist() == [at.replace(tzinfo=info, fold=fold).timestamp() for at in naive]


# Columns that qualify a time.


@pytest.mark.parametrize(
    ("heading", "cell"),
    [("tz_cd", "EST"), ("timezone", BERLIN), ("TZ", "+01:00"), ("utc_offset", "-300")],
)
def test_a_column_of_zones_is_not_overlooked(times, heading, cell):
    lines = [f"2024-01-13 09:00,{cell}"]
    with pytest.raises(InputError, match=f'"{heading}" holds .*--zone'):
        times(f"time,{heading}", lines)
    assert times(f"time,{heading}", lines, zone=BERLIN) == [utc("2024-01-13 08:00")]
    assert times(f"time,{heading}", lines, zone="UTC") == [utc("2024-01-13 09:00")]


@pytest.mark.parametrize(
    ("heading", "line"),
    [
        ("time,timezone", "2024-01-13 09:00,UTC"),
        ("time,timezone", "2024-01-13 09:00,GMT"),
        ("time,utc_offset", "2024-01-13 09:00,+00:00"),
        ("time,tz", "2024-01-13 09:00,-0.25"),
        ("time,timezone", f"2024-01-13 09:00:00Z,{BERLIN}"),
        ("time,timezone", f"1705136400,{BERLIN}"),
        ("time (UTC),timezone", f"2024-01-13 09:00,{BERLIN}"),
    ],
)
def test_a_column_of_zones_that_cannot_matter(times, heading, line):
    assert times(heading, [line]) == [utc("2024-01-13 09:00")]


def test_a_torque_is_no_column_of_zones(times):
    lines = [f"2024-01-13 09:0{k},{k * 300 - 1000}" for k in range(8)]
    assert times("time,Tz", lines) == [utc("2024-01-13 09:00") + 60 * k for k in range(8)]


@pytest.mark.parametrize("flags", ["NYN", "100"], ids=["the second pass", "summer"])
def test_a_flag_tells_the_passes_of_a_file_that_is_sorted_by_its_clock(load, flags):
    change = AUTUMN[NEW_YORK]
    moments = [change + 900 * k for k in range(-12, 12)]
    lines = sorted(
        f"{local(t, NEW_YORK):%Y-%m-%d %H:%M},{flags[(t >= change) + (t >= change + HOUR)]}"
        for t in moments
    )
    events, bad = load("time,DSTFlag", lines, zone=NEW_YORK)
    assert (events.times.tolist(), bad) == (moments, [])


def test_a_flag_places_an_hour_whose_first_pass_is_missing(times):
    lines = [f"11/03/2024,{hour}" for hour in ("01:00,N", "02:00,Y", "03:00,N")]
    read = times(
        "Delivery Date,Hour Ending,Repeated Hour Flag", lines, zone=NEW_YORK, day_first=False
    )
    assert read == [AUTUMN[NEW_YORK] + HOUR * k for k in (-2, 0, 1)]


def test_a_column_of_milliseconds(times):
    start, lines = utc("2024-01-13 09:00"), [f"2024-01-13,09:00:0{k // 4}" for k in range(20)]
    true = [f"{line},{k % 4 * 250}" for k, line in enumerate(lines)]
    assert times("Date,Time,ms", true) == [start + k / 4 for k in range(20)]
    assert times("Date,Time,Millitm", true[1:2]) == [start + 0.25]
    assert times("Date,Time,frac", true[1:2], columns="millisecond=frac") == [start + 0.25]
    latencies = [f"{line},{k * 617 % 1000}" for k, line in enumerate(lines)]
    assert times("Date,Time,ms", latencies) == [start + k // 4 for k in range(20)]


def test_a_date_and_a_time_of_day_add_up_as_in_one_reading():
    rng = random.Random(0)
    moments = sorted(rng.randrange(0, 2 * 10**9) for _ in range(200))
    for spelling in ("%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%Y/%m/%d %H:%M:%S"):
        cells = [f"{local(moment, 'UTC'):{spelling}}" for moment in moments]
        assert read_times(cells, where="a file").seconds.tolist() == moments
    bad = ["13.01.2024 25:00", "30.02.2024 09:00", "13.01.2024 24:01", "13.01.2024 13:00 AM"]
    assert np.isnan(read_times(bad).seconds).all()
