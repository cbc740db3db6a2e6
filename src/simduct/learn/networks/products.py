"""The matrix product of the compiled networks, in float32, fused with the bias and the activation.

A general BLAS spends most of its time on packing and dispatch at these sizes, and its last bits
depend on its threads. Here each element is one sum in the order of its terms, so a row's result
depends neither on the other rows nor, among processors with fused multiply-add, on the processor.
"""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from simduct.core.values import Array
from simduct.kernel.cpu.routines import Call, Routine

COLUMNS = 16  # The columns of a result come in multiples of this, which fill a cache line.

TERMS = 64  # Summed in one pass, so that their part of the right matrix stays in the cache.

_HAS_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]

# tanh(x) is x P(x^2) / Q(x^2) within 4e-7, by a minimax fit up to where float32 rounds it to 1.
_TANH_LIMIT = 9.0
_TANH_P = 1.0, 0.133839804, 0.00349899624, 2.06612653e-05, 1.34198259e-08
_TANH_Q = 1.0, 0.467173019, 0.025890207, 0.000329103864, 7.80473097e-07


class Finish(enum.IntEnum):
    """What is done to each sum: an activation, or the product with an activation's derivative."""

    NOTHING = 0
    TANH = 1
    RELU = 2
    TANH_DERIVATIVE = 3
    RELU_DERIVATIVE = 4


