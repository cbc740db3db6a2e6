"""Makes sure that ngspice reads each value as its author meant it.

It ignores whatever follows a number's prefix: 4k7 would be 4k, and 1,5k would be 1. From version
40 on it takes the A of 2A for the prefix atto.
"""

import re
from decimal import Decimal

from simduct.models.spice.reading.cards import Card

_PREFIXES = {"t": 12, "g": 9, "meg": 6, "k": 3, "m": -3, "u": -6, "n": -9, "p": -12, "f": -15}
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)(meg|mil|[tgkmunpf])?[a-z]*")
_LETTER_FOR_POINT = re.compile(r"(\d+)(meg|[tgkmunpfr])(\d+)[a-z]*")
_WITH_A = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(a[a-z]*)")
# A reference such as v(3v3), a string or a version, which are skipped, or else whatever begins
# like a number.
_CANDIDATE = re.compile(
    r"""(?:\b[vi]|%[a-z]+)\([^()]*\)|"[^"]*"|\bversion=[\d.]+|"""
    r"(?<![\w.])((?:\d+\.?\d*|\.\d+)(?:e[-+]\d+)?[\w.]*)"
)
_SPLIT = re.compile(
    r"(?:^| |(?<! tc)=)[-+]?\d+,\d\S*"
    r"|(?:^| )[-+]?[\d.]+ (?:meg|[tgkmunpf])(?:ohms?|[fhva])?(?= |$)"
)
_FORMULA = re.compile(r"\{[^{}]*\}|'[^']*'|\([^()]*\)")


def number(word: str) -> float | None:
    """Return the value of a word such as "4.7uf", or None if it is not a number."""
    if not (match := _NUMBER.fullmatch(word)):
        return None
    if match[2] == "mil":
        return float(match[1]) * 25.4e-6
    return float(Decimal(match[1]).scaleb(_PREFIXES.get(match[2], 0)))


def with_clear_values(card: Card) -> Card:
    """Return the card with 4k7 as 4.7k and the like. Raise for a malformed number."""
    begin = _values_begin(card)
    head, values = card.text[:begin], card.text[begin:]
    plain = card.name[0] in "rclvi" or card.name == ".param"
    if plain and (split := _SPLIT.search(_FORMULA.sub("()", values))):
        raise card.error(
            f'"{split[0].strip(" =")}" would be read as two values. Write it as in 1.5k, '
            "with a point and no space."
        )
    if plain and re.search(r"(?:^|[ =(])_x[0-9a-f]{2,6}_[\d.]", values):
        raise card.error('the value is not a number. Its sign must be a plain "-".')

    as_written = re.findall(r"(?<![\w.])[\d.]+(?:[eE][-+]?\d+)?a[a-zA-Z]*", card.written)
    with_small_a = {word.lower() for word in as_written}

    def clear(match: re.Match[str]) -> str:
        if not (word := match[1]):
            return match[0]
        if with_a := _WITH_A.fullmatch(word):
            place = begin + match.start()
            named = re.search(r"\b(?:i|ic|cur)=[-+{']*$", card.text[max(place - 12, 0) : place])
            current = card.name[0] == "i" or named is not None
            capital = word not in with_small_a
            return _amperes_or_atto(card, with_a[1], with_a[2], current=current, capital=capital)
        if number(word) is not None:
            return word
        if coded := _LETTER_FOR_POINT.fullmatch(word):
            return f"{coded[1]}.{coded[3]}{coded[2].replace('r', '')}"
        raise card.error(f'"{word}" is not a number. Write it as in 4.7u, 3.3 or 1meg.')

    return card.rewritten(head + _CANDIDATE.sub(clear, values))


def _amperes_or_atto(card: Card, digits: str, letters: str, *, current: bool, capital: bool) -> str:
    """Return a number such as 2A or 10aF in a form that every version of ngspice reads alike."""
    size = card.name[0] in "cl" and not current
    if letters == "af" and not capital:
        return repr(float(Decimal(digits).scaleb(-18)))
    if letters != "af" and not size and (capital or current or letters.startswith("amp")):
        return digits
    raise card.error(
        f'"{digits}{letters}" is {digits} up to ngspice 39, and {digits}e-18 from 40 on. '
        "Write the number that you mean, without the letter."
    )


def _values_begin(card: Card) -> int:
    """Return the index in the card's text at which values begin.

    Only names stand before it, and some look like numbers, as a node 3v3 or a model 1n4148 does.
    """
    if card.name[0] in "rclvi" or card.name == ".tran":
        names = re.match(r"\S+" if card.name == ".tran" else r"\S+ [^ ,]+[ ,]+\S+", card.text)
        return names.end() if names else len(card.text)
    if card.name[0] in "efgh" and (linear := re.fullmatch(r"[^={(]* ([^ =]+)", card.text)):
        return linear.start(1)
    if card.name[0] in "efgh" and (poly := re.search(r" poly ?\( ?(\d{1,3}) ?\)", card.text)):
        controls = int(poly[1]) * (2 if card.name[0] in "eg" else 1)
        names = re.compile(rf"(?:[ (),]*[^ (),]+(?![^ (),])){{{controls}}}").match(
            card.text, poly.end()
        )
        return names.end() if names else len(card.text)
    if names := re.match(r"\.model \S+ (?:ako: ?\S+ )?\w+", card.text):
        return names.end()
    first = re.search(r"[={']|(?<=^\.if)|(?<=^\.elseif)", card.text)
    return first.start() if first else len(card.text)
