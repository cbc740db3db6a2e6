"""Copies observation windows out of rows in one compiled pass, as NumPy's would slow each step."""

import numba
import numpy as np

from simduct.core.values import Array, Floats


@numba.njit(cache=True, error_model="numpy")  # type: ignore[untyped-decorator]
def windows(
    rows: Array, firsts: Array, depth: int, columns: Array, values: Floats, scales: Floats
) -> Array:
    """Return flat windows, each of the `depth` rows from one of `firsts` on.

    `columns` get `values`, which are over (column, window), after each is scaled and clipped by its
    middle, half, low and high in `scales`.
    """
    width, flat = rows.shape[1], rows.ravel()
    made = np.empty((len(firsts), depth * width), np.float32)
    for number, first in enumerate(firsts):
        window, source = made[number], flat[first * width :]
        for place in range(len(window)):
            window[place] = source[place]
        for own, column in enumerate(columns):
            seen = (values[own, number] - scales[own, 0]) / scales[own, 1]
            seen = min(max(seen, scales[own, 2]), scales[own, 3])
            for row in range(depth):
                window[np.uintp(row * width + column)] = seen
    return made
