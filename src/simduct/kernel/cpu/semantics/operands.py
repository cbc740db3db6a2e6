"""The description of an operand that rules read, and the error by which they refuse one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.core import errors, types
from numba.np.numpy_support import as_dtype

from simduct.kernel.cpu.semantics.origins import Origin

REFUSED = "Refused by simduct: "
GLOBAL_WRITE = (
    "it changes a value that lives outside it, which all instances would share; keep what must "
    "be remembered in a state, or in a derived signal that reads its own previous_ value"
)

_PYTHONS_TYPES = (types.boolean, types.int64, types.float64, types.complex128)


class RefusalError(errors.TypingError):  # type: ignore[misc]
    """An error for code that, once compiled, would not mean what it means in Python.

    It is one of Numba's typing errors, so that Numba adds the line, and so that it does not count
    when it arises for a type that a loop's variable has only on its way to its final one.
    """

    def __init__(self, reason: str, loc: object = None) -> None:
        super().__init__(f"{REFUSED}{reason}\n", loc)


def mixed_integers(narrow: object) -> str:
    """Return the reason to refuse an operation that may or may not be one of a narrow type."""
    return (
        f"it mixes {narrow} values, which wrap around in NumPy, with other integers; convert them "
        "with int(...) or astype(int)"
    )


@dataclass(frozen=True)
class Operand:
    """The type and origin of an operand, and what is known of its value while compiling.

    Attributes:
        constant: Its value, if it is a number that is known while compiling.
        negated: Whether it is written with a minus sign before it.
        bounded: Whether it is a sine or a cosine, and so at most 1 in size.
    """

    type: types.Type
    origin: Origin
    constant: Any = None
    negated: bool = False
    bounded: bool = False

    @property
    def is_number(self) -> bool:
        return isinstance(self.type, types.Number | types.Boolean)

    @property
    def is_real(self) -> bool:
        return isinstance(self.type, types.Float | types.Integer | types.Boolean)

    @property
    def is_integer(self) -> bool:
        return isinstance(self.type, types.Integer | types.Boolean)

    @property
    def is_boolean(self) -> bool:
        return isinstance(self.type, types.Boolean)

    @property
    def is_array(self) -> bool:
        return isinstance(self.type, types.Array)

    @property
    def is_list(self) -> bool:
        """Whether it may be a long list that is held as an array."""
        return self.is_array and Origin.LIST in self.origin

    @property
    def is_narrow(self) -> bool:
        """Whether its elements have a type that none of Python's numbers has."""
        return getattr(self.type, "dtype", self.type) not in _PYTHONS_TYPES

    @property
    def is_negative(self) -> bool:
        return self.negated if self.constant is None else bool(self.constant < 0)

    @property
    def is_pythons(self) -> bool:
        """Whether it is certainly one of Python's own numbers."""
        return self.is_number and Origin.NUMPY not in self.origin

    @property
    def is_numpys(self) -> bool:
        """Whether it is certainly an array, or one of NumPy's numbers."""
        if self.is_array:
            return not self.is_list
        if self.is_number and self.is_narrow:
            return Origin.NUMPY in self.origin
        return self.origin == Origin.NUMPY

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = as_dtype(getattr(self.type, "dtype", self.type))
        return dtype
