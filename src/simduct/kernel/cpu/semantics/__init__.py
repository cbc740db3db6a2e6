"""Makes a user's function mean in compiled code what it means in Python.

Numba alone differs from Python without a word: its integers wrap around, `10**-3` is 0, and
`math.sqrt(-1)` is NaN where Python raises. This package adds passes to Numba's compiler that give
each such operation Python's result, stop with a fault where Python raises, and refuse the rest.

Start at `translation`, which holds the user's functions. `passes` rewrites one function's
intermediate representation. For each operation it asks `rules` for an implementation, which comes
from `scalars` or `arrays`. `origins` tells Python's numbers from NumPy's, whose arithmetic differs.
`comparisons`, `storage`, `unbound` and `widening` each refuse or guard one further difference.
"""
