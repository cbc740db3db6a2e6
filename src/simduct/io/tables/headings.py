"""Finds a name among a table's headings, which may add a unit, an owner or punctuation to it."""

import re
from dataclasses import dataclass, replace

from simduct.core.errors import InputError
from simduct.core.units.conversion import si_unit

_MARKERS = ("#", "%")
_HEADING = re.compile(
    r"[\s#%]*(?P<name>.*?)\s*(?P<unit>\[[^\[\]]*\]|%)?(?:\s+-\s+(?P<family>\S+='.*'))?\s*", re.S
)
_ROUND_UNIT = re.compile(r"(?P<name>.+?)(?P<space>\s*)\((?P<unit>[^()]*)\)")
_INNER_UNIT = re.compile(r".*(?:\[([^\[\]]*[^\d\[\]][^\[\]]*)\].+|(?: / |, | in )([^\s,]+))", re.S)
_OWNER = re.compile(r"\A[\w\s.]*\.")  # The "Force1." of "Force1.Force_z".
_PUNCTUATION = re.compile(r"(?<=\w)[-/](?=\w)|_|[^-\w+\u2212*/^|%]")  # Operators are kept.


@dataclass(frozen=True)
class Column:
    """A column of a table, with the parts of its heading.

    Attributes:
        family: A sweep's parameters, from an Ansys Maxwell heading such as `Force - Current='2A'`.
        doubtful: Whether `unit` may be a part of the name, as in "Flux(A)".
        in_capitals: Whether the heading has no small letters, so that "MA" may be "mA".
    """

    heading: str
    name: str
    unit: str | None
    family: dict[str, str]
    doubtful: bool = False
    in_capitals: bool = False
    position: int = 0


def bare(name: str) -> str:
    """Return a name without its punctuation."""
    return _PUNCTUATION.sub("", name)


def folded(name: str) -> str:
    """Return a name without its punctuation or case, for comparing it with others."""
    return bare(name).casefold()


def pairs_in(text: str) -> list[tuple[str, str]]:
    """Split "NAME=HEADING,..." into pairs. A heading may hold a comma, as "v(a,b)" does."""
    parts = (part.partition("=") for part in re.split(r",(?=\s*\w+\s*=)", text))
    return [(name.strip(), heading.strip()) for name, _, heading in parts]


def is_unit(text: str) -> bool:
    try:
        si_unit(text, text)
    except InputError:
        return False
    return True


def labels_of(cells: list[str], separator: str, width: int) -> list[str]:
    """Return the names or units in a header row, for data rows of `width` cells.

    A bracket that spaces have split off is rejoined. A leading "#" or "%" is dropped unless the row
    needs it to be `width` cells wide.
    """
    labels = cells[:1]
    for cell in cells[1:]:
        last = labels[-1]
        unclosed = last.count("[") + last.count("(") > last.count("]") + last.count(")")
        unit_of_name = cell[:1] in ("[", "(") and last.lstrip("#%")[:1].isalpha()
        if separator == " " and (unclosed or unit_of_name):
            labels[-1] += f" {cell}"
        else:
            labels.append(cell)
    return labels[1:] if labels[0] in _MARKERS and len(labels) > width else labels


def parse_heading(heading: str) -> dict[str, str]:
    """Return the "name", "unit" and "family" of a heading, each empty if it has none."""
    match = _HEADING.fullmatch(heading[:1000])
    assert match  # Any text can be a name.
    return match.groupdict("")


def columns_of(headings: list[str], wanted: str) -> dict[int, Column]:
    """Return the columns that best match the name `wanted`, by position.

    "Force_z" also finds "Force1.Force_z", and "Flux" finds "Flux(Coil) [Wb]".
    """
    ranked: dict[tuple[bool, bool], dict[int, Column]] = {}
    key = bare(wanted)
    for position, heading in enumerate(headings):
        parts = parse_heading(heading)
        name = wanted if heading == wanted else parts["name"]
        stem = bracket["name"] if (bracket := _ROUND_UNIT.fullmatch(name)) else name
        for spelling in map(bare, (name, stem, _OWNER.sub("", stem))):
            if spelling.casefold() == key.casefold():
                whole = spelling == bare(name)
                same = ranked.setdefault((spelling == key, whole), {})
                column = _column(heading, whole=whole)
                # A symbol, as in "P [MW]", is a capital anywhere.
                sample = stem if len(stem) > 2 else "".join(headings)
                same[position] = replace(column, in_capitals=sample.isupper(), position=position)
                break
    return ranked[max(ranked)] if ranked else {}


def _column(heading: str, *, whole: bool) -> Column:
    """Parse a heading. With `whole`, the wanted name includes the heading's round brackets."""
    parts = parse_heading(heading)
    name, unit = parts["name"], parts["unit"].strip("[] ") or None
    family = dict(re.findall(r"(\S+?)='(.*?)'", parts["family"]))
    if parts["unit"]:
        return Column(heading, name, unit, family)
    bracket, inner = _ROUND_UNIT.fullmatch(name), _INNER_UNIT.fullmatch(name)
    if inner and (inner[1] or not bracket):  # As in "Gap [mm] max" and "Frequency / GHz".
        return Column(heading, name, inner[1] or inner[2], family, doubtful=True)
    if not bracket:
        return Column(heading, name, None, family)
    known, spaced = is_unit(bracket["unit"]), bool(bracket["space"])
    doubtful = (whole and not known) or (not spaced and (whole or not known))
    return Column(heading, name, bracket["unit"].strip() or None, family, doubtful)
