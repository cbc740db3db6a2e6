"""Small functions that are compiled once for all tasks, and chained into one native loop.

A routine works in place on arrays and numbers, after a first argument `index` that counts the turns
of the loop. `Routine.bind` fixes its other arguments, and a `Chain` repeats a list of such calls
without returning to Python. Rollouts and gradient steps are thus composed in plain Python, and no
combination of task, network and loss needs compiling. Weights and other data are always arguments.

Routines allocate nothing, raise nothing, and do not check their indices. Their machine code is
cached under a hash of the source files in their own folder, so a constant from elsewhere must be
passed as an argument.
"""

import ctypes
import functools
import hashlib
import inspect
import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, compiler, cpu_options, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from simduct.core.values import Array
from simduct.kernel.cpu import cache, intermediate
from simduct.kernel.cpu.machine_code import Code, LoadedCode, build_conditions

Argument: TypeAlias = Array | int | float
Operation: TypeAlias = Callable[[int], int | None]
"""A `Call`, or a Python function in its place. A result other than 0 or None stops a `Chain`."""

_WORD = ir.IntType(64)
_ENTRY = ir.FunctionType(_WORD, [_WORD.as_pointer(), _WORD])
_FROM_PYTHON = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)


class Call:
    """Machine code together with its arguments, which it keeps alive. It releases the GIL.

    `entry` is the address of a C function `int64 (int64 *words, int64 index)`, which lies in
    the memory of `owner`, if it has one.
    """

    def __init__(self, entry: int, arguments: Sequence[Argument], owner: object = None) -> None:
        self._kept = arguments, owner
        words = [word for argument in arguments for word in _words(argument)]
        self._words = (ctypes.c_int64 * len(words))(*words)
        self.addresses = entry, ctypes.addressof(self._words)

    def __call__(self, index: int = 0) -> int:
        entry, words = self.addresses
        return _callable(entry)(words, index)


class Routine:
    """A function for Numba, compiled for each combination of types that it is bound to.

    Arrays with one axis must be contiguous, and others may have any strides. With `reordered`, the
    compiler may reorder sums, which lets it vectorise them.
    """

    def __init__(self, function: Callable[..., int | None], *, reordered: bool = False) -> None:
        self.function, self._reordered = function, reordered
        self._entries: dict[tuple[Any, ...], tuple[int, LoadedCode]] = {}

    def bind(self, *arguments: Argument) -> Call:
        """Return the call of the function with these arguments after its `index`."""
        key = tuple(map(_kind, arguments))
        if key not in self._entries:
            self._entries[key] = self._load([_numba_type(kind) for kind in key])
        entry, code = self._entries[key]
        return Call(entry, arguments, code)

    def is_missing_from_cache(self) -> bool:
        """Return whether there is a usable cache that holds no machine code of this function."""
        digest = _hash_of(Path(inspect.getfile(self.function)).parent)
        return cache.lacks(digest, f"{self.function.__name__}_*")

    @global_compiler_lock
    def _load(self, kinds: list[Any]) -> tuple[int, LoadedCode]:
        """Return the entry and its machine code, from the cache if it is there and undamaged."""
        digest = _hash_of(Path(inspect.getfile(self.function)).parent)
        name = f"{self.function.__name__}_{_hash(digest, self.function.__module__, kinds)}"
        if not (code := cache.load(digest, name)):
            code = self._compile(name, kinds)
            if code.portable:
                cache.store(digest, code, name)
        loaded = LoadedCode([code], None)
        return loaded.address(name), loaded

    def _compile(self, name: str, kinds: list[Any]) -> Code:
        flags = compiler.Flags()
        flags.forceinline = flags.no_compile = True
        flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.error_model, flags.nrt = "numpy", False
        flags.fastmath = cpu_options.FastMathOptions({"reassoc"} if self._reordered else False)
        library = intermediate.Library(_codegen(), name)
        contexts = cpu_target.typing_context, cpu_target.target_context
        with intermediate.own_settings():
            result = compiler.compile_extra(
                *contexts, self.function, (types.int64, *kinds), None, flags, {}, library=library
            )
        library.add_ir_module(_entry_module(name, result))
        return library.export(name)


class Stop(NamedTuple):
    """The index at which a chain ended, and the operation that stopped it early, if one did."""

    turn: int
    operation: Operation | None


