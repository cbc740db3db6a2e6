"""Calls a live task's functions, on arrays over a batch."""

import functools
import inspect
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from simduct.core.errors import FaultError, InputError, SimductError
from simduct.core.formula import Formula, Function
from simduct.core.values import TIME, Array
from simduct.io.times.text import as_text

Signals = dict[str, Array]


def every(flags: Array) -> bool:
    """Return `flags.all()`, several times faster for small arrays."""
    return bool(np.count_nonzero(flags) == flags.size)


class BatchFunction:
    """A user's function, called with arrays of the signals that its arguments name.

    It may read the signals in `provided`, and `aliases` gives some of those a second name.
    """

    def __init__(
        self,
        label: str,
        function: Function,
        provided: Collection[str],
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        aliases = aliases or {}
        self._formula = Formula.of(label, function, {})
        self._formula.require_reads([*provided, *aliases])
        self.reads = tuple(aliases.get(name, name) for name in self._formula.reads)
        self._function = _positional(self._formula)

    def __call__(self, signals: Mapping[str, Array]) -> Array:
        return self.column(self.raw(signals), signals)

    @np.errstate(all="ignore")
    def raw(self, signals: Mapping[str, Array]) -> Any:
        """Return the unchecked result. Warnings are off, as `np.where` computes both arms."""
        try:
            return self._function(*map(signals.__getitem__, self.reads))
        except (ValueError, TypeError) as error:
            raise self.misuse(
                f"raises {type(error).__name__}: {error} It gets arrays, so write np.where for "
                "`if`, & and | for `and` and `or`, and NumPy's functions for math's"
            ) from error

    def column(self, value: Any, signals: Mapping[str, Array]) -> Array:
        """Return a result as one number for each event, or raise if it is not that."""
        array, count = np.asarray(value), len(signals[TIME])
        if array.shape == (count,) and array.dtype.kind in "biuf":
            return array
        if array.dtype.kind not in "biuf" or array.ndim:
            raise self.misuse(f"must give a number for each of {count} events, not {value!r:.80}")
        return np.full(count, array)

    def require_finite(self, values: Array, times: Array, what: str = "") -> None:
        if not (finite := np.isfinite(values)).all():
            where = int(np.argmin(finite))
            raise FaultError(
                f"{self._formula.label} gives {values[where]}{what} at {as_text(times[where])}. "
                f"A feature is NaN until it has had enough events; a warmup skips those."
                f"{self._formula.place}"
            )

    def misuse(self, how: str) -> SimductError:
        """Return an error that names the function, where it is defined, and `how` it is wrong."""
        return InputError(f"{self._formula.label} {how}.{self._formula.place}")


def _positional(formula: Formula) -> Function:
    """Return the fastest equivalent of `formula.unchecked`, which passes arguments by name."""
    first = [*inspect.signature(formula.function).parameters][: len(formula.reads)]
    if formula.constants and first == [*formula.reads]:
        return functools.partial(formula.function, **formula.constants)
    return formula.unchecked if formula.constants else formula.function
