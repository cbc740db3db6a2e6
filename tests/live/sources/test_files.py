import csv
import dataclasses
import datetime as dt
import importlib.util
import io
import json

import needs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simduct import InputError, Signal
from simduct.core.errors import MissingExtraError
from simduct.io.tables import records as csv_records
from simduct.live.definition.stream import Stream
from simduct.live.sources.decoding import json_objects
from simduct.live.sources.decoding.rows import events_of
from simduct.live.sources.files import parquet, reading
from simduct.live.sources.opening import open_readers
from simduct.live.sources.source import Source, is_topic
from simduct.live.sources.table_reader import TableReader

BARS = Stream({"close": Signal(None, 1e-12)}, key="symbol", key_optional=True)
ORDERS = Stream(["price"], texts=["note"], key="user", id="order")
MOMENT = dt.datetime(2024, 2, 13, 9, 30, tzinfo=dt.UTC)
NOW, MIDNIGHT = MOMENT.timestamp(), MOMENT.replace(hour=0, minute=0).timestamp()


@pytest.fixture(scope="module")
def reader_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")

    def reader_of(content, stream=BARS, name="events.csv", **options):
        if isinstance(content, dict):
            pq.write_table(pa.table(content), file := folder / "events.parquet")
        else:
            (file := folder / name).write_bytes(content.encode())
        (reader,) = open_readers(Source(file, **options), stream)
        return reader

    return reader_of


@pytest.fixture(scope="module")
def load(reader_of):
    return lambda *arguments, **options: reader_of(*arguments, **options).read(10**6)


def sheet(*times):
    return "time;close\n" + "".join(f"{time};1\n" for time in times)


def test_a_source_can_be_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = Source("bars.csv", columns="time, close")
    assert (source.address, is_topic(source)) == (str(tmp_path / "bars.csv"), False)
    assert Source(**json.loads(json.dumps(dataclasses.asdict(source)))) == source
    assert Source("a", columns="time=Day,close=Last").columns == {"time": "Day", "close": "Last"}
    assert is_topic(Source("kafka://127.0.0.1:1,[::1]:2/a.b"))


@pytest.mark.parametrize(
    ("address", "options", "message"),
    [
        (None, {}, "a file's path"),
        ("kafka://localhost/topic", {}, "host:port"),
        ("s3://bucket/bars.csv", {}, "neither a path"),
        ("kafka://localhost:1/topic", {"sort": True}, "Only a file"),
        ("a.csv", {"columns": "time,close=Last"}, "either lists"),
        ("a.csv", {"columns": []}, "either lists"),
        ("a.csv", {"day_first": "yes"}, "True or False"),
    ],
)
def test_a_source_refuses_nonsense(address, options, message):
    with pytest.raises(InputError, match=message):
        Source(address, **options)


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        *((cell, NOW) for cell in ("2024-02-13T09:30:00Z", "2024-02-13 15:00+05:30")),
        *((cell, NOW) for cell in ("20240213 093000", "20240213093000", "202402130930")),
        *((cell, NOW) for cell in ("13/02/2024 09:30", "2/13/24 9:30 AM", "13.02.2024 09:30:00")),
        *((cell, NOW) for cell in ("2024/2/13 9:30", "2024.02.13 09:30", "13-Feb-2024 09:30 UTC")),
        ("Tue Feb 13 2024 12:30:00 GMT+0300", NOW),
        ("2024-02-13 09:30:00.250000000", NOW + 0.25),
        *((cell, MIDNIGHT) for cell in ("20240213", "2024-02-13", "February 13, 2024")),
        *((int(NOW) * 10**digits, NOW) for digits in (0, 3, 6, 9)),
        *((cell, 12.5) for cell in ("12.5", "12,5")),
    ],
)
def test_spellings_of_a_time(load, cell, seconds):
    assert load(sheet(cell))[0].times.tolist() == [seconds]


