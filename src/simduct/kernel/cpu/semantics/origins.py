"""Works out which values of a function would be Python's own numbers, and which NumPy's.

Numba has one type for both, but they behave differently. `x / 0` raises if `x` is a Python float,
and is infinite if it is an array's element. `True + True` is 2, and with NumPy's booleans `True`.
The analysis follows each value from the arguments and constants, and needs no types.
"""

import builtins
import enum
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numba.core import ir
from numba.extending import is_jitted

from simduct.kernel.cpu.semantics.statements import is_expression


class Origin(enum.Flag):
    """The kinds of value that a variable, or any item of a container, may hold in Python."""

    PYTHON = enum.auto()
    NUMPY = enum.auto()
    EITHER = PYTHON | NUMPY
    LIST = enum.auto()  # It may be a long list, which compiled code holds as an array.
    LOCAL = enum.auto()  # It may be a local list, set or dictionary, whose items can be replaced.


Origins: TypeAlias = Origin | tuple["Origins", ...]
"""An origin, or for a tuple that of each of its items."""

_GIVE_PYTHON = {
    *(all, any, bool, complex, float, int, isinstance, len, range),
    *(np.allclose, np.array_equal, np.isscalar, np.ndim, np.ndindex, np.shape, np.size),
}
_GIVE_AN_ITEM = {abs, max, min, round}
_GIVE_ITEMS = {iter, reversed, tuple}
_PYTHON_ATTRIBUTES = {"item", "itemsize", "nbytes", "ndim", "shape", "size", "strides"}
_MEMBERSHIP = {operator.contains, operator.is_, operator.is_not, operator.not_}


class OuterScope(Protocol):
    """The source of origins for constants and for calls of other functions."""

    def origin_of(self, constant: object) -> Origins: ...

    def result_origin(
        self, function: object, given: Sequence[Origins], named: Mapping[str, Origins]
    ) -> Origins | None:
        """Return the origin of a call's result, or None unless `function` is a user's."""


def flat(origins: Origins) -> Origin:
    """Return the one origin that covers every item, however deeply it is nested."""
    if isinstance(origins, Origin):
        return origins
    return functools.reduce(operator.or_, map(flat, origins)) if origins else Origin.PYTHON


def join(first: Origins, second: Origins) -> Origins:
    """Return the origin of a value that is one or the other."""
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return tuple(map(join, first, second))
    return flat(first) | flat(second)


def any_item(origins: Origins) -> Origins:
    """Return the origin of an item whose place in the container is not known."""
    return functools.reduce(join, origins) if isinstance(origins, tuple) and origins else origins


