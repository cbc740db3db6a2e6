"""Turns a source's cells into sound events, and says what is wrong with the other rows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from simduct.core.values import TIME, Array, Floats
from simduct.io.cells import MISSING, Cells, text_of, texts_of
from simduct.io.tables.column_units import stated_unit
from simduct.io.tables.headings import Column
from simduct.io.tables.quality import untrusted
from simduct.io.tables.quantities import read_quantities
from simduct.io.times.arrivals import Arrivals
from simduct.io.times.column import Times, read_times
from simduct.io.times.parts import TimePart
from simduct.io.times.zones import zone_of_heading
from simduct.live.definition.stream import Stream, known_column, number_signals, text_fields
from simduct.live.sources.events import KNOWN, Events, Malformed
from simduct.live.sources.fields import DATE, TIME_PARTS
from simduct.live.sources.source import Source

MOST_CONTENT = 500

_LAST_TIME = 253_402_300_800  # The year 10,000.


class Unclear(NamedTuple):
    """The places of rows that can be read in two ways, and the refusal of their file.

    A ledger that is past these rows may go on, so they are refused only when reading begins.
    """

    places: Array
    refusal: str


@dataclass(frozen=True)
class Rows:
    """What a source holds, before it is understood.

    Attributes:
        cells: By field, and for "time": text without outer blanks, numbers or `datetime64`.
        content: Shows a row, given its index.
        broken: What could not even be parted into cells.
        columns: The headings of the fields, where the source has any.
        mark: What decimals follow in text; None if that is not known.
        keyless: Whether each row, or any, may do without a key.
        in_utc: The fields whose `datetime64` are known to be in UTC.
        unclear: Rows whose numbers would be a guess.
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
    unclear: Sequence[Unclear] = ()
    flagged: Mapping[int, str] = field(default_factory=dict)


def malformed(place: int, reason: str, content: str) -> Malformed:
    """With texts that are short, and fit to be stored."""
    reason, content = (
        text[:MOST_CONTENT].encode(errors="backslashreplace").decode() for text in (reason, content)
    )
    return Malformed(place, reason, content)


def flagged_rows(qualities: Mapping[str, list[str]], *, codes: bool = True) -> dict[int, str]:
    """Return, by row, which of these columns marks it as bad: by a word, or also by `codes`."""
    return {
        row: f'"{heading}" is "{cells[row][:80]}", so its value is not trusted'
        for heading, cells in qualities.items()
        for row in np.flatnonzero(untrusted(heading if codes else "", cells)).tolist()
    }


def times_of(
    rows: Rows,
    source: Source,
    where: str | None,
    key: str | None = None,
    *,
    name: str = TIME,
    arrivals: Arrivals | None = None,
) -> Times:
    """Read the rows' times, or their other column of times that is called `name`.

    Args:
        where: The file that holds the rows, which may settle what one leaves open. With None,
            each is a message that is judged alone, or by the `arrivals` before it.
        key: The field that says whom a row is about.
    """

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
        keys=rows.cells.get(key or ""),
        content=rows.content,
        where=where,
        arrivals=arrivals,
    )


def sift(
    rows: Rows, read: Times, stream: Stream, known: Times | None = None
) -> tuple[Events, list[Malformed]]:
    """Each row is an event, or else malformed for the first reason that it gives.

    `known` says when each becomes known. The events carry that as the number `KNOWN`.
    """
    times = read.seconds
    reasons = dict(rows.flagged)

    def refuse(name: str, bad: Array, why: Callable[[int, str], str] | str) -> None:
        for row in np.flatnonzero(bad).tolist():
            if row not in reasons:
                cell = text_of(rows.cells[name][row])[:80]
                missing = cell.lower() in MISSING or cell == "NaT"
                clause = why if isinstance(why, str) else why(row, cell)
                state = "missing" if missing else f'"{cell}", {clause}'
                reasons[row] = f'"{known_column(stream) if name == KNOWN else name}" is {state}'

    refuse(TIME, ~(np.abs(times) < _LAST_TIME), read.why)
    texts = {}
    for name in filter(
        rows.cells.__contains__, [*filter(None, [stream.key]), *text_fields(stream)]
    ):
        texts[name] = np.array(words := texts_of(rows.cells[name]), object)
        naming = name in (stream.key, stream.id)
        if naming and (blank := {word for word in set(words) if word.lower() in MISSING}):
            excused = np.logical_and(name == stream.key, rows.keyless)
            refuse(name, np.array([word in blank for word in words]) & ~excused, "")
    numbers = {}
    for name, signal in number_signals(stream).items():
        values, problems = _in_unit(rows, name, signal.unit)
        numbers[name] = values
        low, high = signal.flat("low")[0], signal.flat("high")[0]
        refuse(name, ~np.isfinite(values), partial(_why_no_number, problems))
        refuse(name, values < low, f"which is below {low:g}")
        refuse(name, values > high, f"which is above {high:g}")
    if known:
        numbers[KNOWN] = known.seconds
        if known_column(stream):
            refuse(KNOWN, ~(np.abs(known.seconds) < _LAST_TIME), known.why)
    keys = texts[stream.key] if stream.key in texts else np.full(len(times), "", object)
    events = Events(times, keys, rows.places, numbers, {n: texts[n] for n in text_fields(stream)})
    bad = [malformed(int(rows.places[k]), why, rows.content(k)) for k, why in reasons.items()]
    sound = np.ones(len(times), bool)
    sound[list(reasons)] = False
    return events[sound] if reasons else events, sorted([*rows.broken, *bad])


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
