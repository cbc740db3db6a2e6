"""Compiles a task's loop with Numba, or fetches it from the cache."""

import contextlib
import functools
import inspect
import pickle
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import types

from simduct.core.errors import InputError
from simduct.core.formula import ComplexResultError, Formula
from simduct.kernel.binding import Binding
from simduct.kernel.codegen.program import write_program
from simduct.kernel.cpu import cache
from simduct.kernel.cpu.diagnosis import explain_unstorable, refuse_uncompilable
from simduct.kernel.cpu.freezer import Freezer
from simduct.kernel.history import tape_type
from simduct.kernel.loop import Entries, write_loop
from simduct.kernel.stops import compiled_cause

_MOST_LOADED = 100
_loaded: dict[str, Entries] = {}


class _Kernel(dict[str, Callable[..., Any]]):
    frozen: object  # Machine code refers to large constants by address, so they must stay alive.


def compile_loop(binding: Binding) -> Entries:
    """Return the loop as machine code, which releases the GIL and does not check its types."""
    formulas = [*binding.formulas, *(binding.stepper.formulas if binding.stepper else ())]
    loop, walk = write_loop(binding, write_program(binding)), Freezer()
    signatures = {name: _signature(binding, function) for name, function in loop.items()}
    walk.note(_toolchain(), str(signatures))
    frozen = {name: walk.freeze(function) for name, function in loop.items()}
    fingerprint = walk.finish()
    if not (walk.cacheable and (entries := _loaded.get(fingerprint))):
        # Numba caches only functions that stand in a file and are no closures: each gets a front.
        text = "".join(_front(name, function, fingerprint) for name, function in loop.items())
        file = cache.kernel_file(fingerprint, text) if walk.cacheable else None
        inlined = {name: numba.njit(inline="always")(f.py_func) for name, f in frozen.items()}
        fronts = {"__name__": __name__, **inlined}
        exec(compile(text, str(file or "<simduct kernel>"), "exec"), fronts)
        try:
            entries = {
                name: _compile(fronts[f"{name}_{fingerprint}"], signature, file)
                for name, signature in signatures.items()
            }
        except Exception as error:  # Numba raises many types, not all of them its own.
            refuse_uncompilable(walk, binding, formulas)
            _try_in_python(binding, formulas)
            raise explain_unstorable(error) from None
        try:
            _try_in_python(binding, formulas)
            _require_results(walk)
        except InputError:
            if file:
                cache.forget(file)
            raise
    if walk.cacheable and fingerprint not in _loaded:
        if len(_loaded) >= _MOST_LOADED:
            del _loaded[next(iter(_loaded))]
        _loaded[fingerprint] = entries
    kernel = _Kernel(entries, cause=functools.partial(compiled_cause, walk.translation.lines))
    kernel.frozen = frozen
    return kernel


def _front(name: str, function: Callable[..., Any], fingerprint: str) -> str:
    arguments = ", ".join(inspect.signature(function).parameters)
    return f"def {name}_{fingerprint}({arguments}):\n    return {name}({arguments})\n"


def _compile(front: Callable[..., Any], signature: tuple[Any, ...], file: Path | None) -> Any:
    def attempt() -> Any:
        options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        return numba.njit(cache=file is not None, **options)(front).compile(signature)

    try:
        return attempt()
    except (EOFError, OSError, pickle.UnpicklingError):  # The cache is damaged, or the disk full.
        if file is None:
            raise
        cache.forget(file)
        file = None
        return attempt()


def _signature(binding: Binding, function: Callable[..., Any]) -> tuple[Any, ...]:
    flags = types.boolean[::1]
    by_name = {
        "state": types.float64[:, :, ::1],
        "actions": (types.int64 if binding.task.discrete else types.float64)[::1],
        "taped": numba.from_dtype(tape_type(binding.task))[::1],
        "observations": numba.from_dtype(np.dtype(binding.task.dtype))[:, ::1],
        "rewards": types.float64[::1],
        "terminated": flags,
        "truncated": flags,
        "mask": flags,
        "cleared": types.boolean,
        "horizon": types.float64,
        "start": types.intp,
        "stop": types.intp,
    }
    return tuple(by_name[name] for name in inspect.signature(function).parameters)


def _try_in_python(binding: Binding, formulas: Iterable[Formula]) -> None:
    """Call each function once as plain Python, where a wrong result is easy to explain.

    Only functions that compile may be tried, since those change nothing outside themselves.
    """
    for formula in formulas:
        shapes = binding.argument_shapes(formula)
        arguments = [np.full(shape, 0.5) if shape else 0.5 for shape in shapes]
        try:
            with np.errstate(all="ignore"):
                result = formula.unchecked(*arguments)
        except Exception:  # The made-up arguments may be to blame.
            continue
        with contextlib.suppress(ComplexResultError):
            formula.checked(result)


def _require_results(walk: Freezer) -> None:
    for formula, dispatcher in walk.formulas.items():
        results = [signature.return_type for signature in dispatcher.nopython_signatures]
        if any(isinstance(result, types.Optional | types.NoneType) for result in results):
            raise InputError(
                f"{formula.label} can reach its end without returning a value.{formula.place}"
            )


@functools.cache
def _toolchain() -> tuple[object, ...]:
    """What shapes a kernel besides the functions that the freezer walks."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return sys.version, np.__version__, numba.__version__, *(file.read_bytes() for file in files)