class OriginAnalysis:
    """The origin of each variable of a function in static single-assignment form."""

    def __init__(
        self,
        function: ir.FunctionIR,
        arguments: Sequence[Origins],
        constants: Mapping[str, Any],
        outer: OuterScope,
    ) -> None:
        self._arguments, self._constants, self._outer = arguments, constants, outer
        self._known: dict[str, Origins] = {}
        self._stores_numpy = False  # Whether it may put one of NumPy's values in a local container.
        statements = [each for block in function.blocks.values() for each in block.body]
        while True:  # An origin only ever widens, so this ends.
            before = dict(self._known), self._stores_numpy
            for statement in statements:
                if isinstance(statement, ir.Assign):
                    self._update(statement)
                self._stores_numpy |= self._may_store_numpy(statement)
            if (self._known, self._stores_numpy) == before:
                break
        ends = [block.terminator for block in function.blocks.values()]
        results = tuple(self[end.value] for end in ends if isinstance(end, ir.Return))
        self.result = any_item(results) if results and not function.is_generator else Origin.EITHER

    def __getitem__(self, variable: ir.Var) -> Origins:
        return self._known.get(variable.name, Origin.EITHER)

    def of_call(self, call: ir.Expr) -> tuple[list[Origins], dict[str, Origins]]:
        """Return the origins of a call's positional and keyword arguments.

        A starred argument of unknown length stands for any number of arguments of its origin.
        """
        given = [self[argument] for argument in call.args]
        if call.vararg:
            starred = self[call.vararg]
            given += starred if isinstance(starred, tuple) else [starred] * 32
        return given, {name: self[argument] for name, argument in call.kws}

    def _update(self, statement: ir.Assign) -> None:
        name, value = statement.target.name, statement.value
        if name in self._constants:
            found = self._outer.origin_of(self._constants[name])
        elif isinstance(value, ir.Arg):
            found = self._arguments[value.index]
        elif isinstance(value, ir.Expr) and value.op == "phi":
            incoming = (getattr(each, "name", "") for each in value.incoming_values)
            if not (known := tuple(self._known[each] for each in incoming if each in self._known)):
                return
            found = any_item(known)
        elif isinstance(value, ir.Expr):
            if any(each.name not in self._known for each in value.list_vars()):
                return
            found = self._of_expression(value)
        elif isinstance(value, ir.Var):
            if value.name not in self._known:
                return
            found = self[value]
        else:
            found = Origin.EITHER
        if self._stores_numpy and Origin.LOCAL in flat(found):
            found = flat(found) | Origin.NUMPY
        self._known[name] = join(self._known.get(name, found), found)

    def _may_store_numpy(self, statement: ir.Stmt) -> bool:
        """Return whether a statement may put a NumPy value in a local container.

        Which container it changes is not tracked, as that may have several names.
        """
        value: Any = statement.value if isinstance(statement, ir.Assign) else None
        if isinstance(statement, ir.SetItem | ir.StaticSetItem):
            involved = statement.list_vars()
        elif is_expression(value, "inplace_binop"):
            involved = value.list_vars()
        elif is_expression(value, "call"):
            involved = value.list_vars()
            if value.func.name in self._constants:
                helper = is_jitted(self._constants[value.func.name])  # It may store anything.
                return helper and self._any(involved, Origin.LOCAL)
        else:
            return False
        return self._any(involved, Origin.LOCAL) and self._any(involved, Origin.NUMPY)

    def _any(self, variables: Iterable[ir.Var], origin: Origin) -> bool:
        known = (self._known[each.name] for each in variables if each.name in self._known)
        return any(origin in flat(each) for each in known)

    def _of_expression(self, expression: ir.Expr) -> Origins:
        parts = tuple(self[each] for each in expression.list_vars())
        match expression.op:
            case "binop" | "inplace_binop" | "unary":
                return Origin.PYTHON if expression.fn in _MEMBERSHIP else _of_arithmetic(parts)
            case "build_tuple":
                return tuple(self[item] for item in expression.items)
            case "build_list" | "build_map" | "build_set":
                return Origin.PYTHON | Origin.LOCAL | flat(parts)
            case "cast" | "exhaust_iter" | "getiter" | "iternext":
                return parts[0]
            case "pair_first":
                return any_item(parts[0])
            case "getitem" | "static_getitem":
                return self._of_item(expression)
            case "getattr":
                return Origin.PYTHON if expression.attr in _PYTHON_ATTRIBUTES else flat(parts)
            case "call":
                return self._of_result(expression)
        return _unknown(parts)

    def _of_item(self, expression: ir.Expr) -> Origins:
        container, index = self[expression.value], expression.index
        if isinstance(container, Origin):
            return container
        if isinstance(index, slice):
            return container[index]
        if isinstance(index, int) and -len(container) <= index < len(container):
            return container[index]
        return flat(container)  # The index may be a slice, so the depth of the result is unknown.

    def _of_result(self, call: ir.Expr) -> Origins:
        given, named = self.of_call(call)
        everything = (*given, *named.values())
        if call.func.name not in self._constants:  # A method has the origin of its object.
            method = flat(self[call.func])
            return method if method in (Origin.NUMPY, Origin.PYTHON) else method | flat(everything)
        function = self._constants[call.func.name]
        if (found := self._outer.result_origin(function, given, named)) is not None:
            return found
        return _of_library_call(function, everything)


def _of_arithmetic(operands: tuple[Origins, ...]) -> Origin:
    """Return the origin of an arithmetic result, which is NumPy's if one operand is."""
    if all(isinstance(each, Origin) for each in operands) and Origin.NUMPY in operands:
        return Origin.NUMPY
    return flat(operands)


def _unknown(parts: Iterable[Origins]) -> Origin:
    """Return the origin of a value about which nothing is known but what it was made from."""
    return Origin.EITHER | flat(tuple(parts))


def _of_library_call(function: Callable[..., Any], arguments: tuple[Origins, ...]) -> Origins:
    module = getattr(function, "__module__", None) or ""
    if function in _GIVE_PYTHON or module in ("math", "cmath"):
        return Origin.PYTHON
    if function is np.ndenumerate:
        return ((Origin.PYTHON, Origin.NUMPY),)
    if isinstance(function, np.ufunc) or module.partition(".")[0] == "numpy":
        return Origin.NUMPY
    if function is round and len(arguments) == 1:
        return Origin.PYTHON
    if function is enumerate:
        return ((Origin.PYTHON, any_item(arguments[0])),)
    if function is zip:
        return (tuple(map(any_item, arguments)),)
    if function in _GIVE_AN_ITEM or function in _GIVE_ITEMS or function is sum:
        return flat(arguments)
    if function in (divmod, builtins.pow) or module == "_operator":
        return _of_arithmetic(arguments)
    if isinstance(function, type) and issubclass(function, tuple):  # A named tuple.
        return flat(arguments)
    return _unknown(arguments)
