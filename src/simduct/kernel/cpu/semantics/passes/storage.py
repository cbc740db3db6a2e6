"""Checks how a function reads and writes containers, and where Numba would convert a value."""

from collections.abc import Sequence
from typing import Any

from numba.core import ir, types
from numba.np.numpy_support import as_dtype

from simduct.kernel.cpu.semantics.operands import GLOBAL_WRITE, RefusalError
from simduct.kernel.cpu.semantics.passes.resolution import TypedFunction
from simduct.kernel.cpu.semantics.rules import arrays, selection
from simduct.kernel.cpu.semantics.statements import Rewrite, is_expression

_KINDS = (types.Boolean, types.Integer, types.Float, types.Complex)  # Each holds those before it.
_READS = ("getitem", "static_getitem")
_WRITES = (ir.SetItem, ir.StaticSetItem)


def check_storage(function: TypedFunction) -> None:
    """Refuse writes to globals and lossy conversions, and add the tests that Numba leaves out."""
    for block in function.ir.blocks.values():
        rewrite = Rewrite(block)
        for statement in rewrite.old:
            if isinstance(statement, _WRITES):
                _refuse_lossy_write(function, statement)
                _guard_access(function, rewrite, statement, statement.target)
                _guard_stored_number(function, rewrite, statement)
            elif isinstance(statement, ir.Assign):
                _refuse_lossy_conversion(function, statement)
                if is_expression(value := statement.value, *_READS):
                    _guard_access(function, rewrite, value, value.value)
                elif is_expression(value, "call"):
                    _refuse_lossy_clip(function, value)
            rewrite.keep(statement)


def _refuse_lossy_write(function: TypedFunction, write: Any) -> None:
    container, value = function.types[write.target.name], function.types[write.value.name]
    if isinstance(container, types.Record):  # A global dictionary or object is held as one.
        raise RefusalError(GLOBAL_WRITE, write.loc)
    if isinstance(container, types.List):
        _require_lossless([value], [container.dtype], write.loc)
    elif isinstance(container, types.DictType):
        key = function.types[_index_of(write).name]
        _require_lossless([key, value], [container.key_type, container.value_type], write.loc)


def _refuse_lossy_conversion(function: TypedFunction, statement: ir.Assign) -> None:
    value, result = statement.value, function.types[statement.target.name]
    if is_expression(value, "build_map") and isinstance(result, types.DictType):
        for key, item in value.items:
            given = [function.types[key.name], function.types[item.name]]
            _require_lossless(given, [result.key_type, result.value_type], value.loc)
    elif is_expression(value, "getitem"):
        if isinstance(container := function.types[value.value.name], types.DictType):
            _require_lossless([function.types[value.index.name]], [container.key_type], value.loc)
    elif is_expression(value, "call") and not value.kws:
        _require_lossless(
            function.argument_types(value), function.signatures[value].args, value.loc
        )
    elif is_expression(value, "inplace_binop") and isinstance(result, types.List):
        added = getattr(function.types[value.rhs.name], "dtype", None)
        _require_lossless([added], [result.dtype], value.loc)


def _refuse_lossy_clip(function: TypedFunction, call: ir.Expr) -> None:
    """Refuse `array.clip` of integers between floats, whose bounds Numba would truncate."""
    method = function.types[call.func.name]
    if isinstance(method, types.BoundFunction) and method.typing_key == (types.Array, "clip"):
        bounds = [*function.argument_types(call), *(function.types[v.name] for _, v in call.kws)]
        if selection.clips_between_floats([method.this, *bounds]):
            raise RefusalError("it clips integers between floats; write np.clip(...)", call.loc)


def _require_lossless(
    given: Sequence[types.Type], wanted: Sequence[types.Type], place: ir.Loc
) -> None:
    for source, target in zip(given, wanted, strict=False):
        ranks = [
            next((rank for rank, kind in enumerate(_KINDS) if isinstance(each, kind)), None)
            for each in (source, target)
        ]
        if ranks[0] is not None and ranks[1] is not None and ranks[0] > ranks[1]:
            raise RefusalError(
                f"it would cut a value of type {types.unliteral(source)} down to {target}; write "
                "int(...) for a count or a key, and start a list or dictionary of floats with "
                "0.0 and not with 0",
                place,
            )


def _guard_access(function: TypedFunction, rewrite: Rewrite, access: Any, of: ir.Var) -> None:
    """Append the tests of an index that NumPy makes and Numba does not."""
    if not (index := _index_of(access)):
        return
    container, kind = function.types[of.name], function.types[index.name]
    if isinstance(container, types.NumpyFlatType) and isinstance(kind, types.Integer):
        checked = function.append_call(rewrite, arrays.flat_index, [of, index], access.loc)
        setattr(access, "index" if access.index is index else "index_var", checked)
    elif isinstance(kind, types.Array) and kind.dtype == types.boolean:
        function.append_call(rewrite, arrays.require_mask, [of, index], access.loc)


def _guard_stored_number(function: TypedFunction, rewrite: Rewrite, write: Any) -> None:
    """Append the test that a number fits the integer array that it is stored in, as NumPy does."""
    container = function.types[write.target.name]
    value = types.unliteral(function.types[write.value.name])
    integers = isinstance(container, types.Array) and isinstance(container.dtype, types.Integer)
    if integers and isinstance(value, types.Integer | types.Float) and value != container.dtype:
        kind = as_dtype(container.dtype)
        test = arrays.cast_to_integer(kind, real=isinstance(value, types.Float))
        function.append_call(rewrite, test, [write.value], write.loc)


def _index_of(access: Any) -> Any:
    """Return the variable that holds an index, or None for a constant that has none."""
    return access.index if isinstance(access.index, ir.Var) else access.index_var
