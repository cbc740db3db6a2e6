"""Reads the columns that qualify a time: its milliseconds, its zone and a daylight saving flag.

Their headings may also mean other things, such as a latency or a customer's zone. So each counts
only if its cells fit the times.
"""

import datetime
import re

import numpy as np

from simduct.core.values import Array, Floats
from simduct.io.cells import numbers_of, texts_of
from simduct.io.times.parts import TimePart
from simduct.io.times.repeats import MissingZoneError
from simduct.io.times.zones import HOUR, repeats_near

_SURELY_MILLISECONDS = ("millisecond", "millitm")
_FEWEST_TIES = 10  # Rows that share their second with the row before, and so show an order.
_UNIVERSAL = re.compile(r"(?:Etc/)?(?:UTC|GMT|Z)? ?(?:[-+]?[0:.]+)?", re.I)
_ZONE = re.compile(r"(?:UTC|GMT)? ?[-+]\d\d:?\d\d|[A-Z]{2,4}T|MES?Z|[A-Z][A-Za-z]+/[A-Z][\w/+-]+")
_NUMERIC_OFFSET = re.compile(r"(?:UTC|GMT)? ?[-+]?\d[\d:.]*")


def fractions(seconds: Floats, column: TimePart, *, alone: bool) -> Floats | float:
    """Return what a column of milliseconds adds to each time, or 0 if it holds something else.

    Unless its heading or the user's choice settles that, the order of the rows must show it, which
    rows that are read `alone` cannot.
    """
    sure = column.chosen or column.heading.lower() in _SURELY_MILLISECONDS
    if alone and not sure:
        return 0.0
    numbers = numbers_of(column.cells, None)
    fitting = (numbers >= 0) & (numbers < 1000) & (numbers % 1 == 0) & (seconds % 1 == 0)
    if not sure:
        steps = np.diff(numbers)[np.diff(seconds) == 0]
        rising, falling = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
        ordered = abs(rising - falling) >= max(_FEWEST_TIES, 0.9 * (rising + falling))
        if not (ordered and fitting.mean() > 0.9):
            return 0.0
    return np.where(fitting, numbers / 1000, 0)


def require_no_zone(column: TimePart, walls: Floats, where: str | None) -> None:
    """Refuse to read times as UTC beside a column that names another zone.

    That may be the zone of the times, or of a customer or a site whose times are in UTC.
    """
    cells = texts_of(column.cells)
    pattern = _NUMERIC_OFFSET if "offset" in column.heading.lower() else _ZONE
    zones = {
        cell for cell in set(cells) if pattern.fullmatch(cell) and not _UNIVERSAL.fullmatch(cell)
    }
    if len(zones) < len(set(cells)) // 2:  # A torque "Tz" may now and then look like an offset.
        return
    if rows := [row for row in np.flatnonzero(np.isfinite(walls)).tolist() if cells[row] in zones]:
        row = min(rows, key=walls.__getitem__)  # A ledger that is past this row goes on in UTC.
        raise MissingZoneError(
            f'In {where or "the source"}, "{column.heading}" holds {cells[row][:80]}, which may be '
            f"the zone of the times. Give theirs with --zone or zone=, as a place such as "
            "Europe/Berlin or as UTC. If it differs from row to row, write each time's offset.",
            [row],
        )


def flagged_passes(walls: Floats, column: TimePart, zone: datetime.tzinfo) -> Array:
    """Return 0 or 1 for each row whose flag shows its pass through a repeated hour, and else -1.

    Some flags mark the second pass, as ERCOT's do, and others all of summer. Either way, the first
    pass has the flag of the hours before it.
    """
    stated = np.full(len(walls), -1)
    for repeat in repeats_near(walls, zone):
        flags = np.array(texts_of(column.cells))
        before = np.unique(flags[(walls < repeat.start) & (walls >= repeat.start - 12 * HOUR)])
        inside = repeat.holds(walls)
        if len(before) == 1 and len({*before, *flags[inside]}) == 2:
            stated[inside] = flags[inside] != before[0]
    return stated
