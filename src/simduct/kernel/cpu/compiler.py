"""Compiles a task's loop with Numba, or fetches it from the cache."""

import contextlib
import functools
import inspect
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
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
from simduct.kernel.cpu.routines import binder_of
from simduct.kernel.history import history_dtype
from simduct.kernel.loop import Entries, write_loop
from simduct.kernel.stops import compiled_cause

_MOST_LOADED = 100
_loaded: dict[str, Entries] = {}


class _Kernel(dict[str, Callable[..., Any]]):
    frozen: object  # Machine code refers to large constants by address, so they must stay alive.


def compile_loop(binding: Binding) -> Entries:
    """Return the loop as machine code, which releases the GIL and does not check its types.

    Beside `step` it has `bind_step`, which takes the same arguments and returns a `Call`.
    """
    loop, freezer = write_loop(binding, write_program(binding)), Freezer()
    signatures = {name: _signature(binding, function) for name, function in loop.items()}
    freezer.add_to_hash(_toolchain(), str(signatures))
    frozen = {name: freezer.freeze(function) for name, function in loop.items()}
    fingerprint = freezer.finish()
    if not (freezer.cacheable and (entries := _loaded.get(fingerprint))):
        wrappers, file = _define_wrappers(frozen, fingerprint, cacheable=freezer.cacheable)
        with _explaining_mistakes(binding, freezer, file):
            results = {name: _compile(wrappers[name], signatures[name], file) for name in loop}
        entries = {name: result.entry_point for name, result in results.items()}
        if "step" in results:
            entries["bind_step"] = binder_of(results["step"])
        if freezer.cacheable:
            _keep_loaded(fingerprint, entries)
    kernel = _Kernel(entries, cause=functools.partial(compiled_cause, freezer.translation.lines))
    kernel.frozen = frozen
    return kernel


def _keep_loaded(fingerprint: str, entries: Entries) -> None:
    if len(_loaded) >= _MOST_LOADED:
        del _loaded[next(iter(_loaded))]
    _loaded[fingerprint] = entries


def _define_wrappers(
    frozen: Mapping[str, Any], fingerprint: str, *, cacheable: bool
) -> tuple[Entries, Path | None]:
    """Return a wrapper for each frozen function, and the cache file that defines them, if any.

    Numba caches only functions that are defined in a file and are not closures.
    """
    text = ""
    for name, dispatcher in frozen.items():
        arguments = ", ".join(inspect.signature(dispatcher.py_func).parameters)
        text += f"def {name}_{fingerprint}({arguments}):\n    return {name}({arguments})\n"
    file = cache.kernel_file(fingerprint, text) if cacheable else None
    inlined = {name: numba.njit(inline="always")(f.py_func) for name, f in frozen.items()}
    scope = {"__name__": __name__, **inlined}
    exec(compile(text, str(file or "<simduct kernel>"), "exec"), scope)
    return {name: scope[f"{name}_{fingerprint}"] for name in frozen}, file


@contextlib.contextmanager
def _explaining_mistakes(binding: Binding, freezer: Freezer, file: Path | None) -> Iterator[None]:
    """Turn a failed compilation into an `InputError`, and check the results of one that succeeds.

    Machine code that fails those checks is removed from the cache.
    """
    formulas = [*binding.formulas, *(binding.stepper.formulas if binding.stepper else ())]
    try:
        yield
    except Exception as error:  # Numba raises many types, not all of them its own.
        refuse_uncompilable(freezer, binding, formulas)
        _try_in_python(binding, formulas)
        raise explain_unstorable(error) from None
    try:
        _try_in_python(binding, formulas)
        _require_results(freezer)
    except InputError:
        if file:
            cache.delete_machine_code(file)
        raise


def _compile(wrapper: Callable[..., Any], signature: tuple[Any, ...], file: Path | None) -> Any:
    def attempt() -> Any:
        options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        dispatcher = numba.njit(cache=file is not None, **options)(wrapper)
        dispatcher.compile(signature)
        return dispatcher.overloads[signature]

    try:
        return attempt()
    except (EOFError, OSError, pickle.UnpicklingError):  # The cache is damaged, or the disk full.
        if file is None:
            raise
        cache.delete_machine_code(file)
        file = None
        return attempt()


def _signature(binding: Binding, function: Callable[..., Any]) -> tuple[Any, ...]:
    flags = types.boolean[::1]
    by_name = {
        "state": types.float64[:, :, ::1],
        "actions": (types.int64 if binding.task.discrete else types.float64)[::1],
        "recorded": numba.from_dtype(history_dtype(binding.task))[::1],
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


def _require_results(freezer: Freezer) -> None:
    for formula, dispatcher in freezer.formulas.items():
        results = [signature.return_type for signature in dispatcher.nopython_signatures]
        if any(isinstance(result, types.Optional | types.NoneType) for result in results):
            raise InputError(
                f"{formula.label} can reach its end without returning a value.{formula.place}"
            )


@functools.cache
def _toolchain() -> tuple[object, ...]:
    """Return the versions and source files that affect a kernel, besides its frozen functions."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return sys.version, np.__version__, numba.__version__, *(file.read_bytes() for file in files)
