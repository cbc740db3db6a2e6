"""Checks whether a name from a simulator can be used as the name of a signal."""

import keyword

from simduct.core.values import POSE, PREVIOUS, TIME


def is_usable(name: str) -> bool:
    """Return whether a name is an identifier that neither Python nor simduct reserves."""
    reserved = name in (TIME, POSE) or name.startswith(PREVIOUS) or keyword.iskeyword(name)
    return name.isidentifier() and not reserved
