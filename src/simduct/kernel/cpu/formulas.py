"""Compiles one formula with Numba, to IR that takes and gives nothing but floats.

Each formula is cached by itself, so after an edit Numba sees only those that the edit concerns.
`lowering.functions.Linked` describes the function that the loop calls.
"""

import math
import operator
import uuid
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, errors, registry, types
from numba.np.arrayobj import load_item, populate_array

from simduct.core.formula import Formula
from simduct.core.values import Shape
from simduct.kernel.cpu import intermediate
from simduct.kernel.cpu.freezer import Freezer
from simduct.kernel.cpu.machine_code import Code

_RAISED = cgutils.int32_t(1)  # Numba's status for an exception.


class FrozenFormula:
    """A formula with the present values of all that it reads, for arguments of given shapes."""

    def __init__(
        self,
        formula: Formula,
        shapes: Sequence[Shape],
        toolchain: str,
        freezer: Freezer | None = None,
    ) -> None:
        self.freezer = freezer or Freezer()
        self.freezer.add_to_hash(toolchain, shapes)
        self._dispatcher = self.freezer.freeze(formula)
        self._shapes, self._returns = shapes, list(formula.returns.values())
        if not self.freezer.cacheable:  # It may differ from another formula with the same hash.
            self.freezer.add_to_hash(uuid.uuid4())
        self.fingerprint = self.freezer.finish()
        self.symbol = f"formula.{self.fingerprint}"

    def compile(self) -> Code:
        """Return the formula's code, which exports `symbol`."""
        kinds = tuple(map(argument_type, self._shapes))
        call = types.Dispatcher(self._dispatcher).get_call_type
        compiled = self._dispatcher.overloads[
            call(registry.cpu_target.typing_context, kinds, {}).args
        ]
        context = compiled.target_context
        library = intermediate.Library(context.codegen(), self.symbol)
        with context.push_code_library(library):
            library.add_ir_module(self._adapter(context, compiled))
        library.add_linking_library(compiled.library)
        return library.export(self.symbol, cacheable=self.freezer.cacheable, may_inline=True)

    def _adapter(self, context: Any, compiled: Any) -> Any:
        """Return a module with the function that calls the formula and stores its results."""
        module, signature = context.create_module(self.symbol), compiled.signature
        plain = [types.CPointer(types.float64) if s else types.float64 for s in self._shapes]
        kind = context.call_conv.get_function_type(types.float64, plain)
        function = ir.Function(module, kind, self.symbol)
        for pointer in (each for each in function.args if isinstance(each.type, ir.PointerType)):
            pointer.add_attribute("noalias")
        builder = ir.IRBuilder(function.append_basic_block())
        arguments: list[Any] = [
            _array(context, builder, value, shape) if shape else value
            for value, shape in zip(function.args[2:], self._shapes, strict=True)
        ]
        arguments += [context.get_dummy_value()] * (len(signature.args) - len(arguments))
        result = context.call_internal(builder, compiled.fndesc, signature, arguments)
        results = _Results(context, builder)
        results.store_all(result, signature.return_type, self._returns, function.args[0])
        context.nrt.decref(builder, signature.return_type, result)
        builder.ret(builder.load(results.status))
        context.post_lowering(module, context.active_code_library)
        return module


def argument_type(shape: Shape) -> Any:
    return types.Array(types.float64, len(shape), "C") if shape else types.float64


def _array(context: Any, builder: Any, data: Any, shape: Shape) -> Any:
    """Return an array of floats that has no reference count."""
    array = context.make_array(argument_type(shape))(context, builder)
    strides = [8 * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    lengths, steps = ([cgutils.intp_t(n) for n in numbers] for numbers in (shape, strides))
    populate_array(array, data, lengths, steps, cgutils.intp_t(8), None)
    return array._getvalue()


class _Results:
    """Writes the code that stores results as floats. A wrong length sets `status`."""

    def __init__(self, context: Any, builder: Any) -> None:
        self._context, self._builder = context, builder
        self.status = cgutils.alloca_once_value(builder, cgutils.int32_t(0))

    def store_all(self, value: Any, kind: Any, shapes: Sequence[Shape], room: Any) -> None:
        if len(shapes) == 1:
            self._store(value, kind, shapes[0], room)
        elif isinstance(kind, types.BaseTuple) and len(kind) != len(shapes):
            raise errors.TypingError(f"wrong tuple length: expected {len(shapes)}, got {len(kind)}")
        else:
            self._store_items(value, kind, shapes, room)

    def _store_items(self, value: Any, kind: Any, shapes: Sequence[Shape], room: Any) -> None:
        """Store a sequence whose items may differ in their types and shapes."""
        builder, is_tuple = self._builder, isinstance(kind, types.BaseTuple)
        with builder.if_then(self._has_length(value, kind, len(shapes))):
            for index, shape in enumerate(shapes[: len(kind)] if is_tuple else shapes):
                if is_tuple:
                    item = builder.extract_value(value, index), kind[index]
                else:
                    item = self._item(value, kind, cgutils.intp_t(index))
                self._store(*item, shape, room)
                room = builder.gep(room, [cgutils.intp_t(math.prod(shape))])

    def _store(self, value: Any, kind: Any, shape: Shape, room: Any) -> None:
        builder = self._builder
        if shape and isinstance(kind, types.BaseTuple):
            self._store_items(value, kind, [shape[1:]] * shape[0], room)
        elif shape:
            with (
                builder.if_then(self._has_length(value, kind, shape[0])),
                cgutils.for_range(builder, cgutils.intp_t(shape[0])) as loop,
            ):
                part = builder.mul(loop.index, cgutils.intp_t(math.prod(shape[1:])))
                item = self._item(value, kind, loop.index)
                self._store(*item, shape[1:], builder.gep(room, [part], inbounds=True))
        else:
            builder.store(self._as_float(value, kind), room)

    def _as_float(self, value: Any, kind: Any) -> Any:
        context, builder = self._context, self._builder
        if isinstance(kind, types.Array) and not kind.ndim:
            data = context.make_array(kind)(context, builder, value).data
            value, kind = load_item(context, builder, kind, data), kind.dtype
        if not isinstance(kind, types.Integer | types.Float | types.Boolean | types.Optional):
            raise errors.TypingError(f"it has the type {kind}")
        return context.cast(builder, value, kind, types.float64)

    def _has_length(self, value: Any, kind: Any, length: int) -> Any:
        builder = self._builder
        found, _ = self._apply(len, [value], [kind])
        fits = builder.icmp_signed("==", found, cgutils.intp_t(length))
        status = builder.select(fits, builder.load(self.status), _RAISED)
        builder.store(status, self.status)
        return fits

    def _item(self, value: Any, kind: Any, index: Any) -> tuple[Any, Any]:
        item, item_kind = self._apply(operator.getitem, [value, index], [kind, types.intp])
        self._context.nrt.decref(self._builder, item_kind, item)  # Its container keeps it alive.
        return item, item_kind

    def _apply(self, function: Any, values: list[Any], kinds: list[Any]) -> tuple[Any, Any]:
        """Return the result of one of Numba's operations, and its type."""
        context, builder = self._context, self._builder
        callee = context.typing_context.resolve_value_type(function)
        signature = callee.get_call_type(context.typing_context, tuple(kinds), {})
        operands = zip(values, kinds, signature.args, strict=True)
        cast = [context.cast(builder, *operand) for operand in operands]
        return context.get_function(callee, signature)(builder, cast), signature.return_type
