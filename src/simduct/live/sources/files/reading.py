"""Reads a whole CSV, JSON Lines or Parquet file as events, in the order in which to use them."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from simduct.core.errors import InputError, log, require_extra
from simduct.core.values import Flags, Floats
from simduct.io.tables.unpacking import format_suffix, read_unpacked
from simduct.io.times.repeats import MissingZoneError, mostly_fall
from simduct.live.sources.decoding.fields import Fields, require_no_list
from simduct.live.sources.decoding.json_objects import read_json_lines
from simduct.live.sources.decoding.known_times import known_times
from simduct.live.sources.decoding.rows import AmbiguousRows, Rows, excerpt, times_of, to_events
from simduct.live.sources.events import Events, sorted_by_known_at
from simduct.live.sources.files.delimited import read_delimited
from simduct.live.sources.files.growing import LastLine, lines_of, start_of_open_quote
from simduct.live.sources.files.legacy_reading import legacy_rows, legacy_times
from simduct.live.sources.files.resuming import FileContents, FileReader

MOST_BYTES = 10**9

_LAST_CELL = 100  # How many characters a half-written line that was used may have lacked.
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_JSON_LINES = (".jsonl", ".ndjson", ".json")


def open_file(fields: Fields, last_line: LastLine) -> FileReader:
    """Read the file of `fields.source`, and return a reader of its events."""
    file = Path(fields.where)
    if not file.is_file():
        raise InputError(f"{file} {'is not a file' if file.exists() else 'does not exist'}.")

    def read(with_open_line: bool, legacy: bool) -> FileContents:
        if file.suffix.lower() in PARQUET_SUFFIXES:
            return _read_parquet(file, fields, legacy)
        return _read_text(file, fields, LastLine.USED if with_open_line else last_line, legacy)

    return FileReader(read, str(file))


def _read_parquet(file: Path, fields: Fields, legacy: bool) -> FileContents:
    require_no_list(fields.source)
    require_extra("pyarrow", "live", "Reading Parquet")
    from simduct.live.sources.files.parquet import read_parquet

    rows = read_parquet(file, fields)

    def row_at(place: int) -> str:
        return excerpt(rows.content(place - 1)) if place <= len(rows.places) else ""

    _require_events(contents := _contents(rows, row_at, fields, legacy), file, "row")
    return contents


def _read_text(file: Path, fields: Fields, last_line: LastLine, legacy: bool) -> FileContents:
    """Read a CSV or JSON Lines file, and leave out a last row that has to wait."""
    size = file.stat().st_size
    lines, waiting = lines_of(read_unpacked(file, MOST_BYTES), file, size, last_line)

    def row_at(place: int) -> str:
        return excerpt("".join(lines[place - 1 : place]))

    def parse(lines: list[str]) -> FileContents:
        return _contents(_rows_in(lines, file, fields, legacy), row_at, fields, legacy)

    def prefixes(place: int) -> Iterator[tuple[str, Events]]:
        line = lines[place - 1]
        texts = [line[:size] for size in range(max(len(line) - _LAST_CELL, 1), len(line))]
        texts = [text for text in texts if text.count('"') % 2 == 0]
        with contextlib.suppress(InputError):
            events = parse([*lines[: place - 1], *texts, ""]).events  # One reading gives them all.
            for number, text in enumerate(texts, place):
                if len(own := events[events.places == number]):
                    yield text, dataclasses.replace(own, places=np.full(len(own), place))

    contents = parse(lines)
    if waiting and LastLine.GROWING in last_line and mostly_fall(np.diff(contents.events.places)):
        others = last_line & ~LastLine.GROWING | LastLine.IF_WRITTEN  # New rows come at its top.
        return _read_text(file, fields, others, legacy)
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
    return dataclasses.replace(contents, open_line=open_line, prefixes=prefixes)


def _rows_in(lines: list[str], file: Path, fields: Fields, legacy: bool) -> Rows:
    first = next(filter(None, map(str.strip, lines)), "")
    if not first:
        raise InputError(f"{file} is empty, or has no whole line yet.")
    if format_suffix(file) not in _JSON_LINES and not first.startswith('{"'):
        return read_delimited(lines, fields, legacy=legacy)
    require_no_list(fields.source)
    if first == "{" or first.startswith("["):
        raise InputError(f"{file} is not JSON Lines. Save it with one whole object on each line.")
    return read_json_lines(lines, fields)


def _contents(
    rows: Rows, row_at: Callable[[int], str], fields: Fields, legacy: bool
) -> FileContents:
    """Return what a file's rows hold, as it is read today, or with `legacy` by release 0.1.0."""
    source, stream, ambiguous = fields.source, fields.stream, rows.ambiguous
    if legacy:
        rows = legacy_rows(rows)
        events, bad = to_events(rows, legacy_times(rows, source.day_first, fields.where), stream)
        return FileContents(_in_order(events, sort=source.sort, stray_share=0), bad, row_at)
    try:
        times = times_of(rows, fields)
    except MissingZoneError as error:
        times = times_of(rows, fields := fields.in_utc())
        if not np.isfinite(times.seconds).any():
            raise
        ambiguous = [*ambiguous, AmbiguousRows(rows.places[list(error.rows)], str(error))]
    events, bad = to_events(rows, times, stream, known_times(rows, times, fields))
    events = sorted_by_known_at(_in_order(events, sort=source.sort or times.by_clock), stream)
    return FileContents(events, bad, row_at, ambiguous, times.zone)


def _in_order(events: Events, *, sort: bool, stray_share: float = 0.05) -> Events:
    """Return the events in file order, reversed if they are newest first, or sorted if `sort`.

    Rows that are grouped by key are merged by time, even if up to `stray_share` are out of order.
    """
    steps, same = np.diff(events.times), events.keys[1:] == events.keys[:-1]
    runs = len(events) - int(same.sum())
    grouped = 2 * runs <= len(events) and runs == len(set(events.keys))
    steps = steps[same] if grouped else steps
    if mostly_fall(steps):
        events, steps = events[::-1], -steps
    if sort:
        return events[np.argsort(events.times, kind="stable")]
    if grouped and runs > 1 and (steps < 0).mean() <= stray_share:
        same = events.keys[1:] == events.keys[:-1]
        times = _without_strays(events.times, same)
        if (np.diff(times)[same] >= 0).all():
            return events[np.argsort(times, kind="stable")]
    return events


def _without_strays(times: Floats, same: Flags) -> Floats:
    """Give each lone time that is out of order its neighbour's, so that its row keeps its place.

    `same` says whether each row has the key of the row after it.
    """
    times = times.copy()
    for row in np.flatnonzero(same & (np.diff(times) < 0)).tolist():
        if row and same[row - 1]:
            ahead = times[row - 1] <= times[row + 1]
        else:
            ahead = row + 1 < len(same) and times[row] > times[row + 2]
        times[row : row + 2] = times[row + 1] if ahead else times[row]
    return times


def _require_events(contents: FileContents, where: Path, unit: str) -> None:
    if len(contents.events) or contents.ambiguous:
        return
    if not contents.malformed:
        raise InputError(f"{where} holds no events.")
    place, reason, _ = contents.malformed[0]
    raise InputError(f"{where} holds no sound event. In {unit} {place}, {reason.rstrip('.')}.")
