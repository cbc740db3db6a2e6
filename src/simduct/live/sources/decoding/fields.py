"""Finds the columns of a source that hold a stream's fields and its times."""

import dataclasses
import difflib
import re
from collections.abc import Collection, Mapping

from simduct.core.errors import InputError, suggest
from simduct.core.values import TIME
from simduct.io.tables.header import MOST_COLUMNS
from simduct.io.tables.headings import Column, columns_of
from simduct.io.tables.quality import quality_positions
from simduct.io.times import parts
from simduct.live.definition.stream import Stream, all_fields, declares_timing, known_column
from simduct.live.sources.events import KNOWN
from simduct.live.sources.source import Source

DATE = parts.DATE
TIME_PARTS = {f"@{part}": part for part in parts.PARTS}
"""The names under which columns such as "hour" are found. No field can have such a name."""

# In each list, the first match counts. Numbers come before dates, which may lack the hour or zone.
_TIME_HEADINGS = (
    *(TIME, "timestamp", "unix", "unix time", "unix timestamp", "epoch", "ts"),
    *(f"{name} {unit}" for name in (TIME, "timestamp", "ts") for unit in ("s", "ms", "us", "ns")),
    *("event time", "datetime", "time utc", "timestamp utc", "utc", "gmt time", "open time"),
    *(DATE, "created at", "t"),
    *(f"MTU ({zone})" for zone in ("UTC", "CET/CEST", "CET", "EET/EEST", "WET/WEST")),
    *("MTU", "datetime beginning utc", "datetime beginning ept"),
)
CLOSING_HEADINGS = (
    *("close time", "closing time", "close timestamp", "close datetime", "time close"),
    *("period end", "time period end", "interval end", "bar end", "window end", "delivery end"),
)
_END_HEADINGS = ("end time", "end timestamp", "end datetime", "datetime end", "end", "end date")
# These are listed, as a heading "A/B" need not mean A: "Price/Earnings" is no price.
_ALIASES = {"close": ["close/last"]}
_CALENDAR = {"@year", "@month", "@day"}
_MARKET_DATES = ("delivery date", "settlement date")  # They count only beside an hour.
_TIME_WORD = re.compile("time(?! ?zone)|hour", re.I)  # Its column may complete a date.
_QUALITY = re.compile("quality|status.?code", re.I)  # A plain "Status" may be an order's.
_TYPO = 0.8  # How similar to a name a heading must be to be suggested for it.
_MOST_LISTED = 20


