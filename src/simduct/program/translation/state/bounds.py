"""Finds bounds on a program's values, to leave out the checks that cannot fail.

The bounds assume inputs that are finite, and at most `LARGEST_INPUT` in magnitude. They decide only
which checks are written, and never which branch is taken.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from simduct.program.builder import Builder
from simduct.program.program import Kind, Operation
from simduct.program.translation.state.refusal import MOST_ELEMENTS

LARGEST_INPUT = 1e30  # An environment takes a greater value for a fault.

_DEPTH = 4  # How many operations back from a check the conditions of its branch are applied.


class Bounds(NamedTuple):
    """What is known of all the elements of a value. A boolean counts as 0 or 1."""

    low: float = -math.inf
    high: float = math.inf
    may_be_nan: bool = True
    excludes_zero: bool = False

    @property
    def is_finite(self) -> bool:
        return not self.may_be_nan and -math.inf < self.low and self.high < math.inf

    @property
    def may_be_zero(self) -> bool:
        return not self.excludes_zero and self.low <= 0 <= self.high

    def within(self, other: "Bounds") -> "Bounds":
        low, high = max(self.low, other.low), min(self.high, other.high)
        if low > high:  # No number meets both, so the path is taken by NaN or not at all.
            return self
        may_be_nan = self.may_be_nan and other.may_be_nan
        return Bounds(low, high, may_be_nan, self.excludes_zero or other.excludes_zero)


Facts: TypeAlias = dict[int, Bounds]
"""The bounds that conditions put on the operations at some positions."""

_ANY = Bounds()
_RISING = {  # Each function, and the ends of its domain.
    **dict.fromkeys(["floor", "ceil", "rint", "exp", "expm1"], (-math.inf, math.inf)),
    **dict.fromkeys(["tanh", "arctan"], (-math.inf, math.inf)),
    **dict.fromkeys(["sqrt", "log"], (0.0, math.inf)),
    "log1p": (-1.0, math.inf),
    "arcsin": (-1.0, 1.0),
}
_ORDERS = {  # For each comparison: whether its lesser operand is the second, and if it is strict.
    "less": (False, True),
    "less_equal": (False, False),
    "greater": (True, True),
    "greater_equal": (True, False),
}


class BoundsFinder:
    """Finds the bounds of a builder's operations when they are asked for."""

    def __init__(self, code: Builder) -> None:
        self._operations = code.operations
        self._found: Facts = {}

    def of(self, position: int, facts: Facts | None = None, depth: int = _DEPTH) -> Bounds:
        """Return an operation's bounds, where the conditions hold that gave `facts`."""
        bounds, operation = self._everywhere(position), self._operations[position]
        if not facts:
            return bounds
        if depth and operation.operands:
            operands = [self.of(each, facts, depth - 1) for each in operation.operands]
            bounds = bounds.within(_result(operation, operands))
        return bounds.within(facts[position]) if position in facts else bounds

    def declare(self, position: int, low: float, high: float) -> None:
        """Narrow an operation's bounds, where its operands' bounds alone do not tell as much."""
        self._found[position] = self._everywhere(position).within(Bounds(low, high))

    def facts(self, conditions: Iterable[tuple[int, bool]]) -> Facts:
        """Return what follows if each of the single booleans at some positions has a truth."""
        facts: Facts = {}
        for position, truth in conditions:
            for at, bounds in self._implied(position, truth, _DEPTH):
                facts[at] = bounds.within(facts.get(at, _ANY))
                if (operation := self._operations[at]).operator == "absolute":
                    inner = Bounds(-bounds.high, bounds.high, bounds.may_be_nan, bounds.low > 0)
                    facts[operation.operands[0]] = inner.within(
                        facts.get(operation.operands[0], _ANY)
                    )
        return facts

    def _implied(self, position: int, truth: bool, depth: int) -> Iterator[tuple[int, Bounds]]:
        operation = self._operations[position]
        operator, operands = operation.operator, operation.operands
        yield position, Bounds(truth, truth, False)
        if depth and operator in ("logical_not", "logical_and" if truth else "logical_or"):
            for each in operands:
                yield from self._implied(each, truth != (operator == "logical_not"), depth - 1)
        elif operator in _ORDERS:
            is_reversed, is_strict = _ORDERS[operator]
            lesser, greater = operands[::-1] if is_reversed == truth else operands
            below, above = self.of(lesser), self.of(greater)
            high, low = above.high, below.low
            if is_strict == truth:
                high, low = math.nextafter(high, -math.inf), math.nextafter(low, math.inf)
            if truth or not above.may_be_nan:
                yield lesser, Bounds(high=high, may_be_nan=not truth)
            if truth or not below.may_be_nan:
                yield greater, Bounds(low=low, may_be_nan=not truth)
        elif operator == ("not_equal" if truth else "equal"):
            for own, other in (operands, operands[::-1]):
                if self.of(other)[:3] == (0, 0, False):
                    yield own, Bounds(excludes_zero=True)

    def _everywhere(self, position: int) -> Bounds:
        waiting = [position]  # A chain of operations can be too long for recursion.
        while position not in self._found:
            operation = self._operations[waiting[-1]]
            if lacking := [each for each in operation.operands if each not in self._found]:
                waiting += lacking
                continue
            operands = [self._found[each] for each in operation.operands]
            if operation.operator == "where":
                test, *sides = operation.operands
                depth = int(operation.size == 1)  # A vector's operands may be in another order.
                for index, side in enumerate(sides):
                    operands[1 + index] = self.of(side, self.facts([(test, not index)]), depth)
            self._found[waiting.pop()] = _result(operation, operands).within(self._sign(operation))
        return self._found[position]

    def _sign(self, operation: Operation) -> Bounds:
        """Return the sign of `k * x * x`, which is that of `k`, as bounds."""
        if operation.operator != "multiply":
            return _ANY
        inner, x = self._operations[operation.operands[0]], operation.operands[1]
        if inner.operator != "multiply" or inner.operands[1] != x:
            return _ANY
        factor = self._found[inner.operands[0]]
        return Bounds(0 if factor.low >= 0 else -math.inf, 0 if factor.high <= 0 else math.inf)


