"""Reads rows as release 0.1.0 did, to show that a ledger's file is still the same.

That release took every local time for UTC, 2024011309 for a Unix time and 09:00-10:00 for an
offset. It overlooked a column of hours, a column of quality and some units. A ledger's checksum
covers the values that it used, so they are computed again.
"""

from dataclasses import replace

import numpy as np

from simduct.core.errors import InputError, log
from simduct.core.values import TIME
from simduct.io.cells import is_datetime64, numbers_of, texts_of
from simduct.io.times import spellings
from simduct.io.times.column import Times
from simduct.io.times.parts import DATE, with_dates
from simduct.io.times.zones import wall_text
from simduct.live.sources.decoding.rows import Rows
from simduct.live.sources.events import KNOWN, Events


def legacy_rows(rows: Rows) -> Rows:
    """Return the rows without what release 0.1.0 overlooked in their headings and numbers."""
    columns = {
        name: replace(column, unit=None if column.doubtful else column.unit, in_capitals=False)
        for name, column in rows.columns.items()
    }
    return replace(rows, columns=columns, mark=rows.mark or ".", flagged={})


def legacy_times(rows: Rows, day_first: bool | None, where: str) -> Times:
    """Return the times that release 0.1.0 gave the rows that it could read."""
    cells = rows.cells[TIME]
    if is_datetime64(cells):
        return Times(spellings.from_moments(np.asarray(cells)))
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


def report_differences(used: Events, unused: Events, today: Events, where: str) -> None:
    """Warn of the events that were used and that have other values `today`.

    Raises:
        InputError: The used events were dated too late, so that `unused` ones would precede them.
    """
    _, old, new = np.intersect1d(used.places, today.places, return_indices=True)
    then, now = used[old], today[new]
    for name, values in then.numbers.items():
        if name != KNOWN and len(rows := np.flatnonzero(values != now.numbers[name])):
            log.warning(
                'simduct: An earlier release took "%s" in row %d of %s for %g, which is %g. New '
                "events get their true values, which a policy trained on the old ones has not met.",
                *(name, then.places[rows[0]], where, values[rows[0]], now.numbers[name][rows[0]]),
            )
    if not (changed := then.times != now.times).any():
        return
    k = np.where(changed, then.times, -np.inf).argmax()
    cause = (
        f"The ledger was begun with another reading of the times in {where}, by an earlier release "
        f"or without its zone: it took row {then.places[k]} for "
        f"{wall_text(then.times[k])} UTC, which is {wall_text(now.times[k])} UTC."
    )
    if len(unused) and unused.times.min() < used.times.max():
        raise InputError(
            f"{cause} The new events would come before those that were used. Start a new ledger; "
            "this one can still be read. If only the zone differs, go on as before with --zone UTC "
            'or zone="UTC", and no zone in the heading.'
        )
    log.warning("simduct: %s New events get their true times.", cause)
