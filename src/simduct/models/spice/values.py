"""Makes sure that ngspice reads each value as its author meant it.

It ignores whatever follows a number's prefix: 4k7 would be 4k, and 1,5k would be 1.
"""

import re
from decimal import Decimal

from simduct.models.spice.cards import Card

_PREFIXES = {"t": 12, "g": 9, "meg": 6, "k": 3, "m": -3, "u": -6, "n": -9, "p": -12, "f": -15}
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)(meg|mil|[tgkmunpf])?[a-z]*")
_LETTER_FOR_POINT = re.compile(r"(\d+)(meg|[tgkmunpfr])(\d+)[a-z]*")
# A reference such as v(3v3), which is skipped, or else whatever begins like a number.
_CANDIDATE = re.compile(
    r"""\b[vi]\([^()]*\)|"[^"]*"|"""
    r"(?<![\w.#])((?:\d+\.?\d*|\.\d+)(?:e[-+]\d+)?(?:[\w.]|[^\x00-\x7f])*)"
)
_SPLIT = re.compile(
    r"(?:^|[ =])[-+]?\d+,\d\S*|(?:^| )[-+]?[\d.]+ (?:meg|[tgkmunpf])(?:ohms?|[fhva])?(?= |$)"
)
_FORMULA = re.compile(r"\{[^{}]*\}|'[^']*'|\([^()]*\)")


def number(word: str) -> float | None:
    """The value of a word such as "4.7uf", unless it is something else."""
    if not (match := _NUMBER.fullmatch(word)):
        return None
    if match[2] == "mil":
        return float(match[1]) * 25.4e-6
    return float(Decimal(match[1]).scaleb(_PREFIXES.get(match[2], 0)))


def with_clear_values(card: Card) -> Card:
    """The same card with 4k7 as 4.7k. Raises if something that looks like a number is none."""
    begin = _values_begin(card)
    head, values = card.text[:begin], card.text[begin:]
    plain = card.name[0] in "rclvi" or card.name == ".param"
    if plain and (split := _SPLIT.search(_FORMULA.sub("()", values))):
        raise card.error(
            f'"{split[0].strip(" =")}" would be read as two values. Write it as in 1.5k, '
            "with a point and no space."
        )
    if plain and (odd := re.search(r"(?:^|[ =(])([^\x00-\x7f][\d.]\S*)", values)):
        raise card.error(f'"{odd[1]}" is not a number. Its sign must be a plain "-".')

    def clear(match: re.Match[str]) -> str:
        if not (word := match[1]) or number(word) is not None:
            return match[0]
        if coded := _LETTER_FOR_POINT.fullmatch(word):
            return f"{coded[1]}.{coded[3]}{coded[2].replace('r', '')}"
        raise card.error(f'"{word}" is not a number. Write it as in 4.7u, 3.3 or 1meg.')

    return card.rewritten(head + _CANDIDATE.sub(clear, values))


def _values_begin(card: Card) -> int:
    """Before that place stand names, such as a node 3v3 or a model 1n4148."""
    if card.name[0] in "rclvi" or card.name == ".tran":
        names = re.match(r"\S+" if card.name == ".tran" else r"\S+ [^ ,]+[ ,]+\S+", card.text)
        return names.end() if names else len(card.text)
    first = re.search(r"[={]", card.text)
    return first.start() if first else len(card.text)
