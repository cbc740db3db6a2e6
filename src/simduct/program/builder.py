"""Writes a program through values that have shapes and broadcast, as NumPy's arrays do.

The builder computes what is constant, shares equal operations, and drops those that no output
needs. It never reorders arithmetic, so a program rounds as its source does.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from simduct.core.errors import InputError
from simduct.core.values import Array, Shape
from simduct.program.interpreter import evaluate
from simduct.program.operators import ARITHMETIC, LOGIC
from simduct.program.program import Kind, Operation, Program, Terminal

MOST_OPERATIONS = 100_000

# For each operator, the constant that leaves the other operand as it is, and where it may stand.
_NEUTRAL: dict[str, tuple[float, tuple[int, ...]]] = {
    "add": (0.0, (0, 1)),
    "subtract": (0.0, (1,)),
    "multiply": (1.0, (0, 1)),
    "divide": (1.0, (1,)),
    "minimum": (math.inf, (0, 1)),
    "maximum": (-math.inf, (0, 1)),
    "logical_and": (True, (0, 1)),
    "logical_or": (False, (0, 1)),
}


class TooLargeError(InputError):
    """A program would have more than `MOST_OPERATIONS` operations."""


def _operator(name: str, *, reflected: bool = False) -> Callable[["Value", "Operand"], "Value"]:
    if reflected:
        return lambda self, other: self.builder.apply(name, other, self)
    return lambda self, other: self.builder.apply(name, self, other)


@dataclass(frozen=True, eq=False)
class Value:
    """The result of an operation, seen in a shape. Python's operators write further operations."""

    builder: "Builder"
    position: int
    shape: Shape

    __array_ufunc__ = None  # An array on the left then leaves the operator to this class.

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")

    def __neg__(self) -> "Value":
        return self.builder.apply("negative", self)

    def __invert__(self) -> "Value":
        return self.builder.apply("logical_not", self)

    def __matmul__(self, other: "Operand") -> "Value":
        return self.builder.matmul(self, other)

    def __bool__(self) -> bool:
        raise TypeError("A program's value is not known while the program is being written.")

    def __getitem__(self, key: Any) -> "Value":
        return self.rearranged(lambda indices: indices[key])

    @property
    def operation(self) -> Operation:
        return self.builder.operations[self.position]

    @property
    def kind(self) -> Kind:
        return self.operation.kind

    @property
    def size(self) -> int:
        return self.operation.size

    @property
    def constant(self) -> Array | None:
        """Its elements in its shape, if they depend on no input."""
        operation = self.operation
        is_constant = operation.operator == "constant"
        return np.asarray(operation.data).reshape(self.shape) if is_constant else None

    def reshape(self, *shape: int) -> "Value":
        return dataclasses.replace(self, shape=np.empty(self.size, "V0").reshape(shape).shape)

    def rearranged(self, function: Callable[[Array], ArrayLike]) -> "Value":
        """Apply a NumPy function that only selects, repeats or reorders an array's elements."""
        return self.builder.take(self, function(np.arange(self.size).reshape(self.shape)))

    def named(self, name: str) -> "Value":
        """Suggest a name for its variable in printed code, unless it has one. Return it.

        A single constant is returned as a copy, so that other uses of its number get no name.
        """
        operation = self.operation
        if operation.name:
            return self
        renamed = dataclasses.replace(operation, name=name)
        if operation.operator == "constant" and operation.size == 1:
            return Value(self.builder, self.builder.add(renamed), self.shape)
        self.builder.operations[self.position] = renamed
        return self


Operand: TypeAlias = Value | ArrayLike


