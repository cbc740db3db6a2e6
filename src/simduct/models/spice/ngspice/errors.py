"""Turns what ngspice says about a circuit into an error at the user's own line."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Protocol

from simduct.core.errors import InputError
from simduct.models.spice.reading.cards import Card

MISREAD = re.compile(
    r"(?i)(unrecognized|unknown|too many|too few) param|undefined|can't find|error"
    r"|(could not set|cannot convert|not yet implemented|no such)"
)
"""While it loads a circuit. It goes on after much of this, with no more than a warning."""

MISCONNECTED = re.compile(r"(?i)fatal error|error on line|circuits? loaded")
"""While it starts one, when other errors are only the solver's."""

_SHOWN_LINES = 12
_NAMED = re.compile(r"(?i)(?:parameter [\[(]|function '|fatal error: |instance: x)([\w.]+)")


class Report(Protocol):
    """What ngspice has said, and whether it has given up."""

    @property
    def log(self) -> Iterable[str]: ...

    @property
    def ruined(self) -> bool: ...


def require_understood(
    spice: Report, cards: Sequence[Card], complaint: re.Pattern[str], hint: str
) -> None:
    """Raise if the log holds such a complaint. `hint` is added to the message."""
    log = [line for line in spice.log if line]
    if spice.ruined or any(map(complaint.search, log)):
        # Its line numbers are not those of the user's files.
        told = [line for line in log if not line.startswith("Netlist line no.")][:_SHOWN_LINES]
        words = re.sub(
            r" on line \d+ ?(or its substitute)?", "", "\n  ".join(["ngspice says:", *told])
        )
        words += hint
        card = _blame(log, cards)
        raise card.error(words) if card else InputError(words)


def _blame(log: Sequence[str], cards: Sequence[Card]) -> Card | None:
    """The card that the log quotes; or else the first with a name that the log speaks of."""
    by_text = {card.text[:200]: card for card in cards}
    for line in log:
        if close := difflib.get_close_matches(line.lower(), by_text, 1, 0.75):
            return by_text[close[0]]
    for line in log:
        if name := _NAMED.search(line):
            word = re.compile(rf"(?<![\w.]){re.escape(name[1].lower())}\b")
            if card := next((each for each in cards if word.search(each.text)), None):
                return card
    return None
