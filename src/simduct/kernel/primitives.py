"""The few operations that differ between the compiled loop and the same loop in plain Python.

These are the plain versions. `intrinsics.REPLACEMENTS` holds the compiled ones.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simduct.core.formula import is_arithmetic_error
from simduct.core.values import Floats, Shape
from simduct.kernel import rows
from simduct.kernel.stops import plain_fault


def block_of(state: Floats, block: int) -> Floats:
    """One block. Compiled, its width is a constant and it has no reference count to keep."""
    return state[block]  # type: ignore[no-any-return]


def with_width(table: NDArray[Any], width: int) -> NDArray[Any]:
    """`table` itself. Compiled, the length of its rows is then a constant."""
    return table


def unsigned(index: int) -> int:
    """`index` itself. Compiled, it is spared the test for counting from the end."""
    return index


def marked(x: Floats, row: int) -> int:
    """A bit for each lane in which that row is not 0. Compiled, a few vector instructions."""
    return sum(1 << int(i) for i in np.flatnonzero(x[row]))


def bit(i: int) -> int:
    return 1 << i


def lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def lanes(count: int) -> Iterable[int]:
    return range(count)


def scratch(size: int) -> Floats:
    """Room for one array argument. Compiled, it is on the caller's stack."""
    return np.empty(size)


def shaped(flat: Floats, shape: Shape) -> Floats:
    return flat.reshape(shape)


def cosine(angle: float) -> float:
    """Compiled, this is a polynomial, which can be vectorised."""
    return math.cos(angle)


def attempt(stage: Callable[..., None], x: Floats, i: int, *more: int) -> None:
    """Run a stage that calls users' functions, on one lane.

    An arithmetic error is a `diverged` fault. Any other exception is an `error` fault in compiled
    code, while here it goes on to the debugger.
    """
    try:
        if not (x[rows.ENDED, i] or x[rows.FAULT, i]):
            stage(x, i, *more)
    except Exception as error:
        if not is_arithmetic_error(error):
            raise
        x[rows.FAULT, i] = plain_fault(error)


def sweep(stage: Callable[..., None], x: Floats, count: int, *more: int) -> None:
    """Attempt a stage on each lane. Compiled, ended lanes run too: skipping them costs more."""
    for i in range(count):
        attempt(stage, x, i, *more)
