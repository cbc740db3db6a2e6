"""Turns a source's cells into sound events, and says what is wrong with the other rows."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from simduct.core.cells import MISSING, with_point
from simduct.core.headings import Column, require_part_of_name
from simduct.core.units import conversion
from simduct.core.values import TIME, Array, Floats
from simduct.live.definition.stream import Stream, number_signals, text_fields
from simduct.live.sources import times as clock
from simduct.live.sources.events import Events, Malformed
from simduct.live.sources.fields import DATE

MOST_CONTENT = 500
MOST_LINE = 10**7

_LAST_TIME = 253_402_300_800  # The year 10,000.
_WHOLE = re.compile(r"(-?\d+)[.,]0+")
_CURRENCY = re.compile(r"^([-+]?)[$\u20ac\u00a3\u00a5]\s*|\s*[$\u20ac\u00a3\u00a5]$")
_DATED = re.compile(r":|\d{4}\s\d")
_TRUTH = {"true": 1.0, "false": 0.0}

Cells = list[str] | Array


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
    """

    cells: Mapping[str, Cells]
    places: Array
    content: Callable[[int], str]
    broken: Sequence[Malformed] = ()
    columns: Mapping[str, Column] = field(default_factory=dict)
    mark: str | None = None
    keyless: Array | bool = False


def malformed(place: int, reason: str, content: str) -> Malformed:
    """With texts that are short, and fit to be stored."""
    reason, content = (
        text[:MOST_CONTENT].encode(errors="backslashreplace").decode() for text in (reason, content)
    )
    return Malformed(place, reason, content)


def times_of(rows: Rows, day_first: bool | None, where: str | None) -> Floats:
    """In seconds, or NaN. A file, which `where` names, may settle what one row leaves open."""
    cells, alone = rows.cells[TIME], where is None
    heading = rows.columns[TIME].heading if TIME in rows.columns else TIME
    if not isinstance(cells, list) and cells.dtype.kind == "M":
        return clock.from_moments(cells)
    if DATE in rows.cells:
        cells = clock.with_dates(texts_of(cells), texts_of(rows.cells[DATE]), alone=alone)
    numbers = numbers_of(cells, rows.mark)
    texts = cells if isinstance(cells, list) else []
    worded = [texts[row] for row in np.flatnonzero(np.isnan(numbers)).tolist()] if texts else []
    if where is not None:
        clock.require_unspoiled(texts, numbers, heading, where)
        day_first = clock.settle_day_first(worded, day_first, where)
    times = clock.from_numbers(numbers, heading, alone=alone)
    if worded:
        times[np.isnan(numbers)] = dates = clock.from_texts(worded, day_first)
        if not alone and np.isfinite(dates).sum() > len(texts) / 2:
            times[np.abs(numbers) < 1e8] = np.nan  # A small number among dates is a scrap.
    return times


def numbers_of(cells: Cells, mark: str | None) -> Floats:
    """NaN for what is none."""
    if mark != "," or not isinstance(cells, list):
        try:
            return np.array(cells, np.float64)
        except ValueError:
            pass
    numbers = {cell: _number(str(cell), mark) for cell in set(cells)}
    return np.fromiter(map(numbers.__getitem__, cells), np.float64, len(cells))


def texts_of(cells: Cells) -> list[str]:
    """A whole number is spelled alike, whether it came as 17850, 17850.0 or "17850.0"."""
    if not isinstance(cells, list):
        cells = (cells.astype(str) if cells.dtype.kind in "MS" else cells).tolist()
    texts = {cell: _text(cell) for cell in set(cells)}
    return list(map(texts.__getitem__, cells))


def sift(
    rows: Rows, times: Floats, stream: Stream, day_first: bool | None = None
) -> tuple[Events, list[Malformed]]:
    """Each row is an event, or else malformed for the first reason that it gives."""
    reasons: dict[int, str] = {}

    def refuse(name: str, bad: Array, why: Callable[[str], str]) -> None:
        for row in np.flatnonzero(bad).tolist():
            if row not in reasons:
                cell = _text(rows.cells[name][row])[:80]
                missing = cell.lower() in MISSING or cell == "NaT"
                state = "missing" if missing else f'"{cell}", {why(cell)}'
                reasons[row] = f'"{name}" is {state}'

    refuse(TIME, ~(np.abs(times) < _LAST_TIME), lambda cell: clock.why_no_time(cell, day_first))
    texts = {}
    for name in filter(
        rows.cells.__contains__, [*filter(None, [stream.key]), *text_fields(stream)]
    ):
        texts[name] = np.array(words := texts_of(rows.cells[name]), object)
        naming = name in (stream.key, stream.id)
        if naming and (blank := {word for word in set(words) if word.lower() in MISSING}):
            excused = np.logical_and(name == stream.key, rows.keyless)
            refuse(name, np.array([word in blank for word in words]) & ~excused, str)
    numbers = {}
    for name, signal in number_signals(stream).items():
        values = numbers[name] = _in_unit(rows, name, signal.unit)
        low, high = signal.flat("low")[0], signal.flat("high")[0]
        refuse(name, ~np.isfinite(values), lambda _: "which is not a finite number")
        refuse(name, values < low, f"which is below {low:g}".format)
        refuse(name, values > high, f"which is above {high:g}".format)
    keys = texts[stream.key] if stream.key in texts else np.full(len(times), "", object)
    events = Events(times, keys, rows.places, numbers, {n: texts[n] for n in text_fields(stream)})
    bad = [malformed(int(rows.places[k]), why, rows.content(k)) for k, why in reasons.items()]
    sound = np.ones(len(times), bool)
    sound[list(reasons)] = False
    return events[sound] if reasons else events, sorted([*rows.broken, *bad])


def _in_unit(rows: Rows, name: str, unit: str | None) -> Floats:
    values, column = numbers_of(rows.cells[name], rows.mark), rows.columns.get(name)
    if not (unit and column and column.unit):
        return values
    what = f'The column "{column.heading}"'
    if column.doubtful:
        require_part_of_name(what, column.unit, unit)
        return values
    return np.asarray(conversion(what, column.unit, unit)(values))


def _number(cell: str, mark: str | None) -> float:
    if len(cell) > 100 or _DATED.search(cell) or (mark is None and "," in cell and "." not in cell):
        return np.nan
    try:
        return float(with_point(_CURRENCY.sub(r"\1", cell), mark or "."))
    except ValueError:
        return _TRUTH.get(cell.lower(), np.nan)


def _text(cell: object) -> str:
    if cell is None or cell != cell:
        return ""
    text = str(cell).lower() if isinstance(cell, bool) else str(cell).strip()
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text
