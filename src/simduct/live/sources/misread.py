"""Recognises a ledger that read a file's times otherwise than they are read now.

Release 0.1.0 took every local time for UTC, 2024011309 for a Unix time and 09:00-10:00 for an
offset, and it overlooked a column of hours. A ledger's checksum covers the times that it used, so
they are computed again to show that the file is still the same.
"""

import numpy as np

from simduct.core.errors import InputError
from simduct.core.tables.cells import numbers_of, texts_of
from simduct.core.times import spellings
from simduct.core.times.column import Times
from simduct.core.times.parts import DATE, with_dates
from simduct.core.times.zones import wall_text
from simduct.core.values import TIME
from simduct.live.sources.events import Events
from simduct.live.sources.rows import Rows


def earlier_times(rows: Rows, day_first: bool | None, where: str) -> Times:
    """Return the times that release 0.1.0 gave the rows that it could read."""
    cells = rows.cells[TIME]
    if not isinstance(cells, list) and cells.dtype.kind == "M":
        return Times(spellings.from_moments(cells))
    if DATE in rows.cells:
        cells = with_dates(texts_of(cells), texts_of(rows.cells[DATE]), alone=False)
    numbers = numbers_of(cells, rows.mark)
    seconds, dated, _ = spellings.from_numbers(numbers, [], rows.columns[TIME].heading, alone=False)
    for least, per_second in ((1e9, 1), (1e16, 1e6)):
        unix = dated & (numbers >= least) & (numbers < 10 * least)
        seconds[unix] = numbers[unix] / per_second
    if isinstance(cells, list):
        words = [cells[row] for row in np.flatnonzero(np.isnan(numbers)).tolist()]
        day_first = spellings.settle_day_first(words, day_first, where)
        seconds[np.isnan(numbers)] = spellings.from_texts(words, day_first).seconds
    return Times(seconds)


def difference(used: Events, now: Events, where: str) -> str | None:
    """Return a sentence about the newest used event whose time has changed, if there is one."""
    _, old, new = np.intersect1d(used.places, now.places, return_indices=True)
    if not (changed := used.times[old] != now.times[new]).any():
        return None
    k = np.where(changed, used.times[old], -np.inf).argmax()
    return (
        f"The ledger was begun with another reading of the times in {where}, by an earlier release "
        f"or without its zone: it took row {used.places[old[k]]} for "
        f"{wall_text(used.times[old[k]])} UTC, which is {wall_text(now.times[new[k]])} UTC."
    )


def require_not_late(used: Events, unused: Events, cause: str) -> None:
    """Refuse to go on if events at their true times would come before some that were used."""
    if len(unused) and unused.times.min() < used.times.max():
        raise InputError(
            f"{cause} The new events would come before those that were used. Start a new ledger; "
            "this one can still be read. If only the zone differs, go on as before with --zone UTC "
            'or zone="UTC", and no zone in the heading.'
        )
