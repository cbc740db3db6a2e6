"""The sine of `trigonometry`, for the functions that Numba compiles."""

import functools
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from simduct.kernel.cpu import intermediate, trigonometry
from simduct.kernel.cpu.lowering.functions import Module
from simduct.kernel.cpu.lowering.instructions import FLOAT, INT, Builder, Number

_SYMBOL = "simduct_shifted_sine"


@intrinsic
def shifted_sine(_: Any, angle: Any, quarters: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        context.add_linking_libs([_library(context.codegen())])
        kind = ir.FunctionType(ir.DoubleType(), [each.type for each in arguments])
        function = cgutils.get_or_insert_function(builder.module, kind, _SYMBOL)
        return builder.call(function, arguments)

    return types.float64(types.float64, types.int64), generate


@functools.cache
def _library(codegen: Any) -> Any:
    module, code = Module(), Builder()
    angle, quarters = Number(FLOAT, "%angle"), Number(INT, "%quarters")
    code.emit(f"ret {module.call(code, trigonometry.shifted_sine, [angle, quarters])}")
    module.add(code.definition(f"double @{_SYMBOL}({angle}, {quarters}) alwaysinline"))
    library = intermediate.Library(codegen, _SYMBOL)
    library.add_llvm_module(llvm.parse_assembly(str(module)))
    return library