def padded(columns: int) -> int:
    return -(-columns // COLUMNS) * COLUMNS


def aligned_zeros(*shape: int) -> Array:
    """Return float32 zeros that start on a cache line, as a load across two lines is slow."""
    size = int(np.prod(shape))
    room = np.zeros(size + COLUMNS, np.float32)
    skip = -room.ctypes.data % 64 // 4
    return room[skip : skip + size].reshape(shape)


def product(
    left: Array,
    right: Array,
    out: Array,
    *,
    bias: Array | None = None,
    finish: Finish = Finish.NOTHING,
    activations: Array | None = None,
) -> Call:
    """Return the call that computes `out = finish(left @ right + bias)`.

    `left` may have any strides. The others have contiguous rows of a `padded` length. A derivative
    is taken where the activation's results were `activations`, which has the shape of `out`.
    It may be `out` itself only if the sums have at most `TERMS` terms.
    """
    start = np.broadcast_to(aligned_zeros(out.shape[1]) if bias is None else bias, out.shape)
    activations = out if activations is None else activations
    assert (len(left), right.shape[1]) == out.shape == activations.shape
    assert left.shape[1] == len(right)
    assert out.shape[1] % COLUMNS == 0
    assert all(each.strides[1] == 4 for each in (right, out, start, activations))
    return _multiply.bind(left, right, start, out, activations, finish)


def _strip_function(height: int, width: int) -> Any:
    """Return an intrinsic that adds the terms from `first` to `last` to `width` columns of `out`.

    It works down them in tiles of `height` rows, whose sums stay in the vector registers. Rows past
    the end repeat the last row, which spares the code for a partial tile.
    """

    @intrinsic
    def strip(_: Any, matrices: Any, *numbers: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values, (column, first, last, finish) = (
                cgutils.unpack_tuple(builder, each) for each in arguments
            )
            left, right, start, out, activations = (
                context.make_array(kind)(context, builder, value)
                for kind, value in zip(matrices, values, strict=True)
            )
            code, whole = _Vectors(builder, width), column.type
            count = builder.extract_value(out.shape, 0)
            with cgutils.for_range_slice(builder, whole(0), count, whole(height)) as (top, _):
                bottom = builder.sub(count, whole(1))
                rows = [code.least(builder.add(top, whole(n)), bottom) for n in range(height)]
                sums = [
                    cgutils.alloca_once_value(builder, code.load(start, r, column)) for r in rows
                ]
                with cgutils.for_range_slice(builder, first, last, whole(1)) as (term, _):
                    factors = code.load(right, term, column)
                    for row, total in zip(rows, sums, strict=True):
                        scale = code.broadcast(left, row, term)
                        builder.store(code.multiply_add(scale, factors, builder.load(total)), total)
                for kind in list(Finish)[1:]:
                    with builder.if_then(builder.icmp_signed("==", finish, whole(int(kind)))):
                        for row, total in zip(rows, sums, strict=True):
                            results = code.load(activations, row, column)
                            builder.store(code.finished(kind, builder.load(total), results), total)
                for row, total in zip(rows, sums, strict=True):
                    code.store(builder.load(total), out, row, column)
            return context.get_dummy_value()

        return types.none(matrices, types.StarArgTuple.from_types([types.intp] * 4)), generate

    return strip


# AVX-512 has room for 16 vectors of sums beside the factors. AVX2 has room for 12 of half the size.
_strip_of_64, _strip_of_32 = _strip_function(4, 64), _strip_function(8, 32)
_strip_of_16 = _strip_function(8 if _HAS_AVX512 else 6, COLUMNS)


@Routine
def _multiply(
    index: int, left: Array, right: Array, start: Array, out: Array, activations: Array, finish: int
) -> None:
    terms, columns = right.shape
    for first in range(0, terms, TERMS):
        last = min(first + TERMS, terms)
        matrices = left, right, (out if first else start), out, activations
        column, now = 0, finish if last == terms else 0
        while column < columns:
            if _HAS_AVX512 and columns - column >= 64:
                _strip_of_64(matrices, column, first, last, now)
                column += 64
            elif _HAS_AVX512 and columns - column >= 32:
                _strip_of_32(matrices, column, first, last, now)
                column += 32
            else:
                _strip_of_16(matrices, column, first, last, now)
                column += 16


class _Vectors:
    """Emits LLVM instructions on vectors of `width` floats. NaN passes through all of them."""

    def __init__(self, builder: Any, width: int) -> None:
        self._builder, self._type = builder, ir.VectorType(ir.FloatType(), width)

    def load(self, matrix: Any, row: Any, column: Any) -> Any:
        return self._builder.load(self._pointer(matrix, row, column, self._type), align=4)

    def store(self, value: Any, matrix: Any, row: Any, column: Any) -> None:
        self._builder.store(value, self._pointer(matrix, row, column, self._type), align=4)

    def broadcast(self, matrix: Any, row: Any, column: Any) -> Any:
        """Return a vector that repeats one element of a matrix."""
        builder, lane, undefined = self._builder, ir.IntType(32), self._type(ir.Undefined)
        element = builder.load(self._pointer(matrix, row, column, ir.FloatType()))
        zeros = ir.VectorType(lane, self._type.count)(None)
        return builder.shuffle_vector(
            builder.insert_element(undefined, element, lane(0)), undefined, zeros
        )

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        kind, name = ir.FunctionType(self._type, [self._type] * 3), f"v{self._type.count}f32"
        function = cgutils.get_or_insert_function(
            self._builder.module, kind, f"llvm.fmuladd.{name}"
        )
        return self._builder.call(function, [a, b, c])

    def least(self, a: Any, b: Any) -> Any:
        return self._builder.select(self._builder.icmp_signed("<", a, b), a, b)

    def finished(self, finish: Finish, sums: Any, activations: Any) -> Any:
        builder, zero = self._builder, self._constant(0.0)
        if finish is Finish.TANH:
            return self._tanh(sums)
        if finish is Finish.RELU:
            return self._limited(sums, "<", 0.0)
        if finish is Finish.TANH_DERIVATIVE:
            slope = self.multiply_add(builder.fneg(activations), activations, self._constant(1.0))
            return builder.fmul(sums, slope)
        return builder.select(builder.fcmp_ordered(">", activations, zero), sums, zero)

    def _tanh(self, x: Any) -> Any:
        x = self._limited(self._limited(x, ">", _TANH_LIMIT), "<", -_TANH_LIMIT)
        square = self._builder.fmul(x, x)
        numerator = self._builder.fmul(x, self._polynomial(_TANH_P, square))
        return self._builder.fdiv(numerator, self._polynomial(_TANH_Q, square))

    def _polynomial(self, coefficients: Sequence[float], x: Any) -> Any:
        value = self._constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            value = self.multiply_add(value, x, self._constant(coefficient))
        return value

    def _limited(self, x: Any, beyond: str, limit: float) -> Any:
        edge = self._constant(limit)
        return self._builder.select(self._builder.fcmp_ordered(beyond, x, edge), edge, x)

    def _constant(self, value: float) -> Any:
        return self._type([value] * self._type.count)

    def _pointer(self, matrix: Any, row: Any, column: Any, kind: Any) -> Any:
        builder = self._builder
        down, across = cgutils.unpack_tuple(builder, matrix.strides)
        offset = builder.add(builder.mul(row, down), builder.mul(column, across))
        return builder.bitcast(
            builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [offset]),
            kind.as_pointer(),
        )