@pytest.mark.parametrize(
    "content",
    [
        "Date,Time,Close\n2024-02-13,09:30,1234.5",
        "<DATE>\t<TIME>\t<CLOSE>\n20240213\t93000\t1234.5\n",
        '\ufeffBars\r\nYear,2024,,\r\n\r\n"Time Stamp", CLOSE ,\r\n1707816600,"$1,234.50",\r\n',
        "# a note\nunix;date;close\n# another\n1707816600;x;1.234,5\nunix;date;close\n",
        "time [min]   close\n28463610   1234.5\n",
        '{"Time": 1707816600000, "bar": {"close": 1234.5}, "tags": [1]}\n\n',
        {"datetime": pa.array([MOMENT], pa.timestamp("ns", "Asia/Tokyo")), "close": [1234.5]},
        {"date": [MOMENT.date()], "time": [dt.time(9, 30)], "close": [" 1234.5"]},
        {"date": [20240213], "time": [93000], "close": pa.array(["1234.5"]).dictionary_encode()},
    ],
)
def test_layouts(load, content):
    events, bad = load(content)
    assert (events.times.tolist(), events.numbers["close"].tolist(), bad) == ([NOW], [1234.5], [])


def test_columns_days_and_units(load):
    assert load({"date": [MOMENT.date()], "close": [1]})[0].times.tolist() == [MIDNIGHT]
    assert load("1|x|2\n", columns=["time", "", "close"])[0].numbers["close"].tolist() == [2]
    assert load("At,Last\n1,2", columns={"time": "at", "close": "Last"})[0].times.tolist() == [1]
    assert load("time,u [mV]\n1,1500", Stream({"u": "V"}))[0].numbers["u"].tolist() == [1.5]
    assert load(sheet("01/02/1970"), day_first=True)[0].times.tolist() == [31 * 86_400]
    assert load(sheet("01/02/1970"), day_first=False)[0].times.tolist() == [86_400]
    assert load(sheet("01/02/1970", "13/02/1970"))[0].times[0] == 31 * 86_400
    assert load(sheet(5, 20240213))[0].times.tolist() == [5, 20240213]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (" \n", {}, "is empty"),
        ("time,close\n", {}, "holds no events"),
        ("1;2;3\n2;2;3\n", {}, "no header.* 3 columns.*--columns or columns="),
        ("1;2;3\n", {"columns": "time,close"}, "3 cells in a row, but columns names 2"),
        ("time,clsoe\n1,2\n", {}, 'no column "close". Did you mean "clsoe"'),
        ('{"at": 1, "close": 2}', {}, "--columns time=HEADING"),
        ({"time": [1]}, {}, 'no column "close"'),
        ({"time": [1], "close": [[1]]}, {}, "holds list"),
        ({"time": [1]}, {"columns": "time,close"}, "names its own fields"),
        ("time,close\n1,2\n", {"columns": "symbl=x"}, 'Did you mean "symbol"'),
        ("time,close\n1,2\n", {"columns": "symbol=Ticker"}, 'no column "Ticker"'),
        ("time,close,close\n1,2,3\n", {}, "could be"),
        ('time,close\n1,"1,234"\n', {}, "line 2.*decimals or thousands"),
        (sheet("01/02/2024"), {}, "--day-first"),
        (sheet("13/02/2024"), {"day_first": False}, "cannot have its month first"),
        (sheet("24-01-02", "24-01-03", "24-01-04"), {}, "year first"),
        (sheet("1.70782E+09"), {}, "lost digits"),
        ("date,close\n45335,1\n", {}, "spreadsheet's days"),
        (sheet("09:30:00"), {}, "no sound event. In line 2.*has no date"),
        (sheet("2024-02-13 09:30 CST"), {}, "zone"),
        ('[{"time": 1}]', {"name": "a.json"}, "not JSON Lines"),
        ("time,close\n", {"name": "a.parquet"}, "cannot be read as Parquet"),
    ],
)
def test_refusals_name_the_cause(load, content, options, message):
    with pytest.raises(InputError, match=message):
        load(content, **options)


