"""Time zones: their names, and the moments at which their clocks show a given time."""

import datetime
import re
import zoneinfo

from simduct.core.errors import InputError

_OFFSET = re.compile(r"(?:UTC|GMT)?([-+])(1[0-4]|0?\d)(?::?([0-5]\d))?")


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
