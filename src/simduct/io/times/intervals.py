"""Splits cells such as "2024-01-13 09:00-10:00" into a start and an end.

The same characters can spell a time and its offset from UTC, so the whole column decides.
"""

import datetime
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from simduct.io.times import spellings
from simduct.io.times.zones import DAY, HOUR, readings

AMBIGUOUS = (
    "which may be an interval, or a time and its offset from UTC. Give the zone with --zone or "
    "zone=, or write an interval as 09:00 - 10:00 and an offset as 09:00:00-10:00"
)

_CLOCK = r"\d\d?[AB]?(?::?\d\d(?::\d\d(?:\.\d+)?)?)?(?: ?[APap][Mm])?(?: \(?[A-Z]{3,5}\)?)?"
_DATE = r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}(?![\d:.]))"
_DASH = r"(?: (?:-|to|bis) | ?(?:--|[\u2013\u2014~\u301c\u81f3]) ?)"
_ONE_DATE = re.compile(
    rf"(?P<date>.{{6,}}?(?<![-:])[ T])(?P<start>{_CLOCK})(?P<dash>{_DASH}|[-/])(?P<end>{_CLOCK})"
)
_TWO_DATES = re.compile(
    rf"(.{{8,}}?)(?:{_DASH}(?=.*\d{{4}}|{_DATE})|(?<=[\dZ)M])[-/](?={_DATE}))(.{{8,}})"
)
_MAY_HOLD = re.compile(
    r"[ T].*[-/~\u2013\u2014\u301c\u81f3]| to | bis |[~\u2013\u81f3]|"
    r"\d/\d{4}-|\d-\d\d?[./]\d\d?[./]"
)
_DIGITS = re.compile(r"(\d\d?)(?::?(\d\d))?")
_LONGEST = 200
# The offsets west of Greenwich that places keep, in seconds.
_OFFSETS = {HOUR * hours for hours in (*range(12), 2.5, 3.5, 4.5, 9.5)}


class Interval(NamedTuple):
    """The start and the end of an interval, each as text with a date.

    Attributes:
        undated: Whether the end had no date of its own, so that it may lie on the next day.
    """

    start: str
    end: str
    undated: bool


def intervals_in(
    cells: Sequence[str],
    zone: Callable[[], datetime.tzinfo | None],
    day_first: bool | None,
    *,
    alone: bool,
) -> dict[str, Interval | None]:
    """Return the interval of each cell that is one, and None for each cell that is ambiguous."""
    found: dict[str, Interval | None] = {}
    ambiguous: dict[str, re.Match[str]] = {}
    for cell in filter(_MAY_HOLD.search, dict.fromkeys(c for c in cells if len(c) < _LONGEST)):
        if (match := _ONE_DATE.fullmatch(cell)) and not _TWO_DATES.fullmatch(match["date"]):
            start, end = match["start"], match["end"]
            if match["dash"] == " - " and start.count(":") > end.count(":") == 1:
                continue  # An offset, with blanks around its sign.
            if end[-2:].upper() == "PM" and _DIGITS.fullmatch(start):
                noon = DAY // 2
                start += " PM" * (_seconds(start) % noon < _seconds(end) % noon)
            if match["dash"] == "-" and _DIGITS.fullmatch(end):
                if not _DIGITS.fullmatch(start) or abs(len(start) - len(end)) > 1:
                    continue  # An interval's ends are spelled alike, so this is an offset.
                ambiguous[cell] = match
            date = match["date"]
            found[cell] = Interval(date + _padded(start), date + _padded(end), undated=True)
        elif match := _TWO_DATES.fullmatch(cell):
            found[cell] = Interval(match[1], match[2], undated=False)
    for group in [[match] for match in ambiguous.values()] if alone else [[*ambiguous.values()]]:
        if group and not (verdict := _are_intervals(group, zone(), day_first)):
            for match in group:
                if verdict is None:
                    found[match[0]] = None
                elif _seconds(match["end"]) in _OFFSETS:
                    del found[match[0]]
    return found


def _are_intervals(
    matches: list[re.Match[str]], zone: datetime.tzinfo | None, day_first: bool | None
) -> bool | None:
    """Return whether cells such as "09:00-10:00" are intervals, or None if nothing shows it."""
    pairs = {(_seconds(match["start"]), _seconds(match["end"])) for match in matches}
    votes = 0
    for start, end in pairs:
        too_long = end <= start and (end - start) % DAY not in range(1, DAY // 2 + 1)
        votes += 1 if end not in _OFFSETS else -1 if too_long else end == 0
    # An interval's end moves with its start, while an offset stays.
    ends, lengths = {end for _, end in pairs}, {(end - start) % DAY for start, end in pairs}
    if len(lengths) > 2 * len(ends) and ends <= _OFFSETS:
        return False
    if evidence := votes or len(ends) - len(lengths) or len(ends & {start for start, _ in pairs}):
        return evidence > 0
    if matches[0]["date"].endswith("T"):
        return False
    if zone is None:
        return None
    walls = spellings.from_texts([m["date"] + m["start"] for m in matches], day_first).seconds
    behind = readings(walls, zone)[0] - walls
    return bool(np.mean(behind == [_seconds(match["end"]) for match in matches]) < 0.5)


def _seconds(clock: str) -> int:
    match = _DIGITS.match(clock)
    assert match
    return HOUR * int(match[1]) + 60 * int(match[2] or 0)


def _padded(clock: str) -> str:
    """Return "9" as "09:00", since a lone number after a date could be taken for anything."""
    return f"{clock:0>2}:00" if clock.isdigit() and len(clock) <= 2 else clock
