"""Streams from files as data services hand them out."""

import bz2
import gzip
import io
import json
import lzma
import random
import zipfile

import pytest

from simduct import InputError, Signal
from simduct.live import Source, Stream
from simduct.live.sources.files import reading
from simduct.live.sources.opening import open_readers

BARS = Stream(["close", "volume"], key="symbol", key_optional=True)
TEXT = b"time,close,volume\n1,2,3\n4,5,6"


@pytest.fixture
def load(tmp_path):
    def load(content, stream=BARS, name="bars.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        (reader,) = open_readers(Source(tmp_path / name, **options), stream)
        events, bad = reader.read(10**6)
        return [*zip(events.times, events.keys, *events.numbers.values(), strict=True)], bad

    return load


def zipped(content, names=("bars.csv", "__MACOSX/._bars.csv")):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [("GZ", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress), ("zip", zipped)],
)
def test_a_compressed_file_is_read_whole_or_refused(load, monkeypatch, suffix, pack):
    name = f"bars.csv.{suffix}"
    assert load(pack(TEXT), name=name) == ([(1, "", 2, 3), (4, "", 5, 6)], [])
    objects = pack(b'7\n{"time": 1, "close": 2, "volume": 3}')
    assert load(objects, name=f"bars.jsonl.{suffix}")[0] == [(1, "", 2, 3)]
    for content in (*(pack(TEXT)[:size] for size in range(1, len(pack(TEXT)), 7)), TEXT):
        with pytest.raises(InputError, match=r"cannot be unpacked.*cut short"):
            load(content, name=name)
    monkeypatch.setattr(reading, "MOST_BYTES", 10**4)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        load(pack(TEXT * 1000), name=name)


def test_an_archive_must_hold_one_file(load):
    with pytest.raises(InputError, match="holds 2 files"):
        load(zipped(TEXT, ["a.csv", "b.csv"]), name="bars.zip")


@pytest.mark.parametrize(
    ("heading", "unit", "cell", "value"),
    [
        ("x", None, "60.58K", 60_580),
        ("x", None, "60,58K", 60_580),
        ("x", None, "-$1.2M", -1_200_000),
        ("x", "", "3B", 3e9),
        ("x %", None, "0.52%", 0.0052),
        ("x", "%", "0.52%", 0.52),
        ("x", "degC", "300K", 26.85),
        ("x", "mm", "2m", 2000),
        ("x [mm]", "m", "2", 0.002),
        ("X [MM]", "m", "2", 0.002),
        ("x", "bit", "3B", 24),
        ("x", None, "1,234,567", 1_234_567),
        ("x", None, "\uff11\uff0e\uff15", 1.5),
        ("x", "m", "5M", None),
        ("x", "W", "5K", None),
        ("x", None, "2m", None),
        ("x", "", "2m", None),
        ("x [K]", None, "300K", None),
        ("temperature", None, "300K", None),
        ("x", None, "20240213 093000", None),
    ],
)
def test_a_suffix_is_a_factor_only_where_it_can_be_no_unit(load, heading, unit, cell, value):
    stream = Stream({heading.split()[0].lower(): Signal(unit)})
    events, bad = load(f"time;{heading}\n1;0\n2;{cell}\n", stream)
    assert [event[2] for event in events[1:]] == pytest.approx([value] if value else [])
    assert [cell in row.reason for row in bad] == ([] if value else [True])


def test_a_time_takes_no_factor(load):
    assert [row.place for row in load("time,close,volume\n1,1,1\n5M,1,1\n")[1]] == [3]


def test_investing_com(load):
    text = (
        '\ufeff"Date","Price","Open","Vol.","Change %"\n'
        '"01/16/2024","43,145.5","42,515.0","60.58K","1.48%"\n'
        '"01/15/2024","42,510.7","41,747.6","1.20M","-0.52%"'
    )
    events, bad = load(text, Stream(["price", "vol", "change"]))
    assert [e[2:] for e in events] == [(42510.7, 1.2e6, -0.0052), (43145.5, 60580, 0.0148)]
    assert bad == []


@pytest.mark.parametrize(
    "text",
    ["time,u\nms,mV\n2000,1500\n", "time,u\nS,KV\n2,0.0015\n", "# time u\n% a note\n2 1.5\n"],
)
def test_a_stream_reads_what_solvers_write(load, text):
    assert load(text, Stream({"u": "V"})) == ([(2, "", 1.5)], [])


