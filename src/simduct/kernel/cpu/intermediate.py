"""Has Numba stop at LLVM's IR for the functions that only other compiled code calls.

By itself, Numba optimises each function and makes machine code of it, and does both again for
each of its callers. A kernel needs that only once, for the whole.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import codegen, compiler, config, environment, registry
from numba.core.compiler_lock import global_compiler_lock

from simduct.kernel.cpu.machine_code import ADDRESS, Code, object_file


class Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A library of Numba's that holds IR, with that of its callees, and has no machine code."""

    def export(self, symbol: str, *, cacheable: bool = True, may_inline: bool = False) -> Code:
        """Return one function as an object file or, if inlining it can pay, as bitcode."""
        self.finalize()
        module = self._final_module
        constants = _hide_names(module, symbol)
        _simplify(module, symbol)
        names = {each.name for each in (*module.functions, *module.global_variables)}
        constants = {name: each for name, each in constants.items() if name in names}
        # No loop that allocates or calls Python can be vectorised. An address that nothing needs,
        # as that of a recursive function, goes only in the full optimisation.
        apart = ("NRT_MemInfo_alloc", ADDRESS) if cacheable else "NRT_MemInfo_alloc"
        if may_inline and not (constants or any(name.startswith(apart) for name in names)):
            module.get_function(symbol).add_function_attribute("alwaysinline")
            return Code(module.as_bitcode(), cacheable, inlined=True)
        for name in constants:
            module.get_global_variable(name).linkage = "external"
        return dataclasses.replace(object_file(module, portable=cacheable), constants=constants)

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


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """Ignore NUMBA_DISABLE_JIT and NUMBA_BOUNDSCHECK, which are meant for a user's own Numba code.

    A kernel cannot do without compiling, and without bounds checks a bad index would be no fault.
    """
    with global_compiler_lock:
        config.reload_config()  # Otherwise Numba could read a changed environment inside.
        before = config.DISABLE_JIT, config.BOUNDSCHECK
        config.DISABLE_JIT, config.BOUNDSCHECK = False, None
        try:
            yield
        finally:
            config.DISABLE_JIT, config.BOUNDSCHECK = before


def inlined(function: Any, pipeline: Any = Compiler, *, boundscheck: bool = False) -> Any:
    """Return the dispatcher of a function that its callers inline. Python cannot call it."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    with own_settings():
        return numba.njit(
            pipeline_class=pipeline, error_model="numpy", boundscheck=boundscheck, **options
        )(function)


def _hide_names(module: Any, symbol: str) -> dict[str, list[object]]:
    """Keep a function's names from clashing with another's. Return its environments' constants."""
    prefix = codegen.RuntimeLinker.PREFIX  # Functions that call each other do so through these.
    for name in [each.name for each in module.global_variables if each.name.startswith(prefix)]:
        callee = f'@"{name.removeprefix(prefix)}"'
        definition = f'@"{name}" = global ptr {callee} declare i32 {callee}()'
        module.link_in(llvm.parse_assembly(definition))
    constants: dict[str, list[object]] = {}
    for value in (*module.functions, *module.global_variables):
        if not (value.is_declaration or value.name.startswith(ADDRESS) or value.name == symbol):
            if known := environment.lookup_environment(value.name):
                value.name = f"{symbol}.{len(constants)}"
                constants[value.name] = known.consts
            # Numba's pass knows reference counts by name, and those are the same in all modules.
            value.linkage = "linkonce_odr" if known or value.name[:4] == "NRT_" else "internal"
    return constants


def _simplify(module: Any, symbol: str) -> None:
    """Inline a function's callees and remove needless reference counts, but unroll no loop yet.

    Numba's loops become ordinary counted ones only here, and the final optimisation needs those.
    """
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = False
    machine = registry.cpu_target.target_context.codegen()._tm
    whole = llvm.create_new_module_pass_manager()
    whole.add_always_inliner_pass()
    whole.add_global_dead_code_eliminate_pass()
    whole.run(module, llvm.create_pass_builder(machine, options))
    builder = llvm.create_pass_builder(machine, options)
    single = builder.getFunctionPassManager()
    single.add_refprune_pass()
    single.run(module.get_function(symbol), builder)
    whole.run(module, llvm.create_pass_builder(machine, options))
