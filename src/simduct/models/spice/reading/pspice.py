"""Recognises what only ngspice's compatibility modes for PSpice and LTspice can read."""

import re

from simduct.models.spice.reading.cards import Card

REMEDY = 'If it was written for PSpice or LTspice, give Spice dialect="pspice" or "ltspice".'


def without_interface_names(card: Card) -> Card:
    """Return a `.model` without the subcircuits that a `uio` names, which ngspice ignores."""
    if card.words[2] != "uio":
        return card
    return card.rewritten(re.sub(r'\b(?:atod\d|dtoa\d|digpower)="[^"]*" ?', "", card.text))


def has_clamping_limit(card: Card) -> bool:
    """Return whether the card calls `limit` with three arguments.

    That clamps a value in PSpice. ngspice's own `limit` adds or subtracts its second argument at
    random, and may ignore a third.
    """
    if "limit" not in card.text:
        return False
    commas: list[int | None] = []  # For each open bracket, counted only if it is limit's.
    for sign in re.findall(r"(?<![\w.])limit ?\(|[(),]", card.text):
        if sign.endswith("("):
            commas.append(None if sign == "(" else 0)
        elif sign == ")":
            del commas[-1:]
        elif commas and commas[-1] is not None:
            commas[-1] += 1
            if commas[-1] > 1:
                return True
    return False
