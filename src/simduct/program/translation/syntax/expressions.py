"""Evaluates the expressions of one scope."""

import ast
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from simduct.program.translation.library import operators
from simduct.program.translation.library.constants import required
from simduct.program.translation.library.indexing import get_item, set_item
from simduct.program.translation.library.iteration import iterate
from simduct.program.translation.library.operators import as_object, binary, truth
from simduct.program.translation.state.heap import new_list
from simduct.program.translation.state.objects import (
    Flag,
    LocalDict,
    LocalIterator,
    Missing,
    Object,
    Store,
    negated,
    unaltered,
)
from simduct.program.translation.state.refusal import Refusal
from simduct.program.translation.state.state import State
from simduct.program.translation.syntax.attributes import attribute
from simduct.program.translation.syntax.scopes import Closure, Scope
from simduct.program.translation.syntax.source import Definition, base_name

OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.MatMult: "matmul",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Invert: "invert",
}
_CONSTRUCTS: dict[type, str] = {
    ast.Try: "try",
    ast.TryStar: "try",
    ast.With: "with",
    ast.Match: "match",
    ast.Delete: "del",
    ast.ClassDef: "a class definition",
    ast.Global: "a global statement",
    ast.JoinedStr: "an f-string",
    ast.SetComp: "a set comprehension",
}


def unsupported(node: ast.AST) -> Refusal:
    return Refusal(f"uses {_CONSTRUCTS.get(type(node), f'the construct {type(node).__name__}')}")


