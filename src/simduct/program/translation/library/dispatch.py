"""Chooses how a call of a library's function is translated."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from simduct.core.errors import InputError
from simduct.program.translation.library import (
    complex_numbers,
    mathematics,
    numpy_elementwise,
    numpy_reductions,
    numpy_shapes,
    operators,
    sequences,
)
from simduct.program.translation.library.constants import VARYING, call_on_constants, is_pure
from simduct.program.translation.state.objects import Method, Object
from simduct.program.translation.state.refusal import Refusal
from simduct.program.translation.state.state import State


def _operator(name: str, state: State, left: Object, right: Object, /) -> Object:
    return operators.binary(state, name, left, right)


def _by_id(*tables: Mapping[object, Callable[..., Object]]) -> dict[int, Callable[..., Object]]:
    """Return handlers by their functions' ids, because hashing a user's object would call it."""
    return {id(function): handler for table in tables for function, handler in table.items()}


_ALWAYS = _by_id(
    sequences.HANDLERS,
    numpy_shapes.ALWAYS,
    {each: functools.partial(_operator, name) for name, each in operators.BINARY.items()},
)
_HANDLERS = _ALWAYS | _by_id(
    mathematics.HANDLERS,
    complex_numbers.HANDLERS,
    numpy_elementwise.HANDLERS,
    numpy_reductions.HANDLERS,
    numpy_shapes.HANDLERS,
)


def is_known(function: object) -> bool:
    return id(function) in _HANDLERS or isinstance(function, Method) or is_pure(function)


def call_known(
    state: State, function: Object, arguments: Sequence[Object], keywords: Mapping[str, Object]
) -> Object:
    """Return the result of a function for which `is_known` holds."""

    def call(*given: Object) -> Object:
        if isinstance(function, Method):
            return function.handler(state, function.receiver, *given, **keywords)
        if id(function) not in _ALWAYS and is_pure(function):
            result = call_on_constants(state, function, given, keywords)
            if result is not VARYING:
                return result
        if function is range:
            raise Refusal("uses a range whose length depends on a signal")
        if id(function) not in _HANDLERS:
            raise Refusal(f"calls {title(function)} on a value that depends on a signal")
        return _HANDLERS[id(function)](state, *given, **keywords)

    try:
        if isinstance(function, Method) and function.name == "append":
            return call(*arguments)  # A list can hold a `Choice`.
        return state.distribute(call, *arguments)
    except InputError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        detail = f": {str(error).strip().rstrip('.')}" if isinstance(error, ValueError) else ""
        phrase = f"calls {title(function)} with arguments that cannot be translated{detail}"
        raise Refusal(phrase) from error


def title(function: Object) -> str:
    """Return what messages call a function."""
    if isinstance(function, Method):
        return f"the method {function.name}"
    name = getattr(function, "__name__", type(function).__name__)
    module = getattr(function, "__module__", None)
    if (owner := getattr(function, "__self__", None)) is not None and module is None:
        return f"{type(owner).__name__}.{name}"
    if isinstance(function, np.ufunc) and getattr(np, name, None) is function:
        module = "numpy"
    return str(name if module in (None, "builtins", "__main__") else f"{module}.{name}")
