"""The names of signals that a model takes from a simulator's own."""

import keyword

from simduct.core.values import POSE, PREVIOUS, TIME


def is_usable(name: str) -> bool:
    """Whether a function could read a signal so named, and simduct gives it no other meaning."""
    reserved = name in (TIME, POSE) or name.startswith(PREVIOUS) or keyword.iskeyword(name)
    return name.isidentifier() and not reserved
