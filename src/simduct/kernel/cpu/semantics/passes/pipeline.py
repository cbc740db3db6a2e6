"""Numba's compiler with the three passes that give a user's function Python's meaning."""

from typing import Any, Protocol

from numba.core import compiler, ir, ir_utils, postproc, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import FunctionPass, register_pass

from simduct.kernel.cpu import intermediate
from simduct.kernel.cpu.semantics.passes.resolution import TypedFunction, resolve
from simduct.kernel.cpu.semantics.passes.storage import check_storage
from simduct.kernel.cpu.semantics.passes.unbound import guard_unbound_variables
from simduct.kernel.cpu.semantics.passes.widening import guard_widened_arithmetic


class FunctionVariant(Protocol):
    """The function that is being compiled, as the passes see it."""

    def code_of(self, place: ir.Loc) -> int:
        """Return the code of the line at `place`, to which a stop adds its reason."""

    def mark(self, function: ir.FunctionIR, arguments: tuple[types.Type, ...]) -> None:
        """Replace the operations that have a rule, as `operations.OperationMarker` does."""


class PythonCompiler(intermediate.Compiler):
    """Numba's pipeline with simduct's passes added. Bind `variant` before giving it to `njit`."""

    def __init__(self, variant: FunctionVariant, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.variant = variant

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_GuardUnbound, untyped_passes.LiteralUnroll)
        pipeline.add_pass_after(_Mark, untyped_passes.LiteralPropagationSubPipelinePass)
        pipeline.add_pass_after(_Resolve, typed_passes.NopythonTypeInference)
        pipeline.finalize()
        return [pipeline]


class _Pass(FunctionPass):  # type: ignore[misc]
    """Rewrites a function, and then brings Numba's record of its definitions up to date."""

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        self.rewrite(state)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        postproc.PostProcessor(state.func_ir).run()
        return True


class _GuardUnbound(_Pass):
    _name = "simduct_guard_unbound_variables"

    def rewrite(self, state: Any) -> None:
        guard_unbound_variables(state.func_ir, state.variant.code_of)


class _Mark(_Pass):
    _name = "simduct_mark_operations"

    def rewrite(self, state: Any) -> None:
        state.variant.mark(state.func_ir, state.args)


class _Resolve(_Pass):
    _name = "simduct_resolve_operations"

    def rewrite(self, state: Any) -> None:
        function = TypedFunction(state, state.variant.code_of)
        guard_widened_arithmetic(function)
        resolve(function)
        check_storage(function)


for _pass in (_GuardUnbound, _Mark, _Resolve):
    register_pass(mutates_CFG=False, analysis_only=False)(_pass)