def _result(operation: Operation, operands: Sequence[Bounds]) -> Bounds:
    """Return the bounds of an operation's result, given those of its operands."""
    operator = operation.operator
    if operator == "input":
        return Bounds(-LARGEST_INPUT, LARGEST_INPUT, False)
    if operator == "constant":
        data = np.asarray(operation.data, float)
        return _spanning([float(data.min()), float(data.max())])._replace(
            excludes_zero=bool(data.all())
        )
    if operator in ("take", "lookup", "to_real", "min", "max", "all", "any"):
        return operands[0]
    if operator in ("search", "argmax"):  # The count is narrowed by `BoundsFinder.declare`.
        return Bounds(0, MOST_ELEMENTS, False)
    if operator in ("join", "where"):
        parts = operands[operator == "where" :]
        low, high = min(each.low for each in parts), max(each.high for each in parts)
        may_be_zero = any(each.may_be_zero for each in parts)
        return Bounds(low, high, any(each.may_be_nan for each in parts), not may_be_zero)
    if operation.kind is Kind.BOOLEAN:
        may_fail, may_hold = _truths(operator, operands[0], operands[-1])
        return Bounds(not may_fail, may_hold, False)
    bounds = _arithmetic(operation, operands[0], operands[-1])
    if math.isnan(bounds.low) or math.isnan(bounds.high):
        return _ANY
    return bounds._replace(may_be_nan=True) if any(o.may_be_nan for o in operands) else bounds


