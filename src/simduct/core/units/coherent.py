"""Finds the dimensions of SI's coherent units, such as "N*m", whose scale is 1 by definition."""

import re
from collections import defaultdict
from collections.abc import Iterable

from simduct.core.units.table import ROWS

# SI's base unit of mass has a prefix.
_DEFINITIONS = {row.name: row.definition for row in ROWS if row.name != "gram"} | {
    "kilogram": "[mass]"
}
_TERM = re.compile(r"(\S+)(?: \*\* (\d))?")


def coherent_dimensions(powers: Iterable[tuple[str, float]]) -> dict[str, float] | None:
    """Return the dimensions of a product of named units; None unless each is a coherent one."""
    dimensions: dict[str, float] = defaultdict(float)
    for name, power in powers:
        if name.startswith("["):
            dimensions[name.strip("[]")] += power
        elif name != "1":
            inner = coherent_dimensions(_terms(name)) if name in _DEFINITIONS else None
            if inner is None:
                return None
            for dimension, each in inner.items():
                dimensions[dimension] += each * power
    return {dimension: power for dimension, power in dimensions.items() if power}


def _terms(name: str) -> Iterable[tuple[str, float]]:
    """Yield the names and numbers in a unit's definition, with their powers."""
    parts = ["*", *re.split(r" ([*/]) ", _DEFINITIONS[name])]
    for operator, text in zip(parts[::2], parts[1::2], strict=True):
        term, power = match.groups("1") if (match := _TERM.fullmatch(text)) else (text, "1")
        yield term, int(power) * (-1 if operator == "/" else 1)
