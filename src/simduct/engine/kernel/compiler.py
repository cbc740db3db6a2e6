"""Compiles a task's loop with Numba, or fetches it from the cache."""

import functools
import inspect
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import types

from simduct.core.errors import InputError
from simduct.core.formula import Formula
from simduct.engine import rows
from simduct.engine.binding import Binding
from simduct.engine.kernel import cache, freezer, intrinsics, trigonometry
from simduct.engine.kernel.diagnosis import explain_failure
from simduct.engine.kernel.freezer import Freezer
from simduct.engine.kernel.loop import Entries
from simduct.engine.tape import tape_type

_MOST_LOADED = 100
_loaded: dict[str, Entries] = {}


class _Kernel(dict[str, Callable[..., Any]]):
    frozen: object  # Machine code refers to large constants by address, so they must stay alive.


def compile_loop(binding: Binding, loop: Entries) -> Entries:
    """The same functions as machine code. They release the GIL, and do not check their types."""
    formulas = [*binding.formulas, *(binding.stepper.formulas if binding.stepper else ())]
    walk = Freezer(packed=[formula for formula in formulas if _is_packed(binding, formula)])
    signatures = {name: _signature(binding, function) for name, function in loop.items()}
    walk.note(_toolchain(), str(signatures))
    frozen = {name: walk.freeze(function) for name, function in loop.items()}
    fingerprint = walk.finish()
    if walk.cacheable and fingerprint in _loaded:
        return _loaded[fingerprint]

    # Numba caches only functions that stand in a file and are no closures, so each gets a front.
    text = "".join(_front(name, function, fingerprint) for name, function in loop.items())
    file = cache.kernel_file(fingerprint, text) if walk.cacheable else None
    inlined = {name: numba.njit(inline="always")(each.py_func) for name, each in frozen.items()}
    fronts = {"__name__": __name__, **inlined}
    exec(compile(text, str(file or "<simduct kernel>"), "exec"), fronts)
    try:
        entries = _Kernel(
            (name, _compile(fronts[f"{name}_{fingerprint}"], signature, file))
            for name, signature in signatures.items()
        )
        entries.frozen = frozen
        _require_results(walk)
    except Exception as error:  # Numba raises many types, not all of them its own.
        if file:
            cache.forget(file)
        if isinstance(error, InputError):
            raise
        raise explain_failure(error, walk, binding, formulas) from None
    if walk.cacheable:
        if len(_loaded) >= _MOST_LOADED:
            del _loaded[next(iter(_loaded))]
        _loaded[fingerprint] = entries
    return entries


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


def _is_packed(binding: Binding, formula: Formula) -> bool:
    """Try a function as plain Python, where a wrong result is easier to explain than compiled.

    Returns whether its one value came inside a tuple.
    """
    arguments = [np.full(shape, 0.5)[()] for shape in binding.argument_shapes(formula)]
    try:
        with np.errstate(all="ignore"):
            result = formula.unchecked(*arguments)
    except Exception:  # The made-up arguments may be to blame; if not, compiling will tell.
        return False
    return formula.checked(result) is not result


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
    modules = (sys.modules[__name__], freezer, intrinsics, rows, trigonometry)
    sources = [inspect.getsource(module) for module in modules]
    return sys.version, np.__version__, numba.__version__, *sources
