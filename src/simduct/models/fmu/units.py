"""An FMU's units, in pint's spelling."""

import math
import re
from typing import Any

from simduct.core.errors import InputError
from simduct.core.units import conversion, respell, si_unit

_BASES = ("kg", "m", "s", "A", "K", "mol", "cd")


def pint_unit(what: str, name: str, base: Any) -> str:
    """`base` is the FMU's own definition of the unit, if it has one, and overrules its name."""
    spelt = re.sub(r"(?<=[A-Za-z])(-?\d+)", r"^\1", respell(name)).replace(".", "*")
    if base is None:
        si_unit(what, spelt)
        return spelt
    # Exporters disagree on whether the radian counts, so it is left to the name.
    plain = "*".join(f"{unit}^{power}" for unit in _BASES if (power := getattr(base, unit)))
    for si in (plain, f"{plain}*rad".lstrip("*")):
        try:
            found = conversion(what, spelt, si)
        except InputError:
            continue
        same_offset = math.isclose(found.offset, base.offset, abs_tol=1e-6)
        if math.isclose(found.scale, base.factor, rel_tol=1e-4) and same_offset:
            return spelt
    if (base.factor, base.offset) != (1, 0):
        raise InputError(
            f'{what} has the unit "{name}", which simduct does not know in that sense.'
        )
    return f"{plain}*rad^{base.rad}".lstrip("*") if base.rad else plain
