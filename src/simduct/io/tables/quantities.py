"""Reads a column's cells as numbers in a unit, also those such as "2mm", "60.58K" and "0.52%"."""

import re
from collections.abc import Callable
from decimal import Decimal

import numpy as np

from simduct.core.errors import InputError
from simduct.core.units.conversion import conversion, si_unit, split_quantity
from simduct.core.values import Floats
from simduct.io.cells import DATED, Cells, decimal_mark, is_missing, numbers_of, with_point
from simduct.io.tables.headings import is_unit

UNCLEAR_COMMA = "whose comma may mark decimals or thousands. Save the file with decimal points"

_POWERS = {"k": 3, "K": 3, "M": 6, "B": 9, "%": -2}
_TEMPERATURE = re.compile(r"temp|kelvin|^t(?![a-z])", re.IGNORECASE)
_LONGEST = 200  # Characters of a number with its unit.


def read_quantities(
    cells: Cells,
    mark: str | None,
    *,
    heading: str,
    stated: str | None,
    wanted: str | None,
    si: bool = False,
) -> tuple[Floats, dict[str, str]]:
    """Return the cells in the unit `wanted`, with NaN for those that give no number.

    Also returns, for each such cell that is not just missing, a clause such as "which is not a
    number". Raises `InputError` if the column's own unit cannot be converted.

    Args:
        stated: The unit of the cells that name none. With None, they are taken as they are.
        wanted: With None, numbers are taken as they are, or converted to SI if `si` is true.
    """

    def convert(unit: str | None, what: str) -> Callable[[Floats], Floats]:
        if unit is None or (wanted is None and not si):
            return lambda values: values
        return conversion(what, unit, si_unit(what, unit) if wanted is None else wanted)

    def with_suffix(cell: str) -> float:
        if len(cell) > _LONGEST or DATED.search(cell):
            raise InputError("which is not a number")
        try:
            value, suffix = split_quantity("", with_point(cell, mark))
        except InputError:
            unclear = mark is None and re.match(r"[^,]*\d,\d", cell)
            raise InputError(UNCLEAR_COMMA if unclear else "which is not a number") from None
        if suffix == "-":  # As a unit, that would mean a plain number.
            raise InputError("which is not a number. Put the sign before the number")
        if suffix in _POWERS and _is_factor(suffix, heading, stated, wanted, si):
            return float(Decimal(repr(float(value))).scaleb(_POWERS[suffix]))
        if suffix and not is_unit(suffix):
            raise InputError("which is not a number, nor one with a known unit")
        if suffix and wanted is None and not si:
            raise InputError("which has a unit, though its signal has none")
        return float(convert(suffix or stated, "whose unit")(value))

    plain = numbers_of(cells, mark)
    values, problems = np.array(convert(stated, f'The column "{heading}"')(plain)), {}
    if isinstance(cells, list) and len(rows := np.flatnonzero(np.isnan(plain))):
        worded = [cells[row] for row in rows.tolist()]
        read = dict.fromkeys(worded, np.nan)
        for cell in (each for each in read if not is_missing(each)):
            try:
                read[cell] = with_suffix(cell)
            except InputError as error:
                problems[cell] = str(error).rstrip(".")
        values[rows] = [read[cell] for cell in worded]
    return values, problems


def has_unclear_comma(cell: str) -> bool:
    """Return whether a cell's comma may mark either decimals or thousands, as in "1,234"."""
    is_pair = re.fullmatch(r"[-+]?\d+,\d+[kKMB%]?", cell) is not None
    return is_pair and not decimal_mark(cell)


def _is_factor(suffix: str, heading: str, stated: str | None, wanted: str | None, si: bool) -> bool:
    """Return whether a suffix, such as the K of "300K", is a factor and not a unit."""
    if suffix == "%":
        return not wanted
    if wanted not in (None, "", "count") or (stated and is_unit(stated)):
        return False
    if wanted is not None:
        return True
    if suffix == "K" and _TEMPERATURE.search(heading):
        return False
    if si:  # Any unit would do here, and "K", "M" and "B" are also kelvin, metres and bytes.
        raise InputError(
            f'whose "{suffix}" may be a unit or a factor. Give the signal its unit, or "" for a '
            "plain number"
        )
    return True
