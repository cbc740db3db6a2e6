"""Finds and reads the quality columns, in which a process historian marks bad values."""

import re
from collections.abc import Collection

from simduct.io.cells import MISSING, is_missing
from simduct.io.tables.headings import folded, parse_heading

_QUALITY = re.compile(r"(.*?)(?:opc|data)?(?:quality|status|statuscode)")
_OPC_GOOD = 192  # The lowest of OPC DA's good codes, which end at 255.


def quality_positions(headings: list[str], values: Collection[int]) -> dict[int, int]:
    """Return the position of the quality column for each column in `values` that has one.

    "Flow Quality" belongs to "Flow". A plain "Quality" belongs to all columns if it is the only
    one, and otherwise to the column on its left.
    """
    names = [folded(parse_heading(heading)["name"]) for heading in headings]
    owners = {k: m[1] for k, name in enumerate(names) if (m := _QUALITY.fullmatch(name))}
    plain = [k for k, owner in owners.items() if not owner and k not in values]
    shared = [k for k in plain if "quality" in names[k]] or plain
    found = {}
    for position in values:
        stem = names[position].removesuffix("value")
        named = [k for k, owner in owners.items() if owner and owner in (stem, names[position])]
        beside = shared if len(shared) == 1 else [k for k in plain if k == position + 1]
        if qualities := [*named, *beside]:
            found[position] = qualities[0]
    return found


def untrusted(heading: str, cells: list[str]) -> list[bool]:
    """Return which cells mark a value as bad: by a word, or by an OPC DA code below 192.

    Other systems count 0 as good, so codes are read only in a "quality" that holds a 192.
    """
    words = {cell for cell in set(cells) if cell.lower() not in MISSING}
    coded = "quality" in heading.lower() and str(_OPC_GOOD) in words
    coded = coded and all(word.isdecimal() and len(word) <= 3 for word in words)
    bad = {word for word in words if is_missing(word) or (coded and int(word) < _OPC_GOOD)}
    return [cell in bad for cell in cells]
