"""Runs the statements of one call."""

import ast
import functools
import sys
from collections.abc import Callable, Sequence

import numpy as np

from simduct.program.translation.library.indexing import get_item, in_place, set_item
from simduct.program.translation.library.iteration import for_each
from simduct.program.translation.state.objects import LocalArray, Object
from simduct.program.translation.state.refusal import MOST_UNCERTAIN_ITERATIONS, Refusal
from simduct.program.translation.state.state import Exit, State
from simduct.program.translation.syntax.attributes import attribute
from simduct.program.translation.syntax.expressions import OPERATORS, Expressions, unsupported
from simduct.program.translation.syntax.scopes import Scope


class Statements:
    """Runs a function's body. `returns` belongs to the state's block for the call."""

    def __init__(self, state: State, scope: Scope, returns: list[Exit]) -> None:
        self._state, self._scope, self._returns = state, scope, returns
        self._expressions = Expressions(state, scope)
        self._loops: list[tuple[list[Exit], list[Exit]]] = []  # For `break`, and for `continue`.

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._expressions.at(statement, self._run)

    def _run(self, node: ast.stmt) -> None:
        state, expressions = self._state, self._expressions
        state.require_small()
        match node:
            case ast.Assign(targets, value):
                thing = expressions.evaluate(value)
                for target in targets:
                    expressions.assign(target, thing)
            case ast.AnnAssign(target, _, optional):
                if optional:
                    expressions.assign(target, expressions.evaluate(optional))
            case ast.AugAssign():
                self._augment(node)
            case ast.Expr(value):
                expressions.evaluate(value)
            case ast.Return(optional):
                state.leave(self._returns, optional and expressions.evaluate(optional))
            case ast.If(test, body, orelse):
                state.branch(
                    expressions.test(test), lambda: self.run(body), lambda: self.run(orelse)
                )
            case ast.For(_, iterable):
                state.distribute(functools.partial(self._for, node), expressions.evaluate(iterable))
            case ast.While():
                state.block(functools.partial(self._while, node))
            case ast.Break() | ast.Continue():
                state.leave(self._loops[-1][isinstance(node, ast.Continue)])
            case ast.Raise():
                state.fail("an exception")
            case ast.Assert(test):
                if __debug__:
                    state.branch(
                        expressions.test(test), _nothing, lambda: state.fail("AssertionError")
                    )
            case ast.FunctionDef(name):
                decorators = [expressions.evaluate(each) for each in node.decorator_list]
                function: Object = expressions.closure(node)
                for decorator in reversed(decorators):
                    function = state.call(decorator, [function], {})
                self._scope.write(state, name, function)
            case ast.Import() | ast.ImportFrom(level=0):
                self._import(node)
            case ast.With([ast.withitem(ast.Call() as call, None)], body) if self._only_silences(
                call
            ):
                self.run(body)
            case ast.Pass() | ast.Nonlocal():
                pass
            case ast.Global() if not self._scope.outer:  # A write is refused where it happens.
                pass
            case _:
                raise unsupported(node)

    def _augment(self, node: ast.AugAssign) -> None:
        state, evaluate, name = self._state, self._expressions.evaluate, OPERATORS[type(node.op)]
        if isinstance(node.target, ast.Subscript):
            container, key = evaluate(node.target.value), evaluate(node.target.slice)
            item = get_item(state, container, key)
            if isinstance(item, LocalArray) and isinstance(container, LocalArray):
                is_computed = item.store is not container.store  # It is written back below.
                item = state.call(np.copy, [item], {}) if is_computed else item
            set_item(state, container, key, in_place(state, name, item, evaluate(node.value)))
        else:
            result = in_place(state, name, evaluate(node.target), evaluate(node.value))
            self._expressions.assign(node.target, result)

    def _for(self, node: ast.For, iterable: Object) -> None:
        def run(breaks: list[Exit]) -> None:
            def iteration(item: Object) -> None:
                self._expressions.assign(node.target, item)
                self._iteration(node, breaks)

            for_each(self._state, iterable, iteration)
            self.run(node.orelse)

        self._state.block(run)

    def _while(self, node: ast.While, breaks: list[Exit]) -> None:
        state, place, uncertain = self._state, self._state.place, 0

        def finish() -> None:
            self.run(node.orelse)
            state.leave(breaks)

        while uncertain <= MOST_UNCERTAIN_ITERATIONS:
            waiting, state.place = state.waiting, place
            state.count_iteration()
            state.branch(self._expressions.test(node.test), _nothing, finish)
            self._iteration(node, breaks)
            uncertain += state.waiting > waiting
        raise Refusal("uses a while loop whose length depends on a signal", place)

    def _iteration(self, node: ast.For | ast.While, breaks: list[Exit]) -> None:
        def run(continues: list[Exit]) -> None:
            self._loops.append((breaks, continues))
            try:
                self.run(node.body)
            finally:
                self._loops.pop()

        self._state.block(run)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        """Bind the names of modules that are loaded already. Loading one could do anything."""
        for alias in node.names:
            source = node.module if isinstance(node, ast.ImportFrom) else alias.name
            if source is None or source not in sys.modules:
                raise Refusal(f"imports {source}; import it at the top of the file")
            thing: Object = sys.modules[source]
            name = alias.asname or alias.name.partition(".")[0]
            if isinstance(node, ast.ImportFrom):
                thing = attribute(self._state, thing, alias.name)
            elif not alias.asname:
                thing = sys.modules[name]
            self._scope.write(self._state, name, thing)

    def _only_silences(self, call: ast.Call) -> bool:
        """Return whether a context is an `np.errstate` that makes nothing raise."""
        evaluate: Callable[[ast.expr], Object] = self._expressions.evaluate
        if evaluate(call.func) is not np.errstate:
            return False
        return all(evaluate(each.value) in ("ignore", "warn") for each in call.keywords)


def _nothing() -> None:
    pass
