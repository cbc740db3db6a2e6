"""Runs both sides of each branch that depends on a signal, and records where Python would raise."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from simduct.program.builder import Value
from simduct.program.translation.state import refusal
from simduct.program.translation.state.bounds import Bounds, BoundsFinder, Facts
from simduct.program.translation.state.heap import Heap
from simduct.program.translation.state.merging import Merger
from simduct.program.translation.state.objects import Choice, Flag, Object, settled
from simduct.program.translation.state.refusal import Refusal

_RESULT = object()  # The key in the heap of the object that a path gives when it ends.
_REMEMBERED = 12  # How many of the innermost conditions are used to prove checks needless.


class PathEnded(Exception):
    """The path that was being run has raised, or has left through `State.leave`."""


@dataclass(eq=False)
class _Path:
    """The conditions under which a point is reached: those of `outer`, and `condition`."""

    outer: "_Path | None"
    condition: Value
    depth: int = 0
    facts: Facts | None = None
    is_reached: Value | None = None

    def inner(self, condition: Value) -> "_Path":
        return _Path(self, condition, self.depth + 1)

    def outward(self) -> Iterator["_Path"]:
        path = self
        while path.outer:
            yield path
            path = path.outer


class Exit(NamedTuple):
    """The end of a path that waits to be merged with others."""

    contents: dict[object, Object]
    path: _Path


class State(Heap):
    """The heap, the path that is being run, and the failures that have been met on any path.

    Attributes:
        call: Calls a function of any kind. The library needs it for `map` and `key=`.
        place: The file and line that are being run.
        last_failure: The last exception that a path was certain to raise, and its place.
    """

    def __init__(self, call: Callable[..., Object]) -> None:
        super().__init__()
        self.call = functools.partial(call, self)
        self.finder = BoundsFinder(self.code)
        self.place, self.call_depth = "", 0
        self.last_failure = "", ""
        self._path = _Path(None, self.code.value(True))
        self._failures: dict[int, Value] = {}
        self._waiting = 0  # Exits that have not been merged yet.
        self._iterations = self._counted = self._elements = 0

    def count_iteration(self) -> None:
        self._iterations += 1
        if self._iterations > refusal.MOST_ITERATIONS:
            raise Refusal(f"has more than {refusal.MOST_ITERATIONS:,} iterations and calls")
        self.require_small()

    def require_small(self) -> None:
        operations = self.code.operations
        self._elements += sum(each.size for each in operations[self._counted :])
        self._counted = len(operations)
        if self._counted > refusal.MOST_OPERATIONS:
            raise Refusal(f"needs more than {refusal.MOST_OPERATIONS:,} operations")
        if self._elements > refusal.MOST_TOTAL_ELEMENTS:
            raise Refusal(f"computes more than {refusal.MOST_TOTAL_ELEMENTS:,} numbers")

    def bounds(self, value: Value) -> Bounds:
        """Return a value's bounds on the present path."""
        path = self._path
        if path.facts is None:
            innermost = zip(range(_REMEMBERED), path.outward(), strict=False)
            path.facts = self.finder.facts((each.condition.position, True) for _, each in innermost)
        return self.finder.of(value.position, path.facts)

    def fail_if(self, *conditions: Flag) -> None:
        """Record that Python raises here if, for some element, all the conditions hold."""
        uncertain = []
        for condition in conditions:
            if condition is False:
                return
            if condition is not True:
                bounds = self.bounds(condition)
                if bounds.high < 1:
                    return
                uncertain += [condition] if bounds.low < 1 else []
        failed = self._is_reached()
        if uncertain:
            each = functools.reduce(Value.__and__, uncertain)
            anywhere = self.code.reduce("any", each.reshape(-1))
            if anywhere.position in self._failures:
                return
            failed &= anywhere
        self._failures[failed.position] = failed

    def fail(self, exception: str) -> NoReturn:
        """End the present path, on which Python raises the exception of that name."""
        self.fail_if()
        self.last_failure = exception, self.place
        raise PathEnded

    def succeeded(self) -> Value:
        return ~functools.reduce(operator.or_, self._failures.values(), self.code.value(False))

    def branch(
        self, condition: Flag, then: Callable[[], Object], otherwise: Callable[[], Object]
    ) -> Object:
        """Run one of two functions, or both if `condition` is not constant. Merge the results."""
        condition = self._decided(condition)
        if isinstance(condition, bool):
            return then() if condition else otherwise()
        contents, path = self.contents, self._path

        def run_both(exits: list[Exit]) -> NoReturn:
            try:
                self.contents, self._path = contents.copy(), path.inner(condition)
                self.leave(exits, then())
            except PathEnded:
                self.contents, self._path = contents, path.inner(~condition)
            self.leave(exits, otherwise())

        return self.block(run_both)

    def distribute(self, function: Callable[..., Object], *arguments: Object) -> Object:
        """Call a function once for each object that a `Choice` among the arguments may be."""
        for index, each in enumerate(arguments):
            if isinstance(each, Choice):
                self.count_iteration()
                before, after = arguments[:index], arguments[index + 1 :]
                again = functools.partial(self.distribute, function, *before)
                chosen, otherwise = (
                    functools.partial(again, side, *after) for side in (each.chosen, each.otherwise)
                )
                return self.branch(each.condition, chosen, otherwise)
        return function(*arguments)

    def choose(self, condition: Flag, chosen: Object, otherwise: Object) -> Object:
        """Return one of two objects that have both been computed."""
        if isinstance(condition := settled(condition), bool):
            return chosen if condition else otherwise
        return Merger(self, condition, (self.contents, self.contents)).merge(chosen, otherwise)

    def block(
        self, body: Callable[[list[Exit]], Object], dropped: Callable[[], Iterable[object]] = tuple
    ) -> Object:
        """Run code that can `leave` early, and go on with all its paths merged.

        Args:
            body: Takes the list that `leave` needs, and returns the result of the last path.
            dropped: Returns the keys of the variables that end with the block.
        """
        exits: list[Exit] = []
        path, waiting = self._path, self._waiting
        try:
            self.leave(exits, body(exits))
        except PathEnded:
            if not exits:
                raise
        self._waiting -= len(exits)
        for key in dropped():
            for each in exits:
                each.contents.pop(key, None)
        self.contents, self._path = functools.reduce(self._merged, reversed(exits))
        if len(exits) > 1 and self._waiting == waiting:  # Every path is back, or has failed.
            self._path = path
        return self.contents.pop(_RESULT)

    def leave(self, exits: list[Exit], result: Object = None) -> NoReturn:
        """End the present path, which goes on after the `block` that `exits` belongs to."""
        self.contents[_RESULT] = result
        exits.append(Exit(self.contents, self._path))
        self._waiting += 1
        raise PathEnded

    @property
    def waiting(self) -> int:
        """How many paths have left blocks that are still being run."""
        return self._waiting

    def _decided(self, condition: Flag) -> Flag:
        """Return a condition as a `bool` if it is constant, or an enclosing branch tested it."""
        if isinstance(condition := settled(condition), bool):
            return condition
        opposite = ~condition
        for _, path in zip(range(_REMEMBERED), self._path.outward(), strict=False):
            if path.condition.position in (condition.position, opposite.position):
                return path.condition.position == condition.position
        return condition

    def _is_reached(self) -> Value:
        lacking, is_reached = [], self.code.value(True)
        for path in self._path.outward():
            if path.is_reached is not None:
                is_reached = path.is_reached
                break
            lacking.append(path)
        for path in reversed(lacking):
            path.is_reached = is_reached = is_reached & path.condition
        return is_reached

    def _merged(self, later: Exit, earlier: Exit) -> Exit:
        paths = [earlier.path, later.path]
        own: tuple[list[Value], list[Value]] = [], []
        while paths[0] is not paths[1]:
            deeper = int(paths[1].depth > paths[0].depth)
            own[deeper].insert(0, paths[deeper].condition)
            paths[deeper] = paths[deeper].outer or paths[deeper]
        first, second = (functools.reduce(Value.__and__, each) for each in own)
        condition = first if len(own[0]) <= len(own[1]) else ~second
        contents = Merger(self, condition, (earlier.contents, later.contents)).contents()
        is_whole = (~first).position == second.position
        return Exit(contents, paths[0] if is_whole else paths[0].inner(first | second))
