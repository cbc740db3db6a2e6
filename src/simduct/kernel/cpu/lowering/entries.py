"""Writes the two ways into a translated function: from native code, and from Python.

The native entry is that of a `routines.Call`, which takes all arguments as one array of words. The
entry for Python fills such an array from its objects, and releases the GIL.
"""

import ctypes
import functools
import operator
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simduct.kernel.cpu.lowering.functions import Module
from simduct.kernel.cpu.lowering.instructions import FLOAT, INT, Builder, Number, View

# An array's words are Numba's: these places, and then the length and the stride of each axis.
_ITEM_SIZE, _DATA, _SHAPE = 3, 4, 5
_SPARE_WORDS = 128  # For the axes of an array that has more than it should.
_METH_FASTCALL = 0x80

_DECLARATIONS = """
declare i32 @numba_adapt_ndarray(ptr, ptr)
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare i32 @PyErr_BadArgument()
declare ptr @PyErr_Occurred()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
"""


@dataclass(frozen=True)
class Parameter:
    """The type of an entry's parameter. An array has `inner`, its shape after the first axis."""

    dtype: np.dtype[Any]
    inner: tuple[int, ...] | None = None

    @property
    def words(self) -> int:
        return 1 if self.inner is None else _SHAPE + 2 * (1 + len(self.inner))

    def accepts(self, argument: Any) -> bool:
        array = np.asarray(argument)
        inner = array.shape[1:] if array.ndim else None
        return self == Parameter(array.dtype, inner) and array.flags.carray


def write_entries(module: Module, function: Any, parameters: Sequence[Parameter]) -> None:
    """Translate a function, and add its entries, which are `NAME.native` and `NAME.python`."""
    module.add(_DECLARATIONS)
    module.add(_native_entry(module, function, parameters))
    module.add(_python_entry(function.__name__, parameters))


def _native_entry(module: Module, function: Any, parameters: Sequence[Parameter]) -> str:
    code, words, place = Builder(), View(INT, "%words", 0), 0
    arguments: list[Number | View] = []
    for parameter in parameters:
        if parameter.inner is None:
            arguments.append(code.load(View(parameter.dtype, words.address, 0), place))
        else:
            data = code.register(f"load ptr, ptr {code.address(words, [place + _DATA])}")
            length = code.load(words, place + _SHAPE)
            arguments.append(View(parameter.dtype, data, length, parameter.inner))
        place += parameter.words
    code.emit(f"ret {code.cast(module.call(code, function, arguments), INT)}")
    return code.definition(f"i64 @{function.__name__}.native(ptr %words, i64 %index) noinline")


def _python_entry(name: str, parameters: Sequence[Parameter]) -> str:
    code, place = Builder(), 0
    words = code.allocate(INT, sum(each.words for each in parameters) + _SPARE_WORDS)

    def require(found: Number, expected: int) -> None:
        with code.when(code.binary(operator.ne, found, expected)):
            code.register("call i32 @PyErr_BadArgument()")
            code.leave("ptr null")

    require(Number(INT, "%count"), len(parameters))
    for index, parameter in enumerate(parameters):
        given = code.register(f"load ptr, ptr {code.address(View(INT, '%objects', 0), [index])}")
        word = code.address(words, [place])
        if parameter.inner is not None:
            call = f"call i32 @numba_adapt_ndarray(ptr {given}, ptr {word})"
            require(code.number(np.dtype(np.int32), call), 0)
            require(code.load(words, place + _ITEM_SIZE), parameter.dtype.itemsize)
        else:
            is_float = parameter.dtype == FLOAT
            call = "double @PyFloat_AsDouble" if is_float else "i64 @PyLong_AsLongLong"
            number = code.number(parameter.dtype, f"call {call}(ptr {given})")
            code.emit(f"store {number}, ptr {word}")
        place += parameter.words
    error = code.register("call ptr @PyErr_Occurred()")
    require(code.number(INT, f"ptrtoint ptr {error} to i64"), 0)
    thread = code.register("call ptr @PyEval_SaveThread()")
    result = code.number(INT, f"call i64 @{name}.native(ptr {words.address}, i64 0)")
    code.emit(f"call void @PyEval_RestoreThread(ptr {thread})")
    code.emit(f"ret ptr {code.register(f'call ptr @PyLong_FromLongLong({result})')}")
    return code.definition(f"ptr @{name}.python(ptr %self, ptr %objects, i64 %count)")


def builtin_function(name: str, address: int, owner: object) -> Callable[..., int]:
    """Return the entry for Python at `address` as a function, which keeps `owner` alive."""
    # CPython reads its `PyMethodDef` until the function is destroyed. That is therefore kept in
    # bytes: the garbage collector may free the memory of a ctypes structure before then.
    label = name.encode()
    definition = struct.pack("PPiP", _address_of(label), address, _METH_FASTCALL, 0)
    return _new_function()(_address_of(definition), (label, definition, owner), None)  # type: ignore[no-any-return]


def _address_of(content: bytes) -> int | None:
    return ctypes.cast(ctypes.c_char_p(content), ctypes.c_void_p).value


@functools.cache
def _new_function() -> Any:
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return kind(("PyCFunction_NewEx", ctypes.pythonapi))