def test_absent_files_extras_and_limits(load, tmp_path, monkeypatch):
    for path, message in [(tmp_path, "not a file"), (tmp_path / "a.csv", "does not exist")]:
        with pytest.raises(InputError, match=message):
            open_readers(Source(path), BARS)
    for module in (csv_records, json_objects):
        monkeypatch.setattr(module, "MOST_LINE", 30)
    for content in (sheet(1, "0" * 40), '{"time": 1, "close": 1}\n' + "{}".center(40)):
        assert "limit of 30" in load(content)[1][0].reason
    monkeypatch.setattr(reading, "MOST_BYTES", 5)
    monkeypatch.setattr(parquet, "MOST_ROWS", 1)
    for content in (sheet(1), {"time": [1, 2]}):
        with pytest.raises(InputError, match="limit"):
            load(content)
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(MissingExtraError, match=r"simduct\[live\]"):
        load({"time": [1]})


def test_a_bad_row_spoils_no_other(load):
    rows = {
        "1,u,a,1": "4 cells, not 5",
        "1,u,a,1,x,y": "6 cells, not 5",
        '1,u,a,1,"stray': "quote is not closed",
        "1,u,a,cheap,": '"price" is "cheap"',
        "1,u,a,inf,": "not a finite number",
        '1,u,a,"1,5",': '"price" is "1,5"',
        ",u,a,1,": '"time" is missing',
        "2024-02-30,u,a,1,": "not a time",
        "1,NA,a,1,": '"user" is missing',
        "1,u,,1,": '"order" is missing',
        "#1001,u": "2 cells",
        "x" * 200_000: "limit",
    }
    lines = "".join(f"{row}\n2,u,#b,2.5,\n" for row in rows)
    events, bad = load(f'time,user,order,price,note\n{lines}3,u,c,1,"two\nlines"\n', ORDERS)
    assert events.places.tolist() == [*range(3, 27, 2), 26]
    assert events.texts["note"][-1] == "two\nlines"
    assert [(row.place, row.content) for row in bad] == [
        (2 + 2 * k, row[:500]) for k, row in enumerate(rows)
    ]
    assert [row for row, why in zip(bad, rows.values(), strict=True) if why not in row.reason] == []


def test_a_bad_object_spoils_no_other(load):
    rows = {
        '{"time": 1, "clo': "not JSON",
        "7": "not a JSON object",
        '{"time": 1, "symbol": "A", "close": [1]}': "a list",
        '{"time": 1, "symbol": "A", "close": 0}': "below 1e-12",
        '{"time": 1, "close": 1}': '"symbol" is missing',
        '{"time": 1, "symbol": "\\ud800", "close": 1}': "Unicode",
        '{"a":' * 60 + "1" + "}" * 60: "nested deeper",
        "[" * 100_000: "nested deeper",
    }
    events, bad = load("\n".join([*rows, '{"time": 1, "symbol": "A", "close": true}']))
    assert events.places.tolist() == [9]
    assert [row for row, why in zip(bad, rows.values(), strict=True) if why not in row.reason] == []


@pytest.mark.slow
@given(
    st.lists(
        st.tuples(
            st.integers(1, 2**62),
            st.floats(allow_nan=False, allow_infinity=False),
            st.text(' ,;"\nabé中', max_size=5).map(str.strip),
        ),
        min_size=1,
        max_size=5,
    )
)
def test_all_formats_give_what_was_written(reader_of, rows):
    table = [
        {"time": 1.7e9 + k, "user": 17850.0, "order": order, "price": price, "note": note}
        for k, (order, price, note) in enumerate(rows)
    ]
    columns = {name: [row[name] for row in table] for name in table[0]}
    writer = csv.DictWriter(text := io.StringIO(), columns)
    writer.writeheader()
    writer.writerows(table)
    contents = text.getvalue(), "\n".join(map(json.dumps, table)), columns
    readers = [reader_of(content, ORDERS) for content in contents]
    for reader in (*readers, TableReader("made", *events_of(columns, ORDERS))):
        events, bad = reader.read(9)
        assert (events.times.tolist(), set(events.keys), bad) == (columns["time"], {"17850"}, [])
        read = zip(
            events.texts["order"], events.numbers["price"], events.texts["note"], strict=True
        )
        assert list(read) == [(str(order), price, note) for order, price, note in rows]
        assert reader.position == readers[0].position


