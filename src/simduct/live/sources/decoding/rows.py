"""Turns the cells of a source into events, and says what is wrong with the rows that give none."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simduct.core.errors import InputError, suggest
from simduct.core.values import TIME, Array, Floats
from simduct.io.cells import MISSING, Cells, is_datetime64, numbers_of, text_of, texts_of
from simduct.io.tables.column_units import stated_unit
from simduct.io.tables.headings import Column
from simduct.io.tables.quality import untrusted
from simduct.io.tables.quantities import read_quantities
from simduct.io.times.arrivals import Arrivals
from simduct.io.times.column import Times, read_times
from simduct.io.times.parts import TimePart
from simduct.io.times.spellings import from_moments
from simduct.io.times.zones import zone_of_heading
from simduct.live.definition.stream import (
    Stream,
    all_fields,
    known_column,
    number_signals,
    text_fields,
)
from simduct.live.sources.decoding.fields import DATE, TIME_PARTS, Fields
from simduct.live.sources.events import KNOWN, Events, Malformed, sorted_by_known_at
from simduct.live.sources.source import is_topic

MOST_CONTENT = 500

_LAST_TIME = 253_402_300_800  # The year 10,000.


class AmbiguousRows(NamedTuple):
    """The places of rows that can be read in two ways, and the refusal of their file.

    A ledger that is past these rows may go on, so they are refused only when reading begins.
    """

    places: Array
    refusal: str


@dataclass(frozen=True)
class Rows:
    """The cells of a source's rows, before they are read as times, numbers and keys.

    Attributes:
        cells: By field, and for "time": text without outer blanks, numbers or `datetime64`.
        content: Returns the text of a row, given its index.
        broken: The rows that could not be split into cells.
        columns: The headings of the fields, where the source has any.
        mark: The decimal mark of numbers in text, or None if it is not known.
        keyless: Whether a row may lack its key, for each row or for all.
        in_utc: The fields whose `datetime64` are known to be in UTC.
        ambiguous: The rows whose numbers can be read in two ways.
        flagged: By index, why the source itself says that a row is not to be trusted.
    """

    cells: Mapping[str, Cells]
    places: Array
    content: Callable[[int], str]
    broken: Sequence[Malformed] = ()
    columns: Mapping[str, Column] = field(default_factory=dict)
    mark: str | None = None
    keyless: Array | bool = False
    in_utc: Collection[str] = ()
    ambiguous: Sequence[AmbiguousRows] = ()
    flagged: Mapping[int, str] = field(default_factory=dict)


def excerpt(text: str) -> str:
    """Return the start of a text as valid UTF-8, so that a ledger can store it."""
    return text[:MOST_CONTENT].encode(errors="backslashreplace").decode()


def malformed(place: int, reason: str, content: str) -> Malformed:
    return Malformed(place, excerpt(reason), excerpt(content))


def flagged_rows(qualities: Mapping[str, list[str]], *, codes: bool = True) -> dict[int, str]:
    """Return why a quality column marks a row as bad, by row. `codes` also reads OPC codes."""
    return {
        row: f'"{heading}" is "{cells[row][:80]}", so its value is not trusted'
        for heading, cells in qualities.items()
        for row in np.flatnonzero(untrusted(heading if codes else "", cells)).tolist()
    }


def times_of(
    rows: Rows, fields: Fields, name: str = TIME, arrivals: Arrivals | None = None
) -> Times:
    """Read the rows' times, or their other column of times that is called `name`.

    In a file, the other rows may resolve an ambiguous time. A topic's message is read on its own,
    or by the `arrivals` before it.
    """
    source, where = fields.source, None if is_topic(fields.source) else fields.where

    def part(name: str) -> TimePart:
        heading = rows.columns[name].heading if name in rows.columns else name
        chosen = isinstance(source.columns, Mapping) and TIME_PARTS.get(name) in source.columns
        return TimePart(heading, rows.cells[name], chosen)

    others = {DATE: DATE} | (TIME_PARTS if name == TIME else {})
    heading, cells, _ = part(name)
    # A zone in the heading of the time also holds for another column that states none.
    stated = None if name == TIME else zone_of_heading(part(TIME).heading, "UTC", where)
    return read_times(
        cells,
        f"{TIME} (UTC)" if name in rows.in_utc else heading,
        parts={each: part(own) for own, each in others.items() if own in rows.cells},
        mark=rows.mark,
        day_first=source.day_first,
        zone=source.zone or (str(stated) if stated else None),
        keys=rows.cells.get(fields.stream.key or ""),
        content=rows.content,
        where=where,
        arrivals=arrivals,
    )


def to_events(
    rows: Rows, read: Times, stream: Stream, known: Times | None = None
) -> tuple[Events, list[Malformed]]:
    """Return the valid rows as events, and the others as malformed, each with its first fault.

    `read` has the rows' times. `known` says when each row becomes known, and the events carry that
    as the number `KNOWN`.
    """
    times = read.seconds
    reasons = dict(rows.flagged)

    def reject(name: str, bad: Array, why: Callable[[int, str], str] | str) -> None:
        for row in np.flatnonzero(bad).tolist():
            if row not in reasons:
                cell = text_of(rows.cells[name][row])[:80]
                missing = cell.lower() in MISSING or cell == "NaT"
                clause = why if isinstance(why, str) else why(row, cell)
                state = "missing" if missing else f'"{cell}", {clause}'
                reasons[row] = f'"{known_column(stream) if name == KNOWN else name}" is {state}'

    reject(TIME, ~(np.abs(times) < _LAST_TIME), read.why)
    texts = {}
    for name in [n for n in (stream.key, *text_fields(stream)) if n and n in rows.cells]:
        texts[name] = np.array(words := texts_of(rows.cells[name]), object)
        naming = name in (stream.key, stream.id)
        if naming and (blank := {word for word in set(words) if word.lower() in MISSING}):
            excused = np.logical_and(name == stream.key, rows.keyless)
            reject(name, np.array([word in blank for word in words]) & ~excused, "")
    numbers = {}
    for name, signal in number_signals(stream).items():
        values, problems = _in_unit(rows, name, signal.unit)
        numbers[name] = values
        low, high = signal.flat("low")[0], signal.flat("high")[0]
        reject(name, ~np.isfinite(values), partial(_why_no_number, problems))
        reject(name, values < low, f"which is below {low:g}")
        reject(name, values > high, f"which is above {high:g}")
    if known:
        numbers[KNOWN] = known.seconds
        if known_column(stream):
            reject(KNOWN, ~(np.abs(known.seconds) < _LAST_TIME), known.why)
    keys = texts[stream.key] if stream.key in texts else np.full(len(times), "", object)
    events = Events(times, keys, rows.places, numbers, {n: texts[n] for n in text_fields(stream)})
    bad = [malformed(int(rows.places[k]), why, rows.content(k)) for k, why in reasons.items()]
    valid = np.ones(len(times), bool)
    valid[list(reasons)] = False
    return events[valid] if reasons else events, sorted([*rows.broken, *bad])


def events_of(columns: Mapping[str, ArrayLike], stream: Stream) -> tuple[Events, list[Malformed]]:
    """Make events from a column for each field and "time" in seconds. Places count from 1."""
    cells = {}
    for name in (TIME, *all_fields(stream), *filter(None, [known_column(stream)])):
        if name in columns:
            cells[name] = np.asarray(columns[name])
            if cells[name].ndim != 1 or len(cells[name]) != len(cells[TIME]):
                raise InputError(
                    f'The column "{name}" must have one value for each time, '
                    f"not the shape {cells[name].shape}."
                )
        elif not (name == stream.key and stream.key_optional):
            raise InputError(f'The events have no column "{name}". {suggest(name, columns)}')
    column = known_column(stream)
    rows = Rows(
        cells | ({KNOWN: cells[column]} if column else {}),
        np.arange(1, len(cells[TIME]) + 1),
        lambda row: ", ".join(f"{name}={values[row]}" for name, values in cells.items()),
    )
    known = _times(cells[column]) if column else None
    events, bad = to_events(rows, _times(cells[TIME]), stream, known)
    return sorted_by_known_at(events, stream), bad


def _times(cells: Array) -> Times:
    return Times(from_moments(cells) if is_datetime64(cells) else numbers_of(cells, None))


def _why_no_number(problems: Mapping[str, str], row: int, cell: str) -> str:
    return problems.get(cell, "which is not a finite number")


def _in_unit(rows: Rows, name: str, unit: str | None) -> tuple[Floats, dict[str, str]]:
    """Return a field's numbers, and what is wrong with the cells that give none."""
    column = rows.columns.get(name) or Column(name, name, None, {})
    what = f'The column "{column.heading}"'
    stated = stated_unit(what, column, unit) if unit else None if column.doubtful else column.unit
    return read_quantities(
        rows.cells[name],
        rows.mark,
        heading=column.heading,
        stated=None if unit == "" else stated,
        wanted=unit,
    )
