"""Finds what a name means, by Python's rules of scope."""

import ast
import builtins
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType

from simduct.program.translation.state.objects import Choice, Missing, Object
from simduct.program.translation.state.refusal import Refusal
from simduct.program.translation.state.state import State
from simduct.program.translation.syntax.source import Definition


@dataclass(eq=False)
class Scope:
    """The variables of one call or comprehension. Their values are in the state's heap.

    Attributes:
        function: The real function whose source this is, which has the globals and the closure.
        outer: The scope in which a nested function or a comprehension was made.
        is_captured: Whether something that may outlive it reads its variables.
    """

    function: FunctionType
    names: Collection[str]
    outer: "Scope | None" = None
    is_captured: bool = False

    def ended(self) -> list[object]:
        """Return the keys in the heap that are no longer needed once the scope has ended."""
        return [] if self.is_captured else [(self, name) for name in self.names]

    def capture(self) -> None:
        self.is_captured = True
        if self.outer:
            self.outer.capture()

    def read(self, state: State, name: str) -> Object:
        if not (owner := self._owner(name)):
            thing = self._outside(name)
            state.name(thing, name)
            return thing
        thing = state.contents.get((owner, name), Missing.UNASSIGNED)
        if thing is Missing.UNASSIGNED:
            state.fail("UnboundLocalError")
        if isinstance(thing, Choice) and thing.chosen is Missing.UNASSIGNED:
            state.fail_if(thing.condition)
            return thing.otherwise
        return thing

    def write(self, state: State, name: str, thing: Object) -> None:
        if not (owner := self._owner(name)):
            raise Refusal(f'changes the variable "{name}", which is not its own')
        state.contents[owner, name] = thing

    def _owner(self, name: str) -> "Scope | None":
        if name in self.names:
            return self
        return self.outer._owner(name) if self.outer else None

    def _outside(self, name: str) -> Object:
        function = self.function
        if name in function.__code__.co_freevars and function.__closure__:
            return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
        for names in (function.__globals__, vars(builtins)):
            if name in names:
                return names[name]
        raise Refusal(f'uses "{name}", which is not defined')


@dataclass(frozen=True, eq=False)
class Closure:
    """A function with its definition. A nested one has the scope in which it was made."""

    definition: Definition
    function: FunctionType
    outer: Scope | None
    defaults: Sequence[Object]
    keyword_defaults: Mapping[str, Object]


@functools.lru_cache(maxsize=256)
def local_names(definition: Definition) -> frozenset[str]:
    """Return the parameters of a function, and the variables that it assigns."""
    body = definition.body if isinstance(definition.body, list) else [definition.body]
    nodes = [node for statement in body for node in _own_nodes(statement)]
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes):
        raise Refusal("uses a generator function")
    names = {
        node.arg for node in ast.iter_child_nodes(definition.args) if isinstance(node, ast.arg)
    }
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    declared = [node.names for node in nodes if isinstance(node, ast.Global | ast.Nonlocal)]
    return frozenset(names.difference(*declared))


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yield a node and those inside it, except the ones that belong to an inner scope."""
    yield node
    if isinstance(node, Definition | ast.ClassDef):
        return
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.comprehension) and child is node.target):
            yield from _own_nodes(child)
