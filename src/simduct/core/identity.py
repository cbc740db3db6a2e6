"""How a class states what counts of its objects in a fingerprint. See `simduct.io.fingerprint`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from simduct.core.errors import InputError, require_count


@dataclass(frozen=True, kw_only=True)
class Identity:
    """What counts of an object in a fingerprint. Assign it to `__identity__` in a class's body.

    Without one, all of an object's attributes count. The code of a class that you wrote always
    counts. A subclass inherits only `revision`, because it may use what its base class ignores.

    Args:
        ignore: The attributes that do not change behaviour, such as an address or a timeout.
        summary: A function from the object to the value that counts in place of its attributes.
        revision: Raise it when what counts has changed although the behaviour has not. Stored
            fingerprints of a lower revision are then incomparable, instead of showing a change.
        name: For simduct's own classes, which count by name and not by code: the name that stored
            fingerprints hold if the class has been renamed, or "" if they hold none.
    """

    ignore: Collection[str] = ()
    summary: Callable[[Any], object] | None = None
    revision: int = 0
    name: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.ignore, str):
            raise InputError(f'ignore is a list of names: write ["{self.ignore}"].')
        if self.summary is not None and (self.ignore or not callable(self.summary)):
            raise InputError("summary must be a function of the object, given without ignore.")
        require_count("revision", self.revision, 10**6, least=0)
