"""Time zones: their names, and the moments at which their clocks show a given time."""

import bisect
import datetime
import functools
import itertools
import re
import zoneinfo
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Array, Flags, Floats

HOUR, DAY = 3600, 86_400
GIVE_ZONE = (
    'Give the zone, as in --zone Europe/Berlin, zone="Europe/Berlin" or a heading '
    '"time [Europe/Berlin]", or UTC if the clock never changes'
)

_OFFSET = re.compile(r"(?:UTC|GMT)?([-+])(1[0-4]|0?\d)(?::?([0-5]\d))?")
_PLACE = re.compile(r"\b(?:A[a-z]{3,9}|Europe|Indian|Pacific|US)(?:/[A-Z][\w-]+)+")
_UNIVERSAL = re.compile(r"(?<![a-z])(?:UTC|GMT)(?![a-z/]) ?([-+]\d\d?(?::?\d\d)?)?", re.I)
_ABBREVIATION = re.compile(
    r"(?<![A-Za-z])(?:WES?T|[ECMP]T|(?i:[CE]ES?T|[ECMP][SDP]T|(?:A[ECW]|NZ)[SD]T|[BIJK]ST|MES?Z"
    r"|HKT|SGT|MSK))(?![A-Za-z])"
)
# A single name, such as CET or EST, is used both for a clock that changes and for one that doesn't.
_ZONES_BY_ABBREVIATION = {
    "Europe/Berlin": ("CET/CEST", "MEZ/MESZ"),
    "Europe/Athens": ("EET/EEST",),
    "Europe/Lisbon": ("WET/WEST",),
    "America/New_York": ("EST/EDT", "EPT", "ET"),
    "America/Chicago": ("CST/CDT", "CPT", "CT"),
    "America/Denver": ("MST/MDT", "MPT"),
    "America/Los_Angeles": ("PST/PDT", "PPT", "PT"),
    "Australia/Sydney": ("AEST/AEDT",),
    "Asia/Tokyo": ("JST",),
    "Asia/Seoul": ("KST",),
}
# Most other zones put their clocks back at the same wall time as one of these.
_TYPICAL_ZONES = (
    *(f"Europe/{city}" for city in ("Berlin", "London", "Athens", "Chisinau", "Istanbul")),
    *(f"America/{city}" for city in ("New_York", "Havana", "Mexico_City", "Nuuk", "Santiago")),
    *(f"Asia/{city}" for city in ("Jerusalem", "Beirut", "Amman", "Damascus", "Gaza", "Tehran")),
    *(f"Pacific/{city}" for city in ("Auckland", "Chatham", "Easter", "Fiji", "Apia")),
    *("America/Sao_Paulo", "America/Asuncion", "Africa/Cairo", "Africa/Casablanca"),
    *("Australia/Sydney", "Australia/Lord_Howe", "Atlantic/Azores", "Europe/Moscow"),
)
_YEAR = 365 * DAY
_PROBE_STEP = 5 * DAY  # No zone has changed its clocks twice within this time.
_FIRST, _LAST = -70 * _YEAR, 230 * _YEAR  # Outside these, the clocks are taken not to change.


class Change(NamedTuple):
    """A clock change: its moment, and the zone's offset from UTC before and after it."""

    moment: int
    before: int
    after: int


class Repeat(NamedTuple):
    """The wall times from `start` up to `end`, which a clock shows twice."""

    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start

    def holds(self, walls: Floats) -> Flags:
        return (walls >= self.start) & (walls < self.end)


def zone_named(name: object) -> datetime.tzinfo:
    """Return the zone of an IANA name such as "Europe/Berlin", or of an offset such as "+10:00"."""
    if name == "UTC":
        return datetime.UTC
    if not isinstance(name, str):
        raise InputError(f'zone must be a name such as "Europe/Berlin", not {name!r:.80}.')
    if offset := _OFFSET.fullmatch(name):
        span = datetime.timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return datetime.timezone(-span if offset[1] == "-" else span)
    # The database also has "EST", which ignores summer time, and "localtime", which is this host's.
    if "/" in name:
        try:
            return zoneinfo.ZoneInfo(name)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            pass
    places = sorted(each for each in zoneinfo.available_timezones() if "/" in each)
    city = name.replace(" ", "_").lower()
    near = [each for each in places if each.lower().endswith(city) and len(city) > 3]
    hint = f' Did you mean "{near[0]}"?' if near else ""
    raise InputError(
        f'"{name[:80]}" is not a zone.{hint} Give a place such as "Europe/Berlin" or '
        '"America/New_York", "UTC", or an offset such as "+10:00" for a clock that never changes.'
    )


