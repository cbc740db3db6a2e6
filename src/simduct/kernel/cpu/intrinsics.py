"""The compiled versions of the functions in `primitives`."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from simduct.kernel import primitives, rows, stops
from simduct.kernel.cpu import trigonometry

INLINED = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_VECTORS_AT_ONCE = 2


@intrinsic
def _block_of(_: Any, state: Any, block: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = context.make_array(state)(context, builder, arguments[0])
        height = builder.extract_value(whole.shape, 1)
        width = context.get_constant(types.intp, rows.LANES)
        data = builder.gep(whole.data, [builder.mul(arguments[1], builder.mul(height, width))])
        return _view(context, builder, signature.return_type, data, height, width)

    return types.float64[:, ::1](state, types.intp), generate


@intrinsic
def _with_width(_: Any, table: Any, width: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = context.make_array(table)(context, builder, arguments[0])
        height = builder.extract_value(whole.shape, 0)
        return _view(context, builder, table, whole.data, height, arguments[1])

    return table(table, types.intp), generate


def _view(context: Any, builder: Any, kind: Any, data: Any, height: Any, width: Any) -> Any:
    view = context.make_array(kind)(context, builder)
    item = context.get_constant(types.intp, kind.dtype.bitwidth // 8)
    populate_array(view, data, [height, width], [builder.mul(width, item), item], item, None)
    return view._getvalue()


@intrinsic(prefer_literal=True)
def _scratch(_: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = context.get_value_type(types.float64)
        return cgutils.alloca_once(builder, element, size=size.literal_value)

    return types.CPointer(types.float64)(size), generate


@intrinsic
def _attempt(typing: Any, stage: Any, x: Any, i: Any) -> Any:
    call = _guarded_call(typing, stage, (x, types.uintp))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        call(context, builder, arguments[1:])
        return context.get_dummy_value()

    return types.none(stage, x, types.uintp), generate


@intrinsic
def _sweep(typing: Any, stage: Any, x: Any, count: Any, *more: Any) -> Any:
    extra = (types.intp,) * len(more)
    call = _guarded_call(typing, stage, (x, types.uintp, *extra))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = cgutils.unpack_tuple(builder, arguments[3], len(extra))
        # Told that it stays within one row, LLVM knows that the lanes are independent.
        count, width = arguments[2], context.get_constant(types.intp, rows.LANES)
        count = builder.select(builder.icmp_unsigned("<", count, width), count, width)
        with cgutils.for_range(builder, count) as loop:
            call(context, builder, [arguments[1], loop.index, *values])
            last = builder.block
        _interleave(builder.module, last.terminator)
        return context.get_dummy_value()

    return types.none(stage, x, types.intp, types.StarArgTuple.from_types(extra)), generate


def _guarded_call(typing: Any, stage: Any, kinds: tuple[Any, ...]) -> Callable[..., None]:
    """Return a function that emits a call of `stage`, whose exception becomes the lane's fault.

    A `try` statement would do the same, but takes Numba ten times as long to compile.
    """
    called = stage.get_call_type(typing, kinds, {})

    def emit(context: Any, builder: Any, values: Any) -> None:
        compiled = stage.dispatcher.overloads[called.args]
        context.add_linking_libs([compiled.library])
        status, _ = context.call_internal_no_propagate(builder, compiled.fndesc, called, values)
        # Without a branch, this costs a vectorised loop the least. An earlier fault stays.
        block = context.make_array(kinds[0])(context, builder, values[0])
        where = [context.get_constant(types.intp, int(rows.FAULT)), values[1]]
        fault = cgutils.get_item_pointer(context, builder, kinds[0], block, where)
        bits = ir.IntType(64)  # As integers, all this vanishes for a stage that cannot fail.
        fault = builder.bitcast(fault, bits.as_pointer())
        earlier, new = builder.load(fault), builder.bitcast(_fault_of(builder, status.code), bits)
        new = builder.select(status.is_error, new, bits(0))
        builder.store(
            builder.select(builder.icmp_unsigned("==", earlier, bits(0)), new, earlier), fault
        )

    return emit


def _fault_of(builder: Any, status: Any) -> Any:
    """Emit the value of the FAULT row for a failed call's status, which may be a stop's code."""
    double = ir.DoubleType()
    stopped = builder.icmp_signed(">=", status, status.type(stops.REASONS_PER_LINE))
    reason = builder.and_(status, status.type(stops.REASONS_PER_LINE - 1))
    arithmetic = builder.icmp_signed("<", reason, status.type(stops.FIRST_ERROR))
    kind = builder.select(arithmetic, double(rows.DIVERGED), double(rows.ERROR))
    code = builder.fmul(builder.sitofp(status, double), double(stops.FRACTION))
    return builder.select(stopped, builder.fadd(kind, code), double(rows.ERROR))


def _interleave(module: Any, back_edge: Any) -> None:
    """Ask LLVM to work on several vectors at once, which it does only for the smallest loops.

    A solver step is one long chain of dependent operations, which would leave the core idle.
    """
    hint = module.add_metadata(["llvm.loop.interleave.count", ir.IntType(32)(_VECTORS_AT_ONCE)])
    loop = ir.values.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, hint)  # LLVM knows a loop's node by its reference to itself.
    back_edge.set_metadata("llvm.loop", loop)


@intrinsic
def _multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`, as one instruction where the processor has it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = arguments[0].type
        kind = ir.FunctionType(double, [double] * 3)
        return builder.call(
            builder.module.declare_intrinsic("llvm.fmuladd", [double], kind), arguments
        )

    return types.float64(types.float64, types.float64, types.float64), generate


@intrinsic
def _marked(_: Any, x: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = ir.VectorType(ir.DoubleType(), rows.LANES)
        data = context.make_array(x)(context, builder, arguments[0]).data
        values = builder.load(
            builder.gep(builder.bitcast(data, whole.as_pointer()), [arguments[1]]), align=8
        )
        bits = builder.fcmp_unordered("!=", values, ir.Constant(whole, None))
        return builder.bitcast(bits, ir.IntType(rows.LANES))

    return types.int64(x, types.intp), generate


@intrinsic
def _lowest(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.uintp(types.int64), generate


def _bit(i: int) -> int:
    return 1 << np.int64(i)  # type: ignore[return-value]


def _lanes(count: int) -> range:
    return range(min(np.uintp(count), np.uintp(rows.LANES)))


def _cosine(angle: float) -> Any:
    return shifted_sine(angle, 1)


shifted_sine = numba.njit(**INLINED)(
    FunctionType(trigonometry.shifted_sine.__code__, {**vars(trigonometry), "fma": _multiply_add})
)

REPLACEMENTS: dict[Any, Any] = {
    primitives.block_of: _block_of,
    primitives.with_width: _with_width,
    primitives.unsigned: np.uintp,
    primitives.lanes: numba.njit(**INLINED)(_lanes),
    primitives.marked: _marked,
    primitives.bit: numba.njit(**INLINED)(_bit),
    primitives.lowest: _lowest,
    primitives.scratch: _scratch,
    primitives.shaped: numba.carray,
    primitives.attempt: _attempt,
    primitives.sweep: _sweep,
    primitives.cosine: numba.njit(**INLINED)(_cosine),
}
