"""Has Numba stop at LLVM's IR for the functions that only other compiled code calls.

By itself, Numba optimises each function and makes machine code of it, and does both again for
each of its callers. A kernel needs that only once, for the whole.
"""

from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import codegen, compiler


class Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A library of Numba's that holds IR, with that of its callees, and has no machine code."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()  # This shrinks the IR severalfold, before it is copied into callers.
        passes.add_simplify_cfg_pass()
        passes.run(module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> "Library":
        return self  # Numba asks it only to `set_env`.

    def set_env(self, name: str, environment: object) -> None:
        """Do nothing: `machine_code` gives a function its environment when it loads a kernel."""


class Compiler(compiler.Compiler):  # type: ignore[misc]
    """Numba's compiler, with its result in a `Library`."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = Library(self.state.targetctx.codegen(), "simduct")


def inlined(function: Any, pipeline: Any = Compiler, *, boundscheck: bool = False) -> Any:
    """Return the dispatcher of a function that its callers inline. Python cannot call it."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(
        pipeline_class=pipeline, error_model="numpy", boundscheck=boundscheck, **options
    )(function)
