"""Reads a column of times. What one cell leaves open is settled by the others, or refused."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simduct.core.cells import Cells, numbers_of, texts_of
from simduct.core.times import spellings
from simduct.core.values import TIME, Floats


@dataclass(frozen=True)
class Times:
    """The moments that a column's cells stand for.

    Attributes:
        seconds: Since 1970 in UTC, or NaN. For an interval, this is its start.
        ends: The end of each cell's interval, or NaN. None if the column holds no intervals.
        why: Given a row whose time is NaN and its cell, returns a clause such as "which is not
            a time".
    """

    seconds: Floats
    ends: Floats | None = None
    why: Callable[[int, str], str] = lambda row, cell: "which is not a time"


def read_times(
    cells: Cells,
    heading: str = TIME,
    *,
    dates: Cells | None = None,
    mark: str | None = None,
    day_first: bool | None = None,
    where: str | None = None,
) -> Times:
    """Return the times of a column of texts, numbers or `datetime64`.

    Args:
        heading: The column's heading, which may state a unit.
        dates: A column of dates, for cells that hold only a time of day.
        mark: The decimal mark of numbers in text, if it is known.
        day_first: Whether 01/02/2024 is in February, where the column cannot tell.
        where: The file that holds the whole column. With None, each cell is judged alone.

    Raises:
        InputError: A whole column can be read in more than one way.
    """
    alone = where is None
    if not isinstance(cells, list) and cells.dtype.kind == "M":
        return Times(spellings.from_moments(cells))
    if dates is not None:
        cells = spellings.with_dates(texts_of(cells), texts_of(dates), alone=alone)
    numbers = numbers_of(cells, mark)
    texts = cells if isinstance(cells, list) else []
    worded = [texts[row] for row in np.flatnonzero(np.isnan(numbers)).tolist()] if texts else []
    if where is not None:
        spellings.require_unspoiled(texts, numbers, heading, where)
        day_first = spellings.settle_day_first(worded, day_first, where)
    times = spellings.from_numbers(numbers, heading, alone=alone)
    if worded:
        times[np.isnan(numbers)] = dated = spellings.from_texts(worded, day_first)
        if not alone and np.isfinite(dated).sum() > len(texts) / 2:
            times[np.abs(numbers) < 1e8] = np.nan  # A small number among dates is a scrap.
    return Times(times, why=lambda _, cell: spellings.why_no_time(cell, day_first))
