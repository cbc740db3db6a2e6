"""Reads a recorded profile for a test case from a table."""

import os
from pathlib import Path

import numpy as np

from simduct.core.errors import InputError, log
from simduct.core.units.conversion import parse_unit
from simduct.core.verification.cases import Amount, Profile, seconds
from simduct.io.tables.sheet import Sheet
from simduct.io.tables.timestamps import elapsed, holds_timestamps, require_no_day_numbers
from simduct.io.times.parts import DATE


def read_profile(
    file: str | os.PathLike[str],
    column: str,
    unit: str,
    *,
    time: str = "time",
    at: Amount | None = None,
    hold: bool = False,
    zone: str | None = None,
    day_first: bool | None = None,
) -> Profile:
    """Return a column of a CSV file as a `Profile`.

    Args:
        column: The heading of the values.
        unit: The unit of the result. Values that state no unit are taken to be in it.
        time: The heading of the times: timestamps, or numbers, which are seconds by default.
        at: The time in the case at which the earliest row applies; by default 0.
        hold: Keep each value until the next. By default, straight lines join them.
        zone: The time zone of timestamps that state none, such as "Europe/Berlin".
        day_first: Whether the timestamp 01/02/2024 is in February, where the file cannot tell.
    """
    if not isinstance(unit, str):
        raise InputError(f'"{column}" needs a unit, or "" for a plain number; not {unit!r}.')
    parse_unit(f'"{column}"', unit)
    lead = 0.0 if at is None else seconds("The time at which a profile begins", at)
    sheet = Sheet(Path(file).expanduser(), [column, time], spare=[DATE])
    if holds_timestamps(sheet, clock := sheet.column(time)):
        times = elapsed(sheet, clock, day_first=day_first, zone=zone)
    else:
        require_no_day_numbers(sheet, clock, "s")
        times = sheet.numbers(clock, "s")
    values, lines = sheet.numbers(sheet.column(column), unit), np.array(sheet.lines)
    if (good := np.isfinite(times) & np.isfinite(values)).sum() < 2:
        raise InputError(f'{sheet.file} needs two or more rows with a "{time}" and a "{column}".')
    if not good.all():
        log.warning(
            'simduct: %s lacks "%s" or its time in %d of %d rows, first in line %d. '
            "They are left out.",
            *(sheet.file, column, (~good).sum(), len(good), lines[~good][0]),
        )
    order = np.flatnonzero(good)[np.argsort(times[good], kind="stable")]
    start, times, values, lines = np.nanmin(times), times[order], values[order], lines[order]
    for k in np.flatnonzero((np.diff(times) == 0) & (np.diff(values) != 0)):
        raise InputError(
            f'{sheet.file} has two values of "{column}" for one time, in lines {lines[k]} and '
            f"{lines[k + 1]}. Keep one; for jumps, pass hold=True."
        )
    times, first = np.unique(times, return_index=True)
    return Profile(times - start + lead, values[first], unit, hold=hold)
