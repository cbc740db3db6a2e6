"""Decides which unit a heading states, when it is in capitals or may be part of the name."""

import itertools
import re
from contextlib import suppress

from simduct.core.errors import InputError
from simduct.core.units.conversion import conversion, is_ambiguous, parse_unit, si_unit
from simduct.core.units.table import lookalikes, spellings_in_any_case
from simduct.io.tables.headings import Column, is_unit

_MOST_WORDS = 4  # In a unit in capitals. Each word multiplies the number of readings.
_MEGA = {"MW", "MJ", "MN", "MVA"}  # These are ordinary as they stand, unlike "MA" and "MV".
_FACTOR = re.compile(
    r"[x\u00d7*/] ?10+\b|\b10 ?(?:\^|\*\*)|\b\d+(?:\.\d+)?e[-+]?\d|\b0+s?\b'?s?$(?<=000)|000s"
    r"|\d\.\d+ ?[^\W\d]|thousand|million|billion",
    re.IGNORECASE,
)
_QUALIFIER = re.compile(r"_?(?:rms|pk|pp|peak|abs|[ad]c)$", re.IGNORECASE)


def stated_unit(what: str, column: Column, wanted: str | None) -> str | None:
    """Return the unit of a column's numbers, or None if it states none.

    A bracket that may be part of the name counts as a unit if it converts to `wanted` (None means
    SI). If it does not convert but still looks like a unit, this raises `InputError`.
    """
    if not column.unit:
        return None
    if column.doubtful and wanted is None and is_unit(column.unit):
        raise InputError(
            f'{what} may be in "{column.unit}", or just be named so. Give the signal its unit.'
        )
    if column.doubtful and len(column.unit) == 1:  # "Flux(A)" is that of phase A.
        unit = column.unit
    else:
        unit = _in_its_own_case(what, column.unit, wanted, column.in_capitals)
    if not column.doubtful or _converts(unit, wanted):
        return unit
    if _looks_like_unit(unit, wanted):
        raise InputError(
            f'{what} has "{unit}", which looks like a unit, but cannot be converted to '
            f'"{"SI" if wanted is None else wanted}". Add the unit to the heading in square '
            'brackets, as in "[degF]" or "[rpm]".'
        )
    return None


def _in_its_own_case(what: str, unit: str, wanted: str | None, in_capitals: bool) -> str:
    """Return the one reading of a unit in capitals that fits `wanted`, such as "mm" for "MM"."""
    parts = re.split(r"([A-Z]+)", unit)
    fits = _converts(unit, wanted)
    if not unit.isupper() or (fits and not in_capitals) or len(parts) > 2 * _MOST_WORDS + 1:
        return unit
    choices = [sorted(spellings_in_any_case(p)) or [p] if p.isalpha() else [p] for p in parts]
    spellings = [unit, *map("".join, itertools.product(*choices))]
    if wanted in spellings:
        return wanted
    if fits and _MEGA.intersection(parts):
        return unit
    target = unit if wanted is None and fits else wanted
    readings: list[str] = []
    for spelling in (each for each in spellings if _converts(each, target)):
        if not any(parse_unit(what, spelling).same_as(parse_unit(what, r)) for r in readings):
            readings.append(spelling)
    if len(readings) > 1:
        first, second = sorted(readings[:2], key=lambda each: parse_unit(what, each).scale)
        raise InputError(
            f'{what} is in capitals, so its "{unit}" may be "{first}" or "{second}". Write the '
            'heading with small letters where they belong, as in "Current [mA]" or "Power [MW]".'
        )
    return readings[0] if readings else unit


def _converts(unit: str, wanted: str | None) -> bool:
    try:
        conversion(unit, unit, si_unit(unit, unit) if wanted is None else wanted)
    except InputError:
        return False
    return True


def _looks_like_unit(bracket: str, wanted: str | None) -> bool:
    """Return whether a bracket, or a word in it, may change the scale of a column's numbers."""
    foreign = any(letter.isalpha() and ord(letter) > 0x3FF for letter in bracket)
    if is_ambiguous(bracket) or _FACTOR.search(bracket) or foreign:
        return True
    words = [_QUALIFIER.sub("", word) for word in re.findall(r"[^\s,;.]+", bracket)]
    words += [run for word in words if "/" in word for run in word.split("/")]
    spellings = {bracket, *lookalikes(bracket), bracket.replace(".", "")}
    for word in filter(None, words[:20]):
        spellings |= {word, f"deg{word}", *spellings_in_any_case(word.upper())}
    for spelling in spellings:
        with suppress(InputError):
            found = parse_unit(bracket, spelling)
            asked = parse_unit(bracket, si_unit(bracket, spelling) if wanted is None else wanted)
            if found.physical == asked.physical and not found.same_as(asked):
                return True
    return False
