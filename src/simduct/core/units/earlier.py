"""Reads the units in files of release 0.1.0, which took every unit of pint's own registry."""

import functools
import math
import re
from contextlib import suppress
from typing import Any

from simduct.core.errors import InputError
from simduct.core.units.conversion import Conversion, parse_unit
from simduct.core.units.spelling import LONGEST_UNIT

# pint works out whatever it is given, and would take for ever over "9**9**9" or "m**99999999".
_LARGE_POWER = re.compile(r"\d[\s).]*\*\*|\d{3}|\d[eE_]")


def migrated_unit(stored: str) -> tuple[str, Conversion]:
    """Return a unit that is known today for a stored one, and how to convert values to it.

    A unit that is still known stays as it is, since its task spells it the same way. Any other gets
    pint's long names, as "G" becomes "gauss"; where those are unknown too, it becomes SI.
    A text that pint does not read either is returned unchanged, to be refused where it is used.
    """
    if _is_known(stored) or (unit := _read_by_pint(stored)) is None:
        return stored, Conversion()
    if _is_known(spelled := f"{unit:C}"):
        return spelled, Conversion()
    zero, one, two = (_registry().Quantity(x, unit).to_base_units() for x in (0.0, 1.0, 2.0))
    change = Conversion(float(one.magnitude - zero.magnitude), float(zero.magnitude))
    is_linear = math.isclose(change(2.0), two.magnitude)
    if is_linear and _is_known(si := "" if one.unitless else f"{one.units:C}"):
        return si, change
    return "", Conversion()  # A logarithm, such as the octave, is kept as a plain number.


def _is_known(unit: str) -> bool:
    try:
        parse_unit("A stored signal", unit)
    except InputError:
        return False
    return True


def _read_by_pint(text: str) -> Any:
    from pint.util import string_preprocessor

    if len(text) <= LONGEST_UNIT and not _LARGE_POWER.search(string_preprocessor(text)):
        with suppress(Exception):  # pint's parser raises a dozen unrelated types.
            return _registry().parse_units("1" + text if text.startswith("/") else text)
    return None


@functools.cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
