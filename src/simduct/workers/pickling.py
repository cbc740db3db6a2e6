"""Pickles the values that pass between a parent process and its workers."""

import functools
import io
import marshal
import pickle
import types
from typing import Any

import cloudpickle

from simduct.core.errors import InputError

_FILLS_CLASS = "_class_setstate"  # The function by which cloudpickle fills in a class.


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A cloudpickle pickler that keeps the file name of a script's code, for tracebacks."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, types.CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pickled(what: str, value: object) -> bytes:
    """Pickle `value` for another process, or raise an `InputError` that calls it `what`."""
    try:
        _Pickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
        return stream.getvalue()
    except InputError:  # One of simduct's own objects has already said why.
        raise
    except Exception as error:  # An object's own __reduce__ may raise anything.
        raise InputError(
            f"{what} cannot be sent to another process: {error}. Create locks, files, "
            "connections and loaded libraries inside the environment, or in a module of their own."
        ) from None


pickled_environment = functools.partial(pickled, "The environment")


def pickled_answer(answer: object) -> bytes:
    """Pickle a worker's answer, with plain pickle where that works, as it is much faster.

    Use this only in a worker. In the parent, plain pickle would not refuse a class of the main
    script, but send it by a name that no worker can import.
    """
    try:
        return pickle.dumps(answer, pickle.HIGHEST_PROTOCOL)
    except Exception:
        return pickled("What the environment returned", answer)


def unpickled(argument: Any) -> Any:
    """Return the value of a pickle. Anything else, such as an array's row, is passed through."""
    if type(argument) is not bytes:
        return argument
    if _FILLS_CLASS.encode() in argument:
        return Unpickler.loads(argument)
    return pickle.loads(argument)


class Unpickler(pickle.Unpickler):
    """An unpickler that keeps cloudpickle from overwriting a script's class with a copy of it."""

    @classmethod
    def loads(cls, content: bytes) -> Any:
        return cls(io.BytesIO(content)).load()

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)

        def fill_if_new(kind: type, state: tuple[dict[str, Any], Any]) -> None:
            if not state[0].keys() - {"_abc_impl"} <= vars(kind).keys():
                found(kind, state)

        return fill_if_new if name == _FILLS_CLASS else found