def test_generated_columns_are_checked():
    events, bad = events_of({"time": np.arange(3), "close": [1, -1, np.nan]}, BARS)
    assert (events.keys.tolist(), [row.place for row in bad]) == ([""], [2, 3])
    with pytest.raises(InputError, match="one value for each time"):
        events_of({"time": [1, 2], "close": [1]}, BARS)
    with pytest.raises(InputError, match='no column "close"'):
        events_of({"time": [1]}, BARS)


@pytest.mark.parametrize(
    ("written", "sort", "read"),
    [
        ("a3 b2 a2 a1", False, "a1 a2 b2 a3"),
        ("a1 a3 b2 b4", False, "a1 b2 a3 b4"),
        ("a3 a1 b4 b2", False, "a1 b2 a3 b4"),
        ("a1 b3 a2 b4", False, "a1 b3 a2 b4"),
        ("a1 b3 c2", False, "a1 b3 c2"),
        ("a1 b3 a2 b4", True, "a1 a2 b3 b4"),
    ],
)
def test_order(load, written, sort, read):
    rows = "".join(f"{symbol},{time},1\n" for symbol, time in written.split())
    events, _ = load(f"symbol,time,close\n{rows}", sort=sort)
    assert [f"{k}{t:g}" for k, t in zip(events.keys, events.times, strict=True)] == read.split()


@given(st.lists(st.booleans(), max_size=12), st.booleans(), st.data())
def test_a_growing_file_gives_each_row_once(reader_of, flaws, newest_first, data):
    rows = [f"{k},{'x' if bad else 1},.\n" for k, bad in enumerate([False, False, *flaws])]
    position, seen = None, []
    sizes = data.draw(st.lists(st.integers(2, len(rows)), max_size=3))
    for turn, size in enumerate([*sorted(sizes), len(rows)]):
        body = "".join(rows[:size][:: -1 if newest_first else 1])
        if not newest_first and size < len(rows):
            body += rows[size][: data.draw(st.integers(0, 3))]
        reader = reader_of(f"time,close,end\n{body}", name=f"moved{turn}.csv")
        if position:
            reader.seek(json.loads(position))
        events, bad = reader.read(99 if turn == len(sizes) else data.draw(st.integers(1, 9)))
        seen += [f"{t:g},1,.\n" for t in events.times]
        seen += [f"{row.content}\n" for row in bad if row.content.endswith(".")]
        position = json.dumps(reader.position)
    assert reader.ended
    assert sorted(seen) == sorted(rows)


def test_a_last_line_that_stays_unfinished_is_given_once(reader_of):
    position, given = None, []
    for content in ("1;1\n2", "1;1\n2", "1;1\n2\n3;1\n", "1;1\n2\n3;1\n2"):
        reader = reader_of(f"time;close\n{content}")
        if position:
            reader.seek(position)
        given.append([row.place for row in reader.read(9)[1]])
        position = reader.position
    assert given == [[3], [], [], [5]]