class Chain:
    """A list of operations that run in order. If all are compiled, so is the loop over them."""

    def __init__(self, operations: Iterable[Operation]) -> None:
        self._operations = list(operations)
        self._last = np.zeros(1, np.int64)
        self._loop: Call | None = None
        addresses = [each.addresses for each in self._operations if isinstance(each, Call)]
        if len(addresses) == len(self._operations):
            self._loop = _repeat.bind(np.array(addresses, np.int64), self._last)

    def repeat(self, first: int, last: int) -> Stop:
        """Run the operations with each index from `first` up to `last`, or until one stops."""
        if self._loop:
            self._last[0] = last
            index, position = divmod(self._loop(first), len(self._operations))
            return Stop(index, self._operations[position] if index < last else None)
        for index in range(first, last):
            for operation in self._operations:
                if operation(index):
                    return Stop(index, operation)
        return Stop(last, None)


@intrinsic
def _call_entry(_: Any, entry: Any, words: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = builder.inttoptr(arguments[0], _ENTRY.as_pointer())
        return builder.call(
            function, [builder.inttoptr(arguments[1], _ENTRY.args[0]), arguments[2]]
        )

    return types.int64(types.int64, types.int64, types.int64), generate


@Routine
def _repeat(first: int, addresses: Array, last: Array) -> int:
    """Make the calls, and return how many a loop from the index 0 would have completed."""
    for index in range(first, last[0]):
        for position in range(len(addresses)):
            if _call_entry(addresses[position, 0], addresses[position, 1], index):
                return index * len(addresses) + position
    return last[0] * len(addresses)  # type: ignore[no-any-return]


def _kind(argument: Argument) -> Any:
    if not isinstance(argument, np.ndarray):
        return float if isinstance(argument, float) else int
    if argument.ndim == 1 and not argument.flags.c_contiguous:
        raise TypeError("An array with one axis must be contiguous.")
    return argument.dtype, argument.ndim


def _numba_type(kind: Any) -> Any:
    if not isinstance(kind, tuple):
        return types.float64 if kind is float else types.int64
    dtype, axes = kind
    return types.Array(numba.from_dtype(dtype), axes, "C" if axes == 1 else "A")


def _words(argument: Argument) -> Sequence[int]:
    """Return a value as Numba lays it out in memory. An array has no owner and no parent."""
    if isinstance(argument, np.ndarray):
        head = 0, 0, argument.size, argument.itemsize, argument.ctypes.data
        return head + argument.shape + argument.strides
    if isinstance(argument, float):
        return struct.unpack("q", struct.pack("d", argument))
    return (operator.index(argument),)


def _entry_module(name: str, result: Any) -> Any:
    """Return a module with the entry of a `Call`, which unpacks the words and calls `result`."""
    context, signature = result.target_context, result.signature
    module = context.create_module(name)
    entry = ir.Function(module, _ENTRY, name)
    builder = ir.IRBuilder(entry.append_basic_block())
    layout = types.Tuple(signature.args[1:])
    packed = builder.bitcast(entry.args[0], context.get_data_type(layout).as_pointer())
    values = cgutils.unpack_tuple(builder, context.unpack_value(builder, layout, packed))
    kind = context.call_conv.get_function_type(signature.return_type, signature.args)
    function = ir.Function(module, kind, result.fndesc.llvm_func_name)
    outcome = cgutils.alloca_once(builder, kind.args[0].pointee, zfill=True)
    exception = cgutils.alloca_once(builder, kind.args[1].pointee)
    packer = context.get_arg_packer(signature.args)
    flat = packer.as_arguments(builder, [entry.args[1], *values])
    builder.call(function, [outcome, exception, *flat])
    is_integer = isinstance(signature.return_type, types.Integer)
    builder.ret(builder.load(outcome) if is_integer else _WORD(0))
    return module


@functools.cache
def _callable(entry: int) -> Callable[[int, int], int]:
    return _FROM_PYTHON(entry)


def _codegen() -> Any:
    return cpu_target.target_context.codegen()


@functools.cache
def _hash_of(source: Path) -> str:
    """Return the hash of all that decides the routines of a source folder."""
    files = [
        file for folder in (Path(__file__).parent, source) for file in sorted(folder.glob("*.py"))
    ]
    return _hash(build_conditions(), *(file.read_bytes() for file in files))


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