class Fields:
    """Matches a stream's fields and times to the headings of a source.

    Attributes:
        where: The source's address, as errors name it.
        needed: The names for which the source must have a column.
    """

    def __init__(self, source: Source, stream: Stream) -> None:
        self.source, self.stream, self.where = source, stream, str(source.address)
        self._given = source.columns if isinstance(source.columns, Mapping) else {}
        column = known_column(stream)
        known = [*all_fields(stream), TIME, DATE, *parts.PARTS, *filter(None, [column])]
        for name in self._given:
            if name not in known:
                raise InputError(
                    f'columns gives a heading for "{name}", which the stream does not read. '
                    f"{suggest(name, known)}"
                )
        own = {name: self._given.get(name, name) for name in all_fields(stream)}
        taken = {own[name].casefold() for name in stream.numbers if name != TIME}
        clocks = [self._given.get(name, name) for name in _TIME_HEADINGS if name not in taken]
        self._names = {name: [heading, *_ALIASES.get(heading, ())] for name, heading in own.items()}
        self._names[TIME] = clocks[:1] if TIME in self._given else clocks
        self._names.setdefault(DATE, [self._given.get(DATE, DATE)])
        for name, part in TIME_PARTS.items():
            self._names[name] = [self._given[part]] if part in self._given else [*parts.PARTS[part]]
        spare = stream.key_optional and stream.key not in self._given
        self.needed = [TIME, *(n for n in all_fields(stream) if not (spare and n == stream.key))]
        self.needed += [name for name, part in TIME_PARTS.items() if part in self._given]
        if column:
            self._names[KNOWN] = [self._given.get(column, column)]
            self.needed.append(KNOWN)

    def in_utc(self) -> "Fields":
        """Return the same fields for a source whose local times are taken to be in UTC."""
        return Fields(dataclasses.replace(self.source, zone="UTC"), self.stream)

    def count(self, headings: list[str]) -> int:
        """Return how many of the names that the stream looks for are among `headings`."""
        return sum(bool(self._matches(name, headings)) for name in self._names)

    def find(self, headings: list[str], where: str) -> dict[str, Column]:
        """Return the column of each field, and of each part of the time, that `headings` has."""
        if len(headings) > MOST_COLUMNS:
            raise InputError(f"{where} has more than the limit of {MOST_COLUMNS:,} columns.")
        found = {}
        for name in self._names:
            matches = [*self._matches(name, headings).values()]
            if len(matches) == 1:
                found[name] = matches[0]
            elif matches and (name not in (DATE, *TIME_PARTS) or name in self.needed):
                both = " and ".join(f'"{each.heading}"' for each in matches[:2])
                raise InputError(f'In {where}, "{name}" could be {both}. Name or keep just one.')
        if TIME not in found and TIME not in self._given:
            if found.keys() >= _CALENDAR:
                found[TIME] = found["@day"]
            for name in _MARKET_DATES if "@hour" in found else ():
                if len(dates := columns_of(headings, name)) == 1:
                    found.setdefault(TIME, dates.popitem()[1])
        if TIME in found and not declares_timing(self.stream):
            found |= _closing_column(headings, found[TIME].heading)
        if TIME in found and found[TIME] == found.get(DATE) and "@hour" not in found:
            used = {column.position for column in found.values()}
            for position, heading in enumerate(headings):
                if position not in used and _TIME_WORD.search(heading):
                    found.setdefault("@hour", Column(heading, heading, None, {}, position=position))
        return found

    def qualities(self, headings: list[str], found: Mapping[str, Column]) -> dict[str, int]:
        """Return the position of each column that gives a number's quality, and is no field."""
        if not any(map(_QUALITY.search, headings)):
            return {}
        values = [found[name].position for name in self.stream.numbers if name in found]
        used = {column.position for column in found.values()}
        others = sorted({*quality_positions(headings, values).values()} - used)
        return {headings[k]: k for k in others if _QUALITY.search(headings[k])}

    def require(self, found: Collection[str], headings: list[str]) -> None:
        """Raise `InputError` unless every needed name is in `found`."""
        if not (missing := [name for name in dict.fromkeys(self.needed) if name not in found]):
            return
        wanted, known = [self._names[name][0] for name in missing], [h[:60] for h in headings if h]
        listed = ", ".join(f'"{each}"' for each in known[:_MOST_LISTED])
        hint = f"Its headings are {listed or 'empty'}{', ...' * (len(known) > _MOST_LISTED)}."
        if difflib.get_close_matches(wanted[0].lower(), [h.lower() for h in known], 1, _TYPO):
            hint = f"{suggest(wanted[0], known)} {hint}"
        lacking = " or ".join(f'"{each}"' for each in wanted)
        names = [known_column(self.stream) if name == KNOWN else name for name in missing]
        names = [TIME_PARTS.get(str(name), name) for name in names]
        option = ",".join(f"{name}=HEADING" for name in names)
        raise InputError(
            f"{self.where} has no column {lacking}. {hint} Say which to read with --columns "
            f'{option}, or columns="{option}".'
        )

    def _matches(self, name: str, headings: list[str]) -> dict[int, Column]:
        """Return a name's columns. If it has none, try without footnote marks as in "Close*"."""
        found = next(filter(None, (columns_of(headings, each) for each in self._names[name])), {})
        if found or (unmarked := [each.rstrip("*") for each in headings]) == headings:
            return found
        found = self._matches(name, unmarked)
        return {k: dataclasses.replace(each, heading=headings[k]) for k, each in found.items()}


def _closing_column(headings: list[str], time: str) -> dict[str, Column]:
    """Find the column that may hold a bar's closing time. Binance's JSON has "T" beside "t"."""
    likely = [each if re.search("end|clos", each, re.I) else "" for each in headings]
    for name in (*CLOSING_HEADINGS, *_END_HEADINGS) if any(likely) else ():
        if len(matches := columns_of(likely, name)) == 1:
            return {KNOWN: matches.popitem()[1]}
    pair = [time[:-1] + letter for letter in "tT"]
    if time.rpartition(".")[2] in ("t", "T") and set(pair) <= set(headings):
        return {KNOWN: Column(pair[1], pair[1], None, {}, position=headings.index(pair[1]))}
    return {}


def require_no_list(source: Source) -> None:
    """Refuse a list of `columns` for a source that names its own fields, such as JSON."""
    if isinstance(source.columns, list):
        raise InputError(
            f"{source.address} names its own fields, so columns cannot list them. Give the "
            'headings of those that go by other names, as in "time=Date,close=Last".'
        )
