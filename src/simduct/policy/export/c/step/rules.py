"""The rule that prints each operator: those of a program, and those that `lowering` adds."""

import functools
from collections.abc import Callable

import numpy as np

from simduct.policy.export.c.body import Body, Helper, Work
from simduct.policy.export.c.step import helpers
from simduct.policy.export.c.step.fixed_point import FIXED_POINT_RULES
from simduct.policy.export.c.step.rule import UNROLLED, Code, Rule, elementwise
from simduct.policy.export.c.syntax import (
    BOOL,
    INT16,
    INT32,
    Binding,
    Expression,
    Index,
    binary,
    call,
    choice,
    unary,
)
from simduct.program.program import Kind, Operation

_SYMBOLS = {
    "multiply": ("*", Binding.PRODUCT),
    "divide": ("/", Binding.PRODUCT),
    "add": ("+", Binding.SUM),
    "subtract": ("-", Binding.SUM),
    "less": ("<", Binding.COMPARISON),
    "less_equal": ("<=", Binding.COMPARISON),
    "greater": (">", Binding.COMPARISON),
    "greater_equal": (">=", Binding.COMPARISON),
    "equal": ("==", Binding.COMPARISON),
    "not_equal": ("!=", Binding.COMPARISON),
    "logical_and": ("&&", Binding.AND),
    "logical_or": ("||", Binding.OR),
}
_FUNCTIONS = {
    **{name: name for name in ("floor", "ceil", "rint", "sqrt", "exp", "expm1", "log", "log1p")},
    **{name: name for name in ("sin", "cos", "tan", "tanh")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2")},
    "power": "pow",
}
_HELPERS = {
    "at_least": helpers.AT_LEAST,
    "at_most": helpers.AT_MOST,
    "clip": helpers.CLIP,
    "minimum": helpers.MINIMUM,
    "maximum": helpers.MAXIMUM,
    "remainder": helpers.MODULO,
    "floor_divide": helpers.FLOOR_DIVIDE,
}


def _single(write: Callable[..., Expression], work: Work = "other_operations") -> Rule:
    """Return the rule for an elementwise operator that counts as one operation."""

    def counted(body: Body, *operands: Expression) -> Expression:
        body.count(work)
        return write(body, *operands)

    return elementwise(counted)


def _infix(symbol: str, binding: Binding) -> Rule:
    return _single(lambda _, left, right: binary(left, symbol, right, binding))


def _function(name: str, work: Work = "library_calls") -> Rule:
    return _single(lambda body, *operands: call(name + body.real.suffix, *operands), work)


def _helper(helper: Helper) -> Rule:
    return elementwise(lambda body, *operands: body.call(helper, *operands))


def _square(body: Body, value: Expression) -> Expression:
    if value.binding is not Binding.ATOM or "(" in value.text:
        return body.call(helpers.SQUARED, value)
    body.count()
    return binary(value, "*", value, Binding.PRODUCT)


def _to_real(code: Code, operation: Operation, index: Index) -> Expression:
    (source,), real = operation.operands, code.body.real
    value = code.element(source, index)
    code.body.count()
    if code.operations[source].kind is Kind.BOOLEAN:
        return choice(value, real.literal(1), real.literal(0))
    return unary(f"({real.name})", value)


def _take(code: Code, operation: Operation, index: Index) -> Expression:
    (source,), places = operation.operands, np.asarray(operation.data)
    if not index.terms:
        return code.element(source, Index(int(places[index.offset])))
    if len(strides := np.unique(np.diff(places))) == 1:
        return code.element(source, index * int(strides[0]) + int(places[0]))
    table = code.body.table("places", INT16 if places.max() < 2**15 else INT32, places)
    return code.element(source, Index.of(table.read(index)))


def _lookup(code: Code, operation: Operation, index: Index) -> Expression:
    table, places = operation.operands
    last = code.operations[table].size - 1
    place = code.body.call(helpers.TO_INDEX, code.element(places, index), last)
    return code.element(table, Index.of(place))


def _search(code: Code, operation: Operation, index: Index) -> Expression:
    body, edges = code.body, code.operations[operation.operands[0]]
    table = body.table(edges.name or "edges", body.real, np.asarray(edges.data))
    value = code.element(operation.operands[1], index)
    body.count(times=edges.size.bit_length())
    return body.call(helpers.COUNT_UP_TO, value, table.name, edges.size)


def _summed(body: Body, terms: int, term: Callable[[Index], Expression]) -> Expression:
    if terms <= UNROLLED:
        each = [term(Index(at)) for at in range(terms)]
        return functools.reduce(lambda left, right: binary(left, "+", right, Binding.SUM), each)
    total = body.variable("sum", body.real, body.real.literal(0), const=False)
    with body.loop(terms) as at:
        body.line(f"{total} += {term(at)};")
    return total


def _matmul(code: Code, operation: Operation, index: Index) -> Expression:
    rows, terms, columns = _matmul_sizes(operation)
    (left, right), (row, column) = operation.operands, index.along((rows, columns))

    def product(at: Index) -> Expression:
        first = code.entry(left, (rows, terms), row, at)
        second = code.entry(right, (terms, columns), at, column, by_columns=True)
        code.body.count("multiply_adds")
        return binary(first, "*", second, Binding.PRODUCT)

    return _summed(code.body, terms, product)


def _matmul_sizes(operation: Operation) -> list[int]:
    """Return the rows, the terms and the columns of a product of two matrices."""
    return [*map(int, np.asarray(operation.data))]


def _reduction(write: Callable[[Body, int, Callable[[Index], Expression]], Expression]) -> Rule:
    def element(code: Code, operation: Operation, index: Index) -> Expression:
        (source,) = operation.operands
        terms = code.operations[source].size // operation.size

        def term(at: Index) -> Expression:
            code.body.count()
            return code.element(source, index * terms + at)

        return write(code.body, terms, term)

    return Rule(element, lambda *_: [True], lambda own, sizes: sizes[0] // own.size)


def _fold(name: str, first: float, operator: str) -> Rule:
    """Return the rule for a reduction that applies an elementwise operator, from `first` on."""

    def write(body: Body, terms: int, term: Callable[[Index], Expression]) -> Expression:
        def joined(left: Expression, right: Expression) -> Expression:
            if operator in _HELPERS:
                return body.call(_HELPERS[operator], left, right)
            symbol, binding = _SYMBOLS[operator]
            return binary(left, symbol, right, binding)

        if terms <= UNROLLED:
            return functools.reduce(joined, [term(Index(at)) for at in range(terms)])
        of = BOOL if isinstance(first, bool) else body.real
        found = body.variable(name, of, of.literal(first), const=False)
        with body.loop(terms) as at:
            body.line(f"{found} = {joined(found, term(at))};")
        return found

    return _reduction(write)


def _argmax(body: Body, terms: int, term: Callable[[Index], Expression]) -> Expression:
    """Return the index of the largest element. The first NaN counts as that, as in NumPy."""
    real = body.real
    best = body.variable("best", real, real.literal(0), const=False)
    largest = body.variable("largest", real, real.literal(-np.inf), const=False)
    with body.loop(terms) as at:
        value = body.variable("candidate", real, term(at))
        with body.block(f"if (!({value} <= {largest}) && !isnan({largest}))"):
            body.line(f"{largest} = {value};")
            body.line(f"{best} = ({real.name}){at};")
        body.count(times=2)
    return best


RULES: dict[str, Rule] = {
    **{name: _infix(*symbol) for name, symbol in _SYMBOLS.items()},
    **{name: _function(function) for name, function in _FUNCTIONS.items()},
    **{name: _helper(helper) for name, helper in _HELPERS.items()},
    **FIXED_POINT_RULES,
    "absolute": _function("fabs", "other_operations"),
    "negative": _single(lambda _, value: unary("-", value)),
    "logical_not": _single(lambda _, value: unary("!", value)),
    "isfinite": _single(lambda _, value: call("isfinite", value)),
    "is_number": _single(lambda _, value: unary("!", call("isnan", value))),
    "where": _single(lambda _, *operands: choice(*operands)),
    "square": elementwise(_square),
    "to_real": Rule(_to_real),
    "to_float32": _single(lambda _, value: unary("(double)(float)", value)),
    "take": Rule(_take, lambda *_: [False]),
    "lookup": Rule(_lookup, lambda *_: [False, True]),
    "search": Rule(_search, lambda *_: [False, True]),
    "matmul": Rule(
        _matmul,
        read_once=lambda own, _: (_matmul_sizes(own)[2] == 1, _matmul_sizes(own)[0] == 1),
        terms=lambda own, _: _matmul_sizes(own)[1],
    ),
    "sum": _reduction(_summed),
    "min": _fold("smallest", np.inf, "minimum"),
    "max": _fold("largest", -np.inf, "maximum"),
    "argmax": _reduction(_argmax),
    "all": _fold("all", True, "logical_and"),
    "any": _fold("any", False, "logical_or"),
}
"""The rule of every operator but "join", which `step` prints as one assignment for each part."""
