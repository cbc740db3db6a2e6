"""Turns IR into object files, and loads those into this process."""

import ctypes
import dataclasses
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import config, environment, registry
from numba.core.runtime import rtsys

ADDRESS = "numba.dynamic.globals"  # Begins the name of a variable with an address in this process.
_OWN_SYMBOLS = "llvm.", "stage.", "formula."  # LLVM or another of the kernel's files has them.
_SETTINGS = "DEBUG_NRT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE", "USING_SVML"


@dataclasses.dataclass(frozen=True)
class Code:
    """An object file or, if it is to be `inlined`, LLVM's bitcode.

    Attributes:
        portable: Whether another process can use it, which it cannot if it holds addresses.
        imports: The symbols that it takes from its process.
        constants: The Python objects that it uses, as `print` does, for each of its symbols that
            is to point to one of Numba's environments.
    """

    content: bytes
    portable: bool
    inlined: bool = False
    imports: Sequence[str] = ()
    constants: Mapping[str, list[object]] = dataclasses.field(default_factory=dict)


def build_conditions() -> str:
    """Return the versions, processor and settings of Numba on which machine code depends.

    They include whether SciPy is installed, as compiled linear algebra aborts a process without it.
    """
    versions = sys.version, np.__version__, numba.__version__, llvmlite.__version__
    processor = registry.cpu_target.target_context.codegen().magic_tuple()
    settings = [getattr(config, name, None) for name in _SETTINGS]
    return repr((versions, processor, settings, bool(importlib.util.find_spec("scipy"))))


def link(text: str, formulas: Mapping[str, Code]) -> Code:
    """Return the object file for a module of IR, given the formulas that it calls by symbol."""
    codegen = registry.cpu_target.target_context.codegen()
    module = llvm.parse_assembly(f"{codegen._create_empty_module('kernel')}\n{text}")
    module.verify()
    for symbol, formula in formulas.items():
        if formula.inlined:
            module.link_in(llvm.parse_bitcode(formula.content))
            module.get_function(symbol).linkage = "internal"
    return object_file(module, portable=all(each.portable for each in formulas.values()))


def object_file(module: Any, *, portable: bool) -> Code:
    """Optimise a module as Numba would, and return its machine code."""
    codegen = registry.cpu_target.target_context.codegen()
    passes, builder = codegen._module_pass_manager()
    passes.run(module, builder)
    lacking = [s.name for s in (*module.functions, *module.global_variables) if s.is_declaration]
    imports = [name for name in lacking if not name.startswith(_OWN_SYMBOLS)]
    portable &= not any(each.name.startswith(ADDRESS) for each in module.global_variables)
    return Code(codegen._tm.emit_object(module), portable, imports=imports)


class LoadedCode:
    """Object files in this process's memory, which is freed with this object.

    It keeps `owner` alive, for the arrays whose addresses the code may hold.
    """

    def __init__(self, files: Sequence[Code], owner: object) -> None:
        context = registry.cpu_target.target_context
        # Preparing Numba takes a third of a second, so do only as much as provides the imports.
        for prepare in (lambda: rtsys.initialize(context), context.refresh):
            if not all(llvm.address_of_symbol(name) for file in files for name in file.imports):
                prepare()
        options: dict[str, Any] = {}
        context.codegen()._customize_tm_options(options)
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            **options
        )
        self._engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(""), machine, use_lmm=config.USE_LLVMLITE_MEMORY_MANAGER
        )
        for file in files:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(file.content))
        self._engine.finalize_object()
        self._kept = [owner]
        for name, constants in (each for file in files for each in file.constants.items()):
            self._kept.append(objects := environment.Environment({}))
            objects.consts[:] = constants
            ctypes.c_void_p.from_address(self.address(name)).value = id(objects)

    def address(self, symbol: str) -> int:
        return int(self._engine.get_global_value_address(symbol))