def test_a_position_refuses_other_data(reader_of):
    rows = "symbol,time,close\na,1,1\nbad\na,2,7\na,3,1\n"
    (first := reader_of(rows)).read(2)
    reader_of(rows.replace("3,1", "3,9")).seek(first.position)
    for old, new in [("7", "8"), ("a,1", "b,1"), ("2,", "2.5,"), ("bad\n", ""), ("bad", "a,1,1")]:
        with pytest.raises(InputError, match="not what was read before"):
            reader_of(rows.replace(old, new)).seek(first.position)
    for position in (first.position, {"offset": 3}):
        with pytest.raises(InputError, match="not what was read before"):
            reader_of(sheet(1)).seek(position)


@needs.data
@pytest.mark.slow
def test_the_public_bars():
    with (file := needs.DATA / "bars/btcusd_1h.csv").open() as lines:
        rows = list(csv.DictReader(lines))[::-1]
    events, bad = open_readers(Source(file), BARS)[0].read(10**6)
    assert (len(events), set(events.keys), bad) == (33_259, {"BTC/USD"}, [])
    assert events.times.tolist() == [np.datetime64(row["date"], "s").astype(int) for row in rows]
    assert events.numbers["close"].tolist() == [float(row["close"]) for row in rows]

    file = needs.DATA / "bars/spy_1m_2011-01.csv"
    with pytest.raises(InputError, match="--columns or columns="):
        open_readers(Source(file), BARS)
    source = Source(file, columns="time,open,high,low,close,volume")
    events, bad = open_readers(source, BARS)[0].read(10**6)
    stamps = [line[:15] + "Z" for line in file.read_text().splitlines()]
    assert events.times.tolist() == [
        dt.datetime.strptime(stamp, "%Y%m%d %H%M%S%z").timestamp() for stamp in stamps
    ]
    assert (len(events), bad) == (14_180, [])


@needs.data
@pytest.mark.slow
def test_the_public_purchases():
    file = needs.DATA / "recommend/online_retail.parquet"
    source = Source(file, columns={"time": "InvoiceDate", "user": "CustomerID"})
    events, bad = open_readers(source, Stream(["quantity"], key="user"))[0].read(10**6)
    known = pq.read_table(file, columns=["CustomerID", "Quantity"]).drop_null()
    assert (len(events), len(events) + len(bad)) == (len(known), 541_909)
    assert (events.keys[0], len(set(events.keys))) == ("17850", 4372)
    assert events.numbers["quantity"].sum() == known["Quantity"].to_numpy().sum()
    assert {row.reason for row in bad} == {'"user" is missing'}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Date,Close*,Adj Close**\n2024-02-13,2,3\n", {}),
        ("Date,Close*,Adj Close**\n2024-02-13,3,2\n", {"columns": "close=adj_close"}),
        ("Date,Close*,Close\n2024-02-13,3,2\n", {}),
        ("Date,Close/Last\n2024-02-13,$2\n", {}),
        ('{"date": "2024-02-13", "close*": 2}\n', {}),
        ("Price,Close,Open\nTicker,7203,7203\nDate,,\n2024-02-13,2,3\n", {}),
        ("Ticker,SPY,SPY\nPrice,Open,Close\nDatetime,,\n2024-02-13,3,2\n", {}),
    ],
)
def test_headings_as_quote_services_write_them(load, text, options):
    events, malformed = load(text, **options)
    assert ([*events.times], [*events.numbers["close"]], malformed) == ([MIDNIGHT], [2], [])


def test_foreign_headings_are_listed_and_not_guessed_at(load):
    with pytest.raises(InputError, match=r'"close"\. Its headings are "Datum", "Tief"\. ') as error:
        load("Datum;Tief\n13.02.2024;2\n")
    assert "--columns time=HEADING,close=HEADING" in str(error.value)


def test_a_workbook_is_to_be_saved_as_csv(load):
    with pytest.raises(InputError, match="Save the sheet as CSV"):
        load("PK\3\4\0\0\0x", name="bars.xlsx")


def test_a_heading_in_columns_may_hold_a_comma():
    source = Source("bars.csv", columns="close=Price, USD, time=Date")
    assert source.columns == {"close": "Price, USD", "time": "Date"}