class Builder:
    """Collects the operations of one program. Its methods take constants wherever they take values.

    Operands whose shapes do not fit raise `ValueError`, as they do in NumPy.
    """

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self._inputs: dict[str, Terminal] = {}
        self._positions: dict[object, int] = {}
        self._section = ""

    @contextmanager
    def section(self, title: str) -> Iterator[None]:
        """Say what the operations that are written in the `with` block are part of."""
        before, self._section = self._section, title
        try:
            yield
        finally:
            self._section = before

    def input(self, name: str, shape: Shape, kind: Kind = Kind.REAL) -> Value:
        """Return the input of that name, which is declared on first use."""
        if name not in self._inputs:
            self._inputs[name] = Terminal(len(self.operations), shape)
            self.operations.append(Operation("input", (), kind, math.prod(shape)))
        value = Value(self, *self._inputs[name])
        if (value.size, value.kind) != (math.prod(shape), kind):
            raise ValueError(f'the input "{name}" was declared with another kind or size')
        return value

    def value(self, operand: Operand) -> Value:
        """Return a value as it is, and numbers or booleans as a constant."""
        if isinstance(operand, Value):
            return operand
        array = np.asarray(operand)
        return self.constant(array, Kind.BOOLEAN if array.dtype == np.bool_ else Kind.REAL)

    def constant(self, elements: ArrayLike, kind: Kind) -> Value:
        array = np.array(elements, kind)
        return self.write("constant", (), array.shape, kind, array.ravel())

    def real(self, operand: Operand) -> Value:
        """Return a value as reals. True is 1."""
        value = self.value(operand)
        return value if value.kind is Kind.REAL else self._each("to_real", [value], Kind.REAL)

    def boolean(self, operand: Operand) -> Value:
        """Return whether each element is not 0."""
        value = self.value(operand)
        if value.operation.operator == "to_real":
            value = Value(self, value.operation.operands[0], value.shape)
        return value if value.kind is Kind.BOOLEAN else self.apply("not_equal", value, 0.0)

    def apply(self, operator: str, *operands: Operand) -> Value:
        """Apply one of `ARITHMETIC`, `COMPARISONS` or `LOGIC`, or "to_float32"."""
        values = [(self.boolean if operator in LOGIC else self.real)(each) for each in operands]
        neutral, places = _NEUTRAL.get(operator, (None, ()))
        for place in places:
            own, other = values[place], values[1 - place]
            if (number := _uniform(own)) == neutral:
                return self.broadcast(other, _common_shape(values))
            if operator in LOGIC and (number is not None or _are_same(own, other)):
                return self.broadcast(own, _common_shape(values))
        if operator == "logical_not" and (source := values[0].operation).operator == operator:
            return Value(self, source.operands[0], values[0].shape)
        is_real = operator in ARITHMETIC or operator == "to_float32"
        return self._each(operator, values, Kind.REAL if is_real else Kind.BOOLEAN)

    def where(self, condition: Operand, chosen: Operand, otherwise: Operand) -> Value:
        test, (first, second) = self.boolean(condition), self._of_one_kind([chosen, otherwise])
        shape = _common_shape([test, first, second])
        if (truth := _uniform(test)) is not None:
            return self.broadcast(first if truth else second, shape)
        numbers = _uniform(first), _uniform(second)
        # Their texts are compared, because 0.0 equals -0.0.
        if _are_same(first, second) or (None not in numbers and len({*map(repr, numbers)}) == 1):
            return self.broadcast(first, shape)
        if test.operation.operator == "logical_not":
            return self.where(~test, second, first)
        if first.kind is Kind.BOOLEAN:
            if numbers[0] is True or _are_same(test, first):
                return self.broadcast(test | second, shape)
            if numbers[1] is False or _are_same(test, second):
                return self.broadcast(test & first, shape)
            if numbers != (None, None):
                return self.broadcast(~test | first if numbers[1] else ~test & second, shape)
        return self._each("where", [test, first, second], first.kind)

    def clip(self, value: Operand, low: Operand, high: Operand) -> Value:
        return self.apply("minimum", self.apply("maximum", value, low), high)

    def affine(self, value: Operand, factor: Operand, offset: Operand) -> Value:
        return self.apply("add", self.apply("multiply", value, factor), offset)

    def all(self, conditions: Iterable[Operand]) -> Value:
        """Return whether every element of all the conditions is true."""
        each = (self.reduce("all", self.value(condition).reshape(-1)) for condition in conditions)
        distinct = {value.position: value for value in each}.values()
        return functools.reduce(lambda first, second: first & second, distinct, self.value(True))

    def reduce(self, operator: str, operand: Operand) -> Value:
        """Apply one of `REDUCTIONS` along the last axis."""
        value = self.boolean(operand) if operator in ("all", "any") else self.real(operand)
        if value.shape[-1] == 1 and operator != "argmax":
            return value.reshape(*value.shape[:-1])
        return self.write(operator, [value], value.shape[:-1], value.kind)

    def matmul(self, left: Operand, right: Operand) -> Value:
        """Multiply matrices or vectors, as `@` does for operands with one or two axes."""
        first, second = self.real(left), self.real(right)
        shapes = first.shape, second.shape
        if not {*map(len, shapes)} <= {1, 2} or (terms := first.shape[-1]) != second.shape[0]:
            raise ValueError(f"the shapes {first.shape} and {second.shape} cannot be multiplied")
        sizes = np.array([first.size // terms, terms, second.size // terms])
        shape = *first.shape[:-1], *second.shape[1:]
        return self.write("matmul", [first, second], shape, Kind.REAL, sizes)

    def join(self, operands: Sequence[Operand]) -> Value:
        """Return the elements of all the operands as one vector."""
        values = self._of_one_kind(operands)
        if len(values) == 1:
            return values[0].reshape(-1)
        return self.write("join", values, (sum(each.size for each in values),), values[0].kind)

    def split(self, value: Value, sizes: Sequence[int]) -> list[Value]:
        """Return consecutive parts of a vector."""
        ends = np.cumsum(sizes)
        return [value[end - size : end] for end, size in zip(ends, sizes, strict=True)]

    def take(self, value: Value, indices: ArrayLike) -> Value:
        """Return the elements at constant flat indices from 0, in the shape of `indices`."""
        shape, flat, source = np.shape(indices), np.ravel(indices), value.operation
        if flat.size == value.size and np.array_equal(flat, np.arange(value.size)):
            return value.reshape(*shape)
        if source.operator == "take":
            inner = np.asarray(source.data)[flat].reshape(shape)
            return self.take(self._at(source.operands[0]), inner)
        first = 0
        for part in map(self._at, source.operands if source.operator == "join" else ()):
            if flat.size and first <= flat.min() and flat.max() < first + part.size:
                return self.take(part, flat.reshape(shape) - first)
            first += part.size
        return self.write("take", [value], shape, value.kind, flat.astype(np.int64))

    def broadcast(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        return value.rearranged(lambda indices: np.broadcast_to(indices, shape))

    def lookup(self, table: Operand, indices: Operand) -> Value:
        """Return the elements at computed flat indices, which are held within the table."""
        elements, places = self.value(table), self.real(indices)
        return self.write("lookup", [elements, places], places.shape, elements.kind)

    def search(self, edges: ArrayLike, operand: Operand) -> Value:
        """Return how many of the ascending `edges` are at most each element."""
        value = self.real(operand)
        return self.write("search", [self.real(edges), value], value.shape, Kind.REAL)

    def write(
        self,
        operator: str,
        operands: Sequence[Value],
        shape: Shape,
        kind: Kind,
        data: Array | None = None,
    ) -> Value:
        """Add an operation, unless it is there already or its result is constant."""
        if not (size := math.prod(shape)):
            raise ValueError("an array has no elements")
        positions = tuple(each.position for each in operands)
        operation = Operation(operator, positions, kind, size, data, section=self._section)
        if operands and all(each.operation.operator == "constant" for each in operands):
            with np.errstate(all="ignore"):
                result = evaluate(operation, [evaluate(each.operation, ()) for each in operands])
            return self.constant(result.reshape(shape), kind)
        return Value(self, self.add(operation), shape)

    def add(self, operation: Operation) -> int:
        """Return the position of an operation, which is appended unless an equal one is there."""
        data = None if operation.data is None else operation.data.tobytes()
        key = operation.operator, operation.operands, operation.kind, operation.size, data
        if (position := self._positions.get((key, operation.name))) is None:
            if len(self.operations) >= MOST_OPERATIONS:
                raise TooLargeError(f"A program may have at most {MOST_OPERATIONS:,} operations.")
            position = self._positions[key, operation.name] = len(self.operations)
            self.operations.append(operation)
        return position

    def inline(self, program: Program, arguments: Mapping[str, Operand]) -> dict[str, Value]:
        """Write another program's operations on the given inputs, and return its outputs."""
        values: dict[int, Value] = {}
        for name, (position, _) in program.inputs.items():
            values[position], due = self.value(arguments[name]), program.operations[position]
            if (values[position].kind, values[position].size) != (due.kind, due.size):
                raise ValueError(f'the argument "{name}" has the wrong kind or size')
        for position, each in enumerate(program.operations):
            if position not in values:
                operands = [values[operand] for operand in each.operands]
                if each.operator == "take":  # It may select from a `join` or `take` of the caller.
                    value = self.take(operands[0], np.asarray(each.data))
                else:
                    value = self.write(each.operator, operands, (each.size,), each.kind, each.data)
                values[position] = value.named(each.name) if each.name else value
        return {name: values[at].reshape(*shape) for name, (at, shape) in program.outputs.items()}

    def program(self, outputs: Mapping[str, Operand]) -> Program:
        """Return the program that computes `outputs`. It keeps every input that was declared."""
        results = {name: self.value(each) for name, each in outputs.items()}
        needed = {each.position for each in results.values()}
        needed |= {each.position for each in self._inputs.values()}
        for position in reversed(range(len(self.operations))):
            if position in needed:
                needed.update(self.operations[position].operands)
        moved = {old: new for new, old in enumerate(sorted(needed))}
        kept = (self.operations[old] for old in moved)
        return Program(
            tuple(
                dataclasses.replace(o, operands=tuple(moved[n] for n in o.operands)) for o in kept
            ),
            {name: Terminal(moved[at], shape) for name, (at, shape) in self._inputs.items()},
            {name: Terminal(moved[each.position], each.shape) for name, each in results.items()},
        )

    def _at(self, position: int) -> Value:
        return Value(self, position, (self.operations[position].size,))

    def _of_one_kind(self, operands: Sequence[Operand]) -> list[Value]:
        values = [self.value(each) for each in operands]
        is_mixed = len({each.kind for each in values}) > 1
        return [self.real(each) for each in values] if is_mixed else values

    def _each(self, operator: str, values: Sequence[Value], kind: Kind) -> Value:
        """Write an elementwise operation, with each operand in full or as a single element."""
        shape = _common_shape(values)
        operands = [_collapsed(each) for each in values]
        if all(each.size == 1 for each in operands):
            return self.broadcast(self.write(operator, operands, (), kind), shape)
        operands = [each if each.size == 1 else self.broadcast(each, shape) for each in operands]
        return self.write(operator, operands, shape, kind)


def _common_shape(values: Sequence[Value]) -> Shape:
    shapes = {each.shape for each in values}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def _are_same(first: Value, second: Value) -> bool:
    return (first.position, first.shape) == (second.position, second.shape)


def _uniform(value: Value) -> float | None:
    """Return the element of a constant whose elements are all the same, and otherwise None."""
    operation = value.operation
    if operation.operator != "constant" or (data := operation.data) is None:
        return None
    is_uniform = data.size == 1 or data.tobytes() == data[:1].tobytes() * data.size
    return data.item(0) if is_uniform else None


def _collapsed(value: Value) -> Value:
    """Return a single element in place of a constant whose elements are all the same."""
    if value.size == 1 or (number := _uniform(value)) is None:
        return value
    return value.builder.constant(number, value.kind)