class Expressions:
    """Evaluates expressions, and assigns to targets, in a scope."""

    def __init__(self, state: State, scope: Scope) -> None:
        self.state, self.scope = state, scope
        self._file = base_name(scope.function.__code__)

    def at(self, node: ast.expr | ast.stmt, run: Callable[[Any], Object]) -> Object:
        """Run a node with its line as the state's place, which an exception leaves in force."""
        state = self.state
        before, state.place = state.place, f"{self._file}, line {node.lineno}"
        result = run(node)
        state.place = before
        return result

    def evaluate(self, node: ast.expr) -> Object:
        if isinstance(node, ast.Constant):
            return node.value
        return self.at(node, lambda each: unaltered(self._evaluate(each)))

    def test(self, node: ast.expr) -> Flag:
        """Return the truth of an expression. Only the truths of `and` and `or` are merged."""
        state = self.state
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return negated(self.test(operand))
            case ast.BoolOp(operator, operands):
                tests = [lambda each=each: as_object(state, self.test(each)) for each in operands]
                return truth(state, self._short_circuit(isinstance(operator, ast.And), tests))
        return truth(state, self.evaluate(node))

    def assign(self, target: ast.expr, thing: Object) -> None:
        state = self.state
        match target:
            case ast.Name(name):
                self.scope.write(state, name, thing)
                if not isinstance(thing, float):  # A loop would give many constants one name.
                    state.name(thing, name)
            case ast.Subscript(container, key):
                set_item(state, self.evaluate(container), self.evaluate(key), thing)
            case ast.Tuple(targets) | ast.List(targets):
                state.distribute(functools.partial(self._unpack, targets), thing)
            case _:
                raise Refusal("changes an attribute")

    def closure(self, node: Definition) -> Closure:
        self.scope.capture()
        given = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        defaults = [self.evaluate(each) for each in node.args.defaults]
        keyword_defaults = {each.arg: self.evaluate(default) for each, default in given if default}
        return Closure(node, self.scope.function, self.scope, defaults, keyword_defaults)

    def _evaluate(self, node: ast.expr) -> Object:
        state, evaluate = self.state, self.evaluate
        match node:
            case ast.Name(name):
                return self.scope.read(state, name)
            case ast.BinOp(left, operator, right):
                return binary(state, OPERATORS[type(operator)], evaluate(left), evaluate(right))
            case ast.Subscript(container, key):
                return get_item(state, evaluate(container), evaluate(key))
            case ast.Attribute(owner, name):
                return state.distribute(lambda each: attribute(state, each, name), evaluate(owner))
            case ast.Call(function, arguments, keywords):
                return state.call(evaluate(function), self._items(arguments), self._named(keywords))
            case ast.UnaryOp(ast.Not()):
                return as_object(state, self.test(node))
            case ast.UnaryOp(operator, operand):
                return operators.unary(state, OPERATORS[type(operator)], evaluate(operand))
            case ast.BoolOp(operator, operands):
                lazy = [functools.partial(evaluate, each) for each in operands]
                return self._short_circuit(isinstance(operator, ast.And), lazy)
            case ast.Compare(left, comparisons, operands):
                return self._compare(evaluate(left), comparisons, operands)
            case ast.IfExp(test, then, otherwise):
                return state.branch(
                    self.test(test), lambda: evaluate(then), lambda: evaluate(otherwise)
                )
            case ast.Tuple(items):
                return tuple(self._items(items))
            case ast.List(items):
                return new_list(self._items(items))
            case ast.Set(items):
                return frozenset(required(state, tuple(self._items(items)), "a set"))
            case ast.Dict(keys, values):
                return LocalDict(Store(self._entries(keys, values)))
            case ast.Slice(lower, upper, step):
                ends = tuple(each and evaluate(each) for each in (lower, upper, step))
                return slice(*required(state, ends, "a slice"))
            case ast.Lambda():
                return self.closure(node)
            case ast.NamedExpr(target, value):
                self.assign(target, thing := evaluate(value))
                return thing
            case ast.GeneratorExp(item, clauses):
                self.scope.capture()
                return self._generator(item, clauses)
            case ast.ListComp(item, clauses):
                return state.call(list, [self._generator(item, clauses)], {})
            case ast.DictComp(key, value, clauses):
                pair = ast.copy_location(ast.Tuple([key, value], ast.Load()), key)
                return state.call(dict, [self._generator(pair, clauses)], {})
        raise unsupported(node)

    def _short_circuit(self, is_and: bool, operands: Sequence[Callable[[], Object]]) -> Object:
        first = operands[0]()
        if len(operands) == 1:
            return first
        sides = [lambda: self._short_circuit(is_and, operands[1:]), lambda: first]
        return self.state.branch(truth(self.state, first), *(sides if is_and else sides[::-1]))

    def _compare(
        self, left: Object, comparisons: Sequence[ast.cmpop], operands: Sequence[ast.expr]
    ) -> Object:
        state, comparison, right = self.state, comparisons[0], self.evaluate(operands[0])
        if type(comparison) in OPERATORS:
            result = binary(state, OPERATORS[type(comparison)], left, right)
        else:
            is_identity = isinstance(comparison, ast.Is | ast.IsNot)
            result = (operators.is_same if is_identity else operators.contains)(state, left, right)
            if isinstance(comparison, ast.IsNot | ast.NotIn):
                result = as_object(state, negated(truth(state, result)))
        if len(operands) == 1:
            return result
        rest = functools.partial(self._compare, right, comparisons[1:], operands[1:])
        return self._short_circuit(True, [lambda: result, rest])

    def _items(self, nodes: Sequence[ast.expr]) -> list[Object]:
        items: list[Object] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += iterate(self.state, self.evaluate(node.value))
            else:
                items.append(self.evaluate(node))
        return items

    def _named(self, keywords: Sequence[ast.keyword]) -> dict[str, Object]:
        keys = [ast.Constant(each.arg) if each.arg else None for each in keywords]
        return self._entries(keys, [each.value for each in keywords])

    def _entries(
        self, keys: Sequence[ast.expr | None], values: Sequence[ast.expr]
    ) -> dict[Any, Any]:
        state, entries = self.state, dict[Any, Any]()
        for key, value in zip(keys, values, strict=True):
            if key is None:
                entries |= state.entries(state.call(dict, [self.evaluate(value)], {}))
            else:
                plain = required(state, self.evaluate(key), "a key")
                entries[plain] = self.evaluate(value)
        return entries

    def _unpack(self, targets: Sequence[ast.expr], iterable: Object) -> None:
        items = list(iterate(self.state, iterable))
        for index, target in enumerate(targets):
            if isinstance(target, ast.Starred) and len(items) >= len(targets) - 1:
                end = index + len(items) - len(targets) + 1
                items[index:end] = [new_list(items[index:end])]
        if len(items) != len(targets):
            self.state.fail("ValueError")
        for target, item in zip(targets, items, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, item)

    def _generator(self, item: ast.expr, clauses: Sequence[ast.comprehension]) -> LocalIterator:
        targets = [node for clause in clauses for node in ast.walk(clause.target)]
        names = {node.id for node in targets if isinstance(node, ast.Name)}
        scope = Scope(self.scope.function, names, self.scope)
        first = iterate(self.state, self.evaluate(clauses[0].iter))

        def items() -> Iterator[Object]:
            yield from Expressions(self.state, scope)._generated(item, clauses, first)
            for key in scope.ended():
                self.state.contents.pop(key, None)

        return LocalIterator(items())

    def _generated(
        self, item: ast.expr, clauses: Sequence[ast.comprehension], source: Iterator[Object]
    ) -> Iterator[Object]:
        state, (clause, *inner) = self.state, clauses
        for each in source:
            self.assign(clause.target, each)
            is_kept = self.test(ast.BoolOp(ast.And(), clause.ifs)) if clause.ifs else True
            if not inner:
                yield state.branch(is_kept, lambda: self.evaluate(item), lambda: Missing.FILTERED)
            elif not isinstance(is_kept, bool):
                raise Refusal("uses a comprehension whose length depends on a signal")
            elif is_kept:
                yield from self._generated(
                    item, inner, iterate(state, self.evaluate(inner[0].iter))
                )
