"""Opens the readers of a source."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from simduct.core.errors import InputError, log, require_extra
from simduct.io.tables.unpacking import format_suffix, read_unpacked
from simduct.io.times.repeats import MissingZoneError
from simduct.live.definition.stream import Stream
from simduct.live.sources.delimited import read_delimited
from simduct.live.sources.events import Events, Reader
from simduct.live.sources.fields import Fields, require_no_list
from simduct.live.sources.growing import LastLine, lines_of, start_of_open_quote
from simduct.live.sources.known import known_times
from simduct.live.sources.misread import earlier_rows, earlier_times
from simduct.live.sources.records import read_json_lines
from simduct.live.sources.resuming import Contents, FileReader
from simduct.live.sources.rows import Rows, Unclear, malformed, sift, times_of
from simduct.live.sources.source import Source, is_topic
from simduct.live.sources.table import in_order, in_order_of_knowing

MOST_BYTES = 10**9

_LAST_CELL = 100  # Characters by which a line that was used may have been short.
_PARQUET = (".parquet", ".parq", ".pq")
_JSON_LINES = (".jsonl", ".ndjson", ".json")


def open_readers(
    source: Source, stream: Stream, last_line: LastLine = LastLine.IF_WRITTEN
) -> list[Reader]:
    """One for a file, or one for each partition of a topic. The caller closes them."""
    fields = Fields(source, stream)
    if not is_topic(source):
        return [_open_file(source, fields, last_line)]
    require_no_list(source)
    require_extra("confluent_kafka", "kafka", "Reading Kafka")
    from simduct.live.sources.kafka import open_topic

    return open_topic(source, fields)


def place_in(source: Source, place: int) -> str:
    """As a message names it."""
    parquet = Path(source.address).suffix.lower() in _PARQUET
    unit = "offset" if is_topic(source) else "row" if parquet else "line"
    return f"{unit} {place} of {source.address}"


def _open_file(source: Source, fields: Fields, last_line: LastLine) -> FileReader:
    file = Path(source.address)
    if not file.is_file():
        raise InputError(f"{file} {'is not a file' if file.exists() else 'does not exist'}.")

    def read(with_open_line: bool, as_earlier: bool) -> Contents:
        if file.suffix.lower() in _PARQUET:
            return _read_parquet(file, source, fields, as_earlier)
        ending = LastLine.USED if with_open_line else last_line
        return _read_text(file, source, fields, ending, as_earlier)

    return FileReader(read, str(file))


def _read_parquet(file: Path, source: Source, fields: Fields, as_earlier: bool) -> Contents:
    require_no_list(source)
    require_extra("pyarrow", "live", "Reading Parquet")
    from simduct.live.sources.parquet import read_parquet

    rows = read_parquet(file, fields)

    def row_at(place: int) -> str:
        content = rows.content(place - 1) if place <= len(rows.places) else ""
        return malformed(place, "", content).content

    contents = _contents(rows, row_at, source, fields, as_earlier)
    _require_events(contents, file, "row")
    return contents


def _read_text(
    file: Path, source: Source, fields: Fields, last_line: LastLine, as_earlier: bool
) -> Contents:
    """Read a CSV or JSON Lines file, and leave out a last row that has to wait."""
    size = file.stat().st_size
    lines, waiting = lines_of(read_unpacked(file, MOST_BYTES), file, size, last_line)

    def row_at(place: int) -> str:
        return malformed(place, "", "".join(lines[place - 1 : place])).content

    def parse(lines: list[str]) -> Contents:
        rows = _rows_in(lines, file, source, fields, as_earlier)
        return _contents(rows, row_at, source, fields, as_earlier)

    def beginnings(place: int) -> Iterator[tuple[str, Events]]:
        line = lines[place - 1]
        texts = [line[:size] for size in range(max(len(line) - _LAST_CELL, 1), len(line))]
        texts = [text for text in texts if text.count('"') % 2 == 0]
        with contextlib.suppress(InputError):
            events = parse([*lines[: place - 1], *texts, ""]).events  # One reading gives them all.
            for number, text in enumerate(texts, place):
                if len(own := events[events.places == number]):
                    yield text, dataclasses.replace(own, places=np.full(len(own), place))

    contents = parse(lines)
    if waiting and LastLine.GROWING in last_line and _is_newest_first(contents.events):
        others = last_line & ~LastLine.GROWING | LastLine.IF_WRITTEN  # It grows at its top.
        return _read_text(file, source, fields, others, as_earlier)
    if LastLine.GROWING in last_line:
        if (start := start_of_open_quote(bad := contents.malformed, contents.events)) is not None:
            contents = dataclasses.replace(contents, malformed=bad[:start])
            waiting = bad[start].content
    elif waiting:
        log.warning(
            'simduct: line %d of %s, "%s", waits for its line break, as it may be half written. '
            "If it is whole, end it with one.",
            *(len(lines), file, waiting[:80]),
        )
    if contents.malformed or not waiting:
        _require_events(contents, file, "line")
    open_line = len(lines) if lines[-1] else None
    return dataclasses.replace(contents, open_line=open_line, beginnings=beginnings)


def _rows_in(
    lines: list[str], file: Path, source: Source, fields: Fields, as_earlier: bool
) -> Rows:
    first = next(filter(None, map(str.strip, lines)), "")
    if not first:
        raise InputError(f"{file} is empty, or has no whole line yet.")
    if format_suffix(file) not in _JSON_LINES and not first.startswith('{"'):
        return read_delimited(lines, source, fields, as_earlier=as_earlier)
    require_no_list(source)
    if first == "{" or first.startswith("["):
        raise InputError(f"{file} is not JSON Lines. Save it with one whole object on each line.")
    return read_json_lines(lines, str(file), fields)


def _contents(
    rows: Rows, row_at: Callable[[int], str], source: Source, fields: Fields, as_earlier: bool
) -> Contents:
    """Return what a file's rows hold, as it is read today or `as_earlier` by release 0.1.0."""
    stream, where, unclear = fields.stream, str(source.address), rows.unclear
    if as_earlier:
        rows = earlier_rows(rows)
        events, bad = sift(rows, earlier_times(rows, source.day_first, where), stream)
        return Contents(in_order(events, sort=source.sort, stray_share=0), bad, row_at)
    try:
        times = times_of(rows, source, where, stream.key)
    except MissingZoneError as error:
        source = dataclasses.replace(source, zone="UTC")
        times = times_of(rows, source, where, stream.key)
        if not np.isfinite(times.seconds).any():
            raise
        unclear = [*unclear, Unclear(rows.places[list(error.rows)], str(error))]
    events, bad = sift(rows, times, stream, known_times(rows, times, stream, source, where))
    events = in_order_of_knowing(in_order(events, sort=source.sort or times.by_clock), stream)
    return Contents(events, bad, row_at, unclear, times.zone)


def _is_newest_first(events: Events) -> bool:
    steps = np.diff(events.places)
    return bool((steps < 0).sum() > 3 * (steps > 0).sum())


def _require_events(contents: Contents, where: Path, unit: str) -> None:
    if len(contents.events) or contents.unclear:
        return
    if not contents.malformed:
        raise InputError(f"{where} holds no events.")
    place, reason, _ = contents.malformed[0]
    raise InputError(f"{where} holds no sound event. In {unit} {place}, {reason.rstrip('.')}.")