def _truths(operator: str, a: Bounds, b: Bounds) -> tuple[bool, bool]:
    """Return whether a boolean result may be false, and whether it may be true."""
    nan = a.may_be_nan or b.may_be_nan
    if operator in _ORDERS:
        is_reversed, is_strict = _ORDERS[operator]
        a, b = (b, a) if is_reversed else (a, b)
        if is_strict:
            return nan or a.high >= b.low, a.low < b.high
        return nan or a.high > b.low, a.low <= b.high
    if operator in ("equal", "not_equal"):
        may_equal = a.may_be_zero if b[:2] == (0, 0) else a.low <= b.high and b.low <= a.high
        return (True, may_equal) if operator == "equal" else (may_equal, True)
    if operator == "isfinite":
        return not a.is_finite, True
    if operator == "logical_not":
        return a.high > 0, a.low < 1
    combine = min if operator == "logical_and" else max
    return combine(a.low, b.low) < 1, combine(a.high, b.high) > 0


def _arithmetic(operation: Operation, a: Bounds, b: Bounds) -> Bounds:
    """Return the bounds of a real result whose operands are not NaN."""
    operator, are_finite = operation.operator, a.is_finite and b.is_finite
    is_square = len(set(operation.operands)) == 1
    match operator:
        case "add":
            return Bounds(a.low + b.low, a.high + b.high, not are_finite)
        case "subtract":
            return Bounds(a.low - b.high, a.high - b.low, not are_finite)
        case "negative":
            return Bounds(-a.high, -a.low, False, a.excludes_zero)
        case "absolute":
            return Bounds(max(a.low, -a.high, 0), max(-a.low, a.high), False, a.excludes_zero)
        case "minimum" | "maximum":
            pick = min if operator == "minimum" else max
            return Bounds(pick(a.low, b.low), pick(a.high, b.high), False)
        case "multiply" if is_square:
            least, most = max(a.low, -a.high, 0), max(-a.low, a.high)
            return Bounds(least * least, most * most, False)
        case "multiply":
            return _spanning([x * y for x in a[:2] for y in b[:2]], not are_finite)
        case "divide" if b.low > 0 or b.high < 0:
            return _spanning([x / y for x in a[:2] for y in b[:2]], not are_finite)
        case "floor_divide" if are_finite and (b.low > 0 or b.high < 0):
            return _spanning([x // y for x in a[:2] for y in b[:2]])
        case "remainder" if b.low > 0:
            return Bounds(0, b.high, not a.is_finite)
        case "power" if a.low >= 0 or (b.low == b.high > 0 and b.low % 1 == 0):
            bases = [a.low, a.high, min(max(0.0, a.low), a.high)]
            with np.errstate(all="ignore"):
                return _spanning(np.power.outer(bases, np.array(b[:2], float)).ravel().tolist())
        case "sin" | "cos":
            return Bounds(-1, 1, not a.is_finite)
        case "arctan2" | "arccos":
            return Bounds(-4, 4, operator == "arccos" and (a.low < -1 or a.high > 1))
        case "tan":
            return Bounds(-1e20, 1e20, not a.is_finite)  # No float is closer to a pole.
        case "sum" | "matmul" if are_finite:
            term = a
            if operator == "matmul":
                term = _spanning([x * y for x in a[:2] for y in b[:2]])
                term = term._replace(low=0) if is_square and operation.size == 1 else term
            ends = [min(term.low, 0) * MOST_ELEMENTS, max(term.high, 0) * MOST_ELEMENTS]
            return _spanning(ends, may_be_nan=not all(map(math.isfinite, ends)))
        case _ if operator in _RISING:
            first, last = _RISING[operator]
            with np.errstate(all="ignore"):
                ends = getattr(np, operator)([max(a.low, first), min(a.high, last)])
            return _spanning(ends.tolist(), a.low < first or a.high > last)
    return _ANY


def _spanning(ends: Sequence[float], may_be_nan: bool = False) -> Bounds:
    return _ANY if any(map(math.isnan, ends)) else Bounds(min(ends), max(ends), may_be_nan)
