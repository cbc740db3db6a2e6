"""A calendar rule that says when an event becomes known."""

import datetime
import re
from dataclasses import KW_ONLY, dataclass

import numpy as np
from dateutil.relativedelta import relativedelta

from simduct.core.errors import InputError, require_count
from simduct.core.values import Floats
from simduct.io.times.zones import zone_named

_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d)?")


@dataclass(frozen=True)
class Schedule:
    """A time of day at which events become known, on a day that is counted from their own.

    `Schedule("13:00", days=-1, zone="Europe/Berlin")` is 13:00 on the day before, as for day-ahead
    prices. `Schedule(days=1, zone="UTC")` is the end of a daily bar, and `months=1` that of a
    monthly one.

    Args:
        at: The time of day. If a clock change repeats or skips it, the later reading counts.
        zone: The zone of that time, and of the calendar that tells an event's day.
        days: The days from the event's day on; negative for days before it.
        months: If given, the days count from the first of the month that is so many after the
            event's. `months=1, days=14` is the 15th of the next month.
    """

    at: str = "00:00"
    _: KW_ONLY
    zone: str
    days: int = 0
    months: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.at, str) and _TIME_OF_DAY.fullmatch(self.at)):
            raise InputError(
                f'A Schedule is at a time of day from "00:00" to "23:59", not {self.at!r:.80}. '
                "For the end of a day, give days=1."
            )
        zone_named(self.zone)
        require_count("A Schedule's days", self.days, 3660, least=-3660)
        if self.months is not None:
            require_count("A Schedule's months", self.months, 120, least=-120)


def scheduled_times(schedule: Schedule, stamps: Floats) -> Floats:
    """Return when the event of each stamp becomes known. All are seconds since 1970."""
    hour, minute, second, *_ = map(int, f"{schedule.at}:0".split(":"))
    zone, at = zone_named(schedule.zone), datetime.time(hour, minute, second)
    step = relativedelta(days=int(schedule.days))
    if schedule.months is not None:
        step += relativedelta(months=int(schedule.months), day=1)

    def known(stamp: float) -> float:
        try:
            day = datetime.datetime.fromtimestamp(stamp, zone).date() + step
            moment = datetime.datetime.combine(day, at, zone)
            return max(moment.timestamp(), moment.replace(fold=1).timestamp())
        except (OverflowError, ValueError):  # It lies outside the years 1 to 9999.
            return stamp

    minutes, places = np.unique(stamps // 60 * 60, return_inverse=True)
    return np.array([known(stamp) for stamp in minutes.tolist()], np.float64)[places]