def zone_of_heading(heading: str, given: str | None, where: str | None) -> datetime.tzinfo | None:
    """Return the zone that a heading states, if it states one.

    Raises:
        InputError: The heading has an abbreviation that leaves the zone open, and none is `given`.
    """
    heading = heading[:200]
    if place := _PLACE.search(heading):
        try:
            return zone_named(place[0])
        except InputError:
            if heading[place.start() - 1 :][:1] in ("(", "["):
                raise
    found = "/".join(_ABBREVIATION.findall(heading)).upper()
    if not found and (universal := _UNIVERSAL.search(heading)):
        return zone_named(universal[1] or "UTC")
    if stated := [name for name, spellings in _ZONES_BY_ABBREVIATION.items() if found in spellings]:
        return zone_named(stated[0])
    if found and given is None:
        raise InputError(
            f'In {where or "the source"}, "{heading}" is in {found}, which does not say whether '
            "its clock changes. Give the zone as a place, as in --zone Europe/Berlin, or as an "
            'offset, as in zone="+01:00", or put either in the heading: "time [UTC+01:00]".'
        )
    return None


def readings(walls: Floats, zone: datetime.tzinfo) -> tuple[Floats, Floats]:
    """Return each wall time's moment by the offset before, and after, a clock change near it.

    The two are equal where the time occurs once. The first is the earlier where the time occurs
    twice, and the later where the clock skips it.
    """
    if not (changes := changes_near(walls, zone)):
        given = walls[np.isfinite(walls)]
        moments = walls - _offset(zone, float(given[0]) if len(given) else 0)
        return moments, moments.copy()
    moment, before, after = np.array(changes).T
    offsets = np.append(before, after[-1])
    first = offsets[np.searchsorted(moment + np.maximum(before, after), walls, "right")]
    second = offsets[np.searchsorted(moment + np.minimum(before, after), walls, "right")]
    return walls - first, walls - second


def period_ends(walls: Floats, zone: datetime.tzinfo) -> Floats:
    """Return the moments at which periods end, by the offset that held during those periods."""
    return readings(walls - 1, zone)[0] + 1


def abbreviations(moments: Floats, zone: datetime.tzinfo) -> Array:
    """Return what the zone's time is called at each moment, such as "CEST"."""
    quarters, which = np.unique(np.nan_to_num(moments) // 900, return_inverse=True)
    return np.array([_local(zone, 900 * each).tzname() for each in quarters.tolist()])[which]


def changes_near(times: Floats, zone: datetime.tzinfo) -> list[Change]:
    """Return the zone's clock changes from some days before the first time to after the last."""
    given = times[np.isfinite(times)]
    if isinstance(zone, datetime.timezone) or not len(given):
        return []
    span = np.clip([given.min() - 2 * DAY, given.max() + 2 * DAY], _FIRST, _LAST) // _YEAR
    years = range(int(span[0]), int(span[1]) + 1)
    return [change for year in years for change in _changes_in(zone, year)]


def repeats_near(walls: Floats, zone: datetime.tzinfo | None) -> list[Repeat]:
    """Return the repeated hours that hold or end at one of `walls`, in `zone` or in any zone."""
    zones = map(zoneinfo.ZoneInfo, _TYPICAL_ZONES) if zone is None else [zone]
    walls = np.unique(walls[(walls > _FIRST) & (walls < _LAST)])
    years = np.unique([(walls - DAY) // _YEAR, (walls + DAY) // _YEAR]).astype(int).tolist()
    return [
        repeat
        for repeat in _repeats_in(tuple(zones), tuple(years))
        if np.searchsorted(walls, repeat.start) < np.searchsorted(walls, repeat.end, "right")
    ]


def wall_text(wall: float) -> str:
    """Return a wall time as in "2024-10-27 02:00"."""
    return str(np.datetime64(int(wall), "s")).replace("T", " ").removesuffix(":00")


@functools.lru_cache(16)
def _repeats_in(zones: Iterable[datetime.tzinfo], years: Iterable[int]) -> list[Repeat]:
    found = {
        Repeat(moment + after, moment + before)
        for zone, year in itertools.product(zones, years)
        for moment, before, after in _changes_in(zone, year)
        if after < before
    }
    return sorted(found)


@functools.lru_cache(4096)
def _changes_in(zone: datetime.tzinfo, year: int) -> list[Change]:
    """Return the clock changes in one span of 365 days since 1970. `zoneinfo` cannot list them."""
    probes = range(year * _YEAR, (year + 1) * _YEAR + 1, _PROBE_STEP)
    offsets, changes = [_offset(zone, probe) for probe in probes], []
    for probe, (before, after) in zip(probes, itertools.pairwise(offsets), strict=False):
        if before != after:
            seconds = range(probe, probe + _PROBE_STEP + 1)
            past = bisect.bisect(seconds, False, key=lambda at: _offset(zone, at) != before)
            changes.append(Change(seconds[past], before, after))
    return changes


def _local(zone: datetime.tzinfo, moment: float) -> datetime.datetime:
    since = datetime.timedelta(seconds=min(max(moment, _FIRST), _LAST))
    return (datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC) + since).astimezone(zone)


def _offset(zone: datetime.tzinfo, moment: float) -> int:
    return int((_local(zone, moment).utcoffset() or datetime.timedelta()).total_seconds())