def wide(tickers, values, layout):
    """Write `values[day, ticker]`, a close and a volume, as pandas does."""
    pairs = [(name, ticker) for name in ("Close", "Open", "Volume") for ticker in tickers]
    pairs = sorted(pairs, key=lambda pair: tickers.index(pair[1])) if "ticker" in layout else pairs
    names, owners = (",".join(level) for level in zip(*pairs, strict=True))
    lines = {
        "column": [f"Price,{names}", f"Ticker,{owners}", "Date" + "," * len(pairs)],
        "ticker": [f"Ticker,{owners}", f"Price,{names}", "Date" + "," * len(pairs)],
        "unnamed column": [f",{names}", f",{owners}", "Date" + "," * len(pairs)],
        "unnamed ticker": [f",{owners}", f",{names}", "Date" + "," * len(pairs)],
        "no index": [f"Date,{names}", f",{owners}"],
    }[layout]
    for day in sorted({day for day, _ in values}):
        cells = (str(values.get((day, t), ("", ""))[name == "Volume"]) for name, t in pairs)
        lines.append(f"1970-01-{day + 1:02},{','.join(cells)}")
    return "\n".join([*lines, ""])


@pytest.mark.parametrize("tickers", [["AAPL", "BTC-USD", "^GSPC"], ["T", "7203.T", "0700.HK"]])
@pytest.mark.parametrize(
    "layout", ["column", "ticker", "unnamed column", "unnamed ticker", "no index"]
)
def test_each_ticker_is_a_key(load, layout, tickers):
    chance = random.Random(layout)
    values = {
        (day, ticker): (chance.random(), chance.randrange(99))
        for day in range(9)
        for ticker in tickers
        if chance.random() < 0.7
    }
    text = wide(tickers, values, layout)
    truth = [(86_400 * day, ticker, *pair) for (day, ticker), pair in values.items()]
    for stream in (BARS, Stream(["close", "volume"], key="ticker")):
        assert load(text, stream) == (truth, [])
    keyless = Stream(["close", "volume"])
    with pytest.raises(InputError, match=f"3 tickers.*--columns close={tickers[0]}.Close"):
        load(text, keyless)
    chosen = [(time, "", *pair) for time, ticker, *pair in truth if ticker == tickers[1]]
    assert load(text, keyless, columns=f"close={tickers[1]}.Close") == (chosen, [])


def test_tickers_as_fields_one_ticker_and_half_a_bar(load):
    text = wide(["A", "B"], {(0, "A"): (1, 2), (0, "B"): (3, "")}, "column")
    assert load(text, Stream(["a", "b"]), columns="a=A.Close,b=B.Close")[0] == [(0, "", 1, 3)]
    events, (bad,) = load(text)
    assert (events, bad.place, bad.content[:3]) == ([(0, "A", 1, 2)], 4, "B: ")
    text = wide(["A"], {(0, "A"): (1, 2)}, "ticker")
    assert load(text)[0] == [(0, "", 1, 2)]
    assert load(text, Stream(["close"], key="symbol"))[0] == [(0, "A", 1)]


@pytest.mark.parametrize(
    "header",
    [
        "Date,Close,Volume,Close,Volume\n,A,A,B,B\n",
        "Date,A,A,B,B\n,Close,Volume,Close,Volume\n",
    ],
)
def test_tickers_whose_index_was_made_a_column(load, header):
    assert load(f"{header}2024-01-02,1,2,3,4\n") == (
        [(1704153600, "A", 1, 2), (1704153600, "B", 3, 4)],
        [],
    )


def test_a_value_of_bad_quality_is_set_aside(load):
    text = "Tagname,TimeStamp,Value,DataQuality\nF,1,7,Good\nF,2,0,Bad\nF,3,8,\n"
    events, bad = load(text, Stream(["value"], key="tagname"))
    assert events == [(1, "F", 7), (3, "F", 8)]
    assert [(row.place, row.reason[:22]) for row in bad] == [(3, '"DataQuality" is "Bad"')]
    assert len(load(text, Stream(["value"], texts=["data_quality"]))[0]) == 3
    assert len(load("time,value,Status\n1,7,Shipped\n2,8,Failed\n", Stream(["value"]))[0]) == 2


@pytest.mark.parametrize("name", ["tags.jsonl", "tags.parquet"])
def test_other_formats_have_their_quality_too(load, name):
    rows = [
        {"time": k, "value": 7, "quality": word} for k, word in enumerate(["Good", "Bad", None])
    ]
    content = "\n".join(map(json.dumps, rows))
    if name.endswith("parquet"):
        table = pytest.importorskip("pyarrow").Table.from_pylist(rows)
        pytest.importorskip("pyarrow.parquet").write_table(table, packed := io.BytesIO())
        content = packed.getvalue()
    events, bad = load(content, Stream(["value"]), name)
    assert (events, [row.place for row in bad]) == ([(0, "", 7), (2, "", 7)], [2])


def test_entso_e_with_its_zone_in_every_cell(load):
    rows = [f'"01.07.2024 0{h}:00 - 01.07.2024 0{h + 1}:00 (CET/CEST)","{h}"' for h in (2, 3)]
    text = "\n".join(['"MTU","Solar [MW]"', *rows])
    events, bad = load(text, Stream(["solar"]), day_first=True)
    midnight = 1719792000  # 2024-07-01 in UTC.
    assert ([event[:3] for event in events], bad) == (
        [(midnight, "", 2), (midnight + 3600, "", 3)],
        [],
    )
