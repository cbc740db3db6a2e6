"""Reads and rewrites the cards of independent voltage and current sources."""

import itertools
import math
import re
from collections.abc import Iterator

from simduct.models.spice.reading.cards import Card
from simduct.models.spice.reading.values import number

_COPIES = re.compile(r"(?:^| )m=(?:\{[^{}]*\}|'[^']*'|\S+)")
_KEYWORD = re.compile(
    r"ac|dc|am|exp|pulse|pwl|sffm|sine?|trnoise|trrandom|external|distof[12]|portnum|\w+=.*"
)
_FREQUENCIES = {"sin": (2,), "sine": (2,), "sffm": (2, 4), "am": (2, 3)}
"""For each waveform, the positions of the frequencies, which default to 1 / the end time."""

_SHARP_EDGE = 1e-4  # As a share of a pulse's width.


def level(card: Card) -> str | None:
    """Return the source's DC value, or else its waveform's first, as a number or an expression.

    Returns None for a waveform whose first value is not known here.
    """
    words = card.rewritten(re.sub(r"\b(dc|ac)=", r"\1 ", _COPIES.sub("", card.text))).words[3:]
    if words and not _KEYWORD.fullmatch(words[0]):
        return words[0]
    if "dc" in words[:-1] and not _KEYWORD.fullmatch(value := words[words.index("dc") + 1]):
        return value
    for k, word in enumerate(words, 1):
        given = arguments(words[k:])
        if word in ("sin", "sine") and len(given) > 5 and number(given[5]) != 0:
            return f"({given[0]})+({given[1]})*sin(({given[5]})*{math.pi / 180!r})"
        if word in ("pulse", "exp", "sin", "sine"):
            return given[0] if given else "0"
        if word == "pwl" and len(given) > 1 and not given[0].startswith("-"):
            return given[1]
        if word in ("pwl", "sffm", "am", "trrandom") or "file=" in word:
            return None
    return "0"


def external(card: Card) -> Card:
    """Return the source as one whose value ngspice asks its caller for."""
    name, plus, minus, rest = card.split(2)
    if re.search(r"\bportnum\b", rest):
        raise card.error("an input cannot drive an RF port. Use a plain source and a resistor.")
    copies = "".join(_COPIES.findall(f" {rest}"))
    # With a value before the keyword, ngspice segfaults.
    return card.rewritten(f"{name} {plus} {minus}{copies} external")


def require_own_frequency(card: Card) -> None:
    """Raise if a waveform's frequency depends on the end time, which an episode does not have."""
    for k, word in enumerate(card.words[3:], 4):
        if places := _FREQUENCIES.get(word.removesuffix("=")):
            given = arguments(card.words[k:])
            silent = word.startswith("sin") and (len(given) < 2 or number(given[1]) == 0)
            if not silent and any(n >= len(given) or number(given[n]) == 0 for n in places):
                raise card.error(
                    "this waveform lacks a frequency, which ngspice would take from the "
                    "transient's end time. An episode has none, so state the frequency."
                )


def has_zero_edge(card: Card) -> bool:
    """Return whether the card is a source of pulses of a stated width, with an edge of 0 s."""
    times = _waveform(card.words, "pulse")[3:6]
    return len(times) == 3 and number(times[2]) != 0 and 0 in map(number, times[:2])


def with_sharp_edges(card: Card) -> Card:
    """Return the card with a pulse's edges of 0 s as very short ones.

    ngspice would give them the transient's print step. In a netlist without one that is the
    solver's step, which follows the task's period and may be longer than the pulse.
    """
    if not has_zero_edge(card):
        return card
    given = _waveform(card.words, "pulse")
    width = given[5].strip("{}'")
    for k in (3, 4):
        if number(given[k]) == 0:
            given[k] = f"{{({width})*{_SHARP_EDGE}}}"
    name, plus, minus, *rest = card.words
    first = rest.index("pulse") + 1
    waveform = f"pulse({' '.join(given)})"
    words = [name, plus, minus, *rest[: first - 1], waveform, *rest[first + len(given) :]]
    return card.rewritten(" ".join(words))


def has_corners(card: Card) -> bool:
    """Return whether the card is a source with a waveform on whose corners the solver must land."""
    return card.name[0] in "vi" and not {"pulse", "pwl"}.isdisjoint(card.words[3:])


def corner_times(words: list[str]) -> Iterator[float]:
    """Yield the times of the corners of a source's waveform, in order, as far as they are stated.

    `words` are those of a part in the expanded circuit, whose expressions have become numbers.
    """
    first, repeated, period = list[float](), list[float](), 0.0
    if len(pulse := _numbers(_waveform(words, "pulse"))) > 5 and all(pulse[3:6]):
        delay, rise, fall, width, period = [*pulse, 0.0][2:7]
        first = repeated = list(itertools.accumulate([delay, rise, width, fall]))
        if len(pulse) > 7 or period < rise + width + fall:  # It does not simply repeat.
            period = 0.0
    elif times := _numbers(_waveform(words, "pwl"))[::2]:
        given = dict(re.findall(r" (r|td) ?= ?(\S+)", " ".join(words)))
        delay = number(given.get("td", "0")) or 0.0
        if (again := number(given.get("r", ""))) is not None and 0 <= again < times[-1]:
            period = times[-1] - again
            # The level may jump where the waveform begins again, so that is treated as an edge.
            times = sorted([*times, times[-1] - _SHARP_EDGE * period])
            repeated = [delay + time for time in times if time > again]
        first = [delay + time for time in times]
    yield from first
    for cycle in itertools.count(1) if period > 0 else ():
        yield from (time + cycle * period for time in repeated)


def _numbers(words: list[str]) -> list[float]:
    """Return the words as numbers, or none if one of them is something else."""
    values = [value for value in map(number, words) if value is not None]
    return values if len(values) == len(words) else []


def _waveform(words: list[str], kind: str) -> list[str]:
    """Return the arguments of a source's waveform of this kind, or none for any other card."""
    if words[0][0] not in "vi" or kind not in words[3:]:
        return []
    return arguments(words[words.index(kind, 3) + 1 :])


def arguments(words: list[str]) -> list[str]:
    """Return the numbers and expressions with which `words` begin, up to the next keyword."""
    return list(itertools.takewhile(lambda word: not word[0].isalpha(), words))
