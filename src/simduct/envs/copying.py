"""Lets the standard `pickle` store an environment whose task holds lambdas and closures."""

import copy
import pickle
from typing import Any

from simduct.workers.pickling import pickled


class PicklesFunctions:
    """A mixin that pickles an object's attributes with cloudpickle, whichever pickler is asked."""

    def __getstate__(self) -> dict[str, Any]:
        return _Attributes(vars(self))


class _Attributes(dict[str, Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickled("This environment", dict(self)),)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        """Copy without pickling, since a copy within one process can share the functions."""
        return copy.deepcopy(dict(self), memo)
