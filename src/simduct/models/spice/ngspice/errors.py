"""Turns what ngspice says about a circuit into an error at the user's own line."""

import difflib
import re
from collections.abc import Iterable, Sequence

from simduct.core.errors import InputError
from simduct.models.spice.reading.cards import Card

LOAD_ERROR = re.compile(
    r"(?i)(unrecognized|unknown|too many|too few) param|undefined|can't find|error"
    r"|(could not set|cannot convert|not yet implemented|no such)"
)
"""Matches an error in the log while a circuit loads. ngspice only warns of many of them."""

START_ERROR = re.compile(r"(?i)fatal error|error on line|circuits? loaded")
"""Matches a flaw of the circuit in the log of a transient. Other errors are the solver's."""

_SHOWN_LINES = 12
_NAMED = re.compile(r"(?i)(?:parameter [\[(]|function '|fatal error: |instance: x)([\w.]+)")


def require_no_errors(
    lines: Iterable[str], failed: bool, cards: Sequence[Card], pattern: re.Pattern[str], hint: str
) -> None:
    """Raise `InputError` if `pattern` matches the log `lines`, or if ngspice has `failed`.

    `hint` is added to the message.
    """
    log = [line for line in lines if line]
    if failed or any(map(pattern.search, log)):
        # The line numbers in the log are not those of the user's files.
        shown = [line for line in log if not line.startswith("Netlist line no.")][:_SHOWN_LINES]
        words = re.sub(
            r" on line \d+ ?(or its substitute)?", "", "\n  ".join(["ngspice says:", *shown])
        )
        words += hint
        card = _card_at_fault(log, cards)
        raise card.error(words) if card else InputError(words)


def _card_at_fault(log: Sequence[str], cards: Sequence[Card]) -> Card | None:
    """Return the card that the log quotes, or else the first one with a name that it mentions."""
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
