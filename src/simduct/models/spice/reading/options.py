"""Sorts a netlist's options into those that are passed on, refused or of no effect.

The lists come from the source of ngspice 39 to 46. Any other option only shapes ngspice's output,
or is unknown to it.
"""

import re

from simduct.models.spice.reading.cards import Card
from simduct.models.spice.reading.values import with_clear_values

OF_THE_SOLVER = re.compile(
    r"(abs|chg|piv|rel|tr|vn|lteabs|lterel|ltetr)tol|(abs|rel)dv|[gr]shunt|def(ad|as|l|m|w)"
    r"|gmin(factor|steps)?|srcsteps|itl[1246]|max(ord|opalter|evtiter)|method|noop(iter|alter)"
    r"|pivrel|temp|tnom|xmu|badmos3|bypass|conv(limit|step|absstep)|autopartial|copynodesets"
    r"|nodedamping|epsmin|oldlimit|ramptime|newtrunc|klu|sparse|xtrtol|dyngmin"
)
"""Matches the options that act when the transient starts."""

_OF_THE_PARSER = re.compile(
    r"cshunt|rseries|scale|seed|wnflag|diode_(cj0|rser)|ng_nomodcheck|auto_bridge"
)
"""Matches the options that act while the circuit is loaded."""

_UNSUPPORTED = re.compile(r"auto_bridge_.*|no(parse|subckt)|model(card|line)|sub(start|end|invoke)")
_VALUE = re.compile(r"[\w.+-]*|\{[^{}'\"]*\}|'[^{}'\"]*'")


def passed_on(card: Card) -> list[Card]:
    """Return an `.options` card with only the options that change a transient, if it has any."""
    words = [f"{name}={value}" if value else name for name, value in settings(card)]
    return [card.rewritten(" ".join([".options", *words]))] if words else []


def settings(card: Card) -> list[tuple[str, str]]:
    """Return the name and value of each option in a card that changes a transient."""
    words = [".options"]
    for word in card.words[1:]:
        name, _, value = word.partition("=")
        if _UNSUPPORTED.fullmatch(name):
            raise card.error(f"simduct does not support the option {name}. Remove it.")
        # The episode's seed takes the place of the clock, from which "random" would draw.
        if changes_transient(name) and word != "seed=random":
            if not _VALUE.fullmatch(value) or "_x" in value.partition("{")[0]:
                raise card.error(
                    f"the option {name} must be a plain number or word, or an expression in braces."
                )
            words.append(word)
    clear = with_clear_values(card.rewritten(" ".join(words)))
    return [word.partition("=")[::2] for word in clear.words[1:]]


def changes_transient(name: str) -> bool:
    return bool(OF_THE_SOLVER.fullmatch(name) or _OF_THE_PARSER.fullmatch(name))
