"""Walks every path through a function's bytecode, and through the functions that it calls.

Bytecode is there for lambdas and generated functions too, where source is not. An instruction that
is not listed here gives an unknown value, so another version of Python can only hide a mistake.
"""

import builtins
import dis
import functools
import inspect
import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import CodeType, FunctionType, MethodType

from simduct.core.tracing import operations
from simduct.core.tracing.operations import Mistake, Notes
from simduct.core.tracing.values import (
    VARYING,
    Closure,
    Items,
    Known,
    Marker,
    TermSum,
    Traced,
    as_mutable,
    computed_from,
    either,
)

MOST_INSTRUCTIONS = 50_000
DEEPEST_CALL = 8
TABLE_AXES = "simduct_axes"  # The attribute in which a table's function has the units of its axes.

_LIBRARIES = {*sys.stdlib_module_names, "numba", "numpy", "scipy"}

# The instructions of Python 3.11 to 3.14, by what they mean to the tracer.
_WITHOUT_EFFECT = {
    *("RESUME", "NOP", "NOT_TAKEN", "PRECALL", "EXTENDED_ARG", "MAKE_CELL", "COPY_FREE_VARS"),
    *("TO_BOOL", "GET_ITER", "UNARY_POSITIVE"),
}
_LOADS = {
    *("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_AND_CLEAR", "LOAD_FAST_LOAD_FAST"),
    *("LOAD_FAST_BORROW", "LOAD_FAST_BORROW_LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_CLOSURE"),
}
_STORES = {"STORE_FAST", "STORE_DEREF", "STORE_FAST_STORE_FAST", "STORE_FAST_LOAD_FAST"}
_MAY_WRITE = {"STORE_SUBSCR", "STORE_SLICE", "CALL_FUNCTION_EX"}
_POP_ONLY = {
    *("STORE_SUBSCR", "STORE_SLICE", "LIST_APPEND", "SET_ADD", "MAP_ADD"),
    *("END_FOR", "POP_ITER"),
}
_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
_CELLS_FLAG = 8
# What a new function takes from the stack: cells, annotations (in two forms) and two of defaults.
_FUNCTION_FLAGS = (_CELLS_FLAG, 16, 4, 2, 1)

Place = tuple[str, int]
Found = list[tuple[Mistake, Place]]


class _NotFollowedError(Exception):
    """The function does something that the tracer cannot follow, so its result is unknown."""


@dataclass
class _State:
    """The variables and the stack before one instruction.

    Attributes:
        guesses: The branches that lead here, and that may never be taken, because their conditions
            are constants of unknown value.
    """

    variables: dict[str, Traced]
    stack: list[Traced] = field(default_factory=list)
    guesses: frozenset[tuple[int, bool]] = frozenset()
    keywords: tuple[str, ...] = ()

    def copy(self) -> "_State":
        return replace(self, variables=dict(self.variables), stack=list(self.stack))

    def pop(self, count: int) -> list[Traced]:
        if count > len(self.stack):
            raise _NotFollowedError
        return [self.stack.pop() for _ in range(count)][::-1]

    def merged(self, other: "_State") -> "_State":
        if len(self.stack) != len(other.stack):
            raise _NotFollowedError
        both = self.variables.keys() & other.variables.keys()
        variables = {name: either(self.variables[name], other.variables[name]) for name in both}
        stack = list(map(either, self.stack, other.stack))
        return _State(variables, stack, self.guesses & other.guesses, self.keywords)


class Tracer:
    """Traces one call of a function. Afterwards, `notes` holds its other observations."""

    def __init__(self) -> None:
        self.notes = Notes()
        self.instructions = 0
        self._depth = 0

    def call(
        self, callee: Traced, values: Sequence[Traced], keywords: Mapping[str, Traced]
    ) -> tuple[Traced, Found]:
        """Return the result, and the mistakes that were made in the functions that were entered."""
        function = callee.value if isinstance(callee, Known) else None
        if isinstance(function, functools.partial):
            bound = {name: Known(value) for name, value in function.keywords.items()}
            values = [*map(Known, function.args), *values]
            return self.call(Known(function.func), values, {**bound, **keywords})
        if isinstance(function, MethodType):
            values = [Known(function.__self__), *values]
            return self.call(Known(function.__func__), values, keywords)
        if isinstance(function, FunctionType) and (axes := vars(function).get(TABLE_AXES)):
            return operations.call_table(axes, values, self.notes), []
        function = inspect.getattr_static(function, "py_func", function)  # Inside Numba's wrapper.
        closure = callee if isinstance(callee, Closure) else _closure_of(function)
        if closure and self._depth < DEEPEST_CALL:
            self._depth += 1
            try:
                return _Walk(self, closure).run(_arguments(closure, values, keywords))
            except _NotFollowedError:
                pass
            finally:
                self._depth -= 1
        self.notes.writes |= closure is not None
        return operations.call_library(function, values, keywords, self.notes), []


class _Walk:
    """Traces the body of one function. Where paths meet, it keeps what holds on all of them."""

    def __init__(self, tracer: Tracer, closure: Closure) -> None:
        self._tracer, self._notes, self._closure = tracer, tracer.notes, closure
        self._steps = _instructions(closure.code)
        self._position = {step.offset: k for k, step in enumerate(self._steps)}
        self._results: dict[int, Traced] = {}
        self._found: dict[int, Found] = {}

    def run(self, variables: dict[str, Traced]) -> tuple[Traced, Found]:
        if _is_untraceable(self._closure.code):
            raise _NotFollowedError
        before, due = {0: _State(variables)}, {0}
        while due:
            due.remove(k := min(due))
            self._tracer.instructions += 1
            if self._tracer.instructions > MOST_INSTRUCTIONS:
                raise _NotFollowedError
            for following, state in self._visit(k, before[k].copy()):
                if self._steps[following].is_jump_target and following in before:
                    state = before[following].merged(state)
                if before.get(following) != state:
                    before[following] = state
                    due.add(following)
        results = list(self._results.values()) or [None]
        is_generator = self._closure.code.co_flags & inspect.CO_GENERATOR
        result = None if is_generator else functools.reduce(either, results)
        return result, [each for found in self._found.values() for each in found]

    def _visit(self, k: int, state: _State) -> list[tuple[int, _State]]:
        """Carry out instruction `k`, and return those that may come next, with their states."""
        step, inner = self._steps[k], []
        if step.opname in _ENDS:
            if step.opname.startswith("RETURN"):
                constant = step.opname == "RETURN_CONST"
                self._results[k] = Known(step.argval) if constant else state.pop(1)[0]
            return []
        if step.opcode in dis.hasjrel:
            return self._branch(k, state)
        if step.opname in ("CALL", "CALL_KW"):
            inner = self._call(step, state)
        elif not (self._move(step, state) or self._compute(step, state)):
            self._other(step, state)
        line = step.positions.lineno if step.positions else None
        place = self._closure.code.co_filename, line or self._closure.code.co_firstlineno
        own = [(mistake, place) for mistake in self._notes.mistakes]
        self._notes.mistakes.clear()
        # A later visit of the instruction replaces this result.
        self._found[k] = [] if state.guesses else [*inner, *own]
        return [(k + 1, state)]

    def _branch(self, k: int, state: _State) -> list[tuple[int, _State]]:
        step, jumped = self._steps[k], state.copy()
        name, target = step.opname, self._position[step.argval]
        if name in ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"):
            return [(target, state)]
        if name == "FOR_ITER":
            state.stack.append(operations.element(state.stack[-1]))
            effect = dis.stack_effect(step.opcode, step.arg, jump=True)
            jumped.pop(max(-effect, 0))
            jumped.stack += [None] * effect
            return [(k + 1, state), (target, jumped)]
        if "_IF_" not in name:
            raise _NotFollowedError
        (condition,) = state.pop(1)
        jumped.pop(0 if name.endswith("OR_POP") else 1)
        paths = {False: (k + 1, state), True: (target, jumped)}
        holds = _is_none(condition) if name.endswith("NONE") else _truth(condition)
        if holds is not None:
            return [paths[holds == ("IF_TRUE" in name or "IF_NONE" in name)]]
        if not isinstance(condition, TermSum):
            for taken, (_, each) in paths.items():
                each.guesses |= {(k, taken)}
        return list(paths.values())

    def _call(self, step: dis.Instruction, state: _State) -> Found:
        names, state.keywords = state.keywords, ()
        if step.opname == "CALL_KW":
            if not isinstance(given := state.pop(1)[0], Known):
                raise _NotFollowedError
            names = given.value
        callee, *values = (v for v in state.pop(step.argval + 2) if v is not Marker.NULL)
        first = len(values) - len(names)
        keywords = dict(zip(names, values[first:], strict=True))
        result, found = self._tracer.call(callee, values[:first], keywords)
        state.stack.append(computed_from(values, result))
        return found

    def _move(self, step: dis.Instruction, state: _State) -> bool:
        """Carry out an instruction that only moves values. Return whether it is one."""
        name, stack = step.opname, state.stack
        variables = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if name in _LOADS:
            stack += [state.variables.get(each) for each in variables]
        elif name == "STORE_FAST_LOAD_FAST":
            state.variables[variables[0]] = state.pop(1)[0]
            stack.append(state.variables.get(variables[1]))
        elif name in _STORES:
            state.variables |= {each: state.pop(1)[0] for each in variables}
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            stack.append(Known(step.argval))
        elif name == "LOAD_GLOBAL":
            scope = self._closure.scope
            value = Known(scope[step.argval]) if step.argval in scope else None
            stack += _beside_null(value) if (step.arg or 0) & 1 else [value]
        elif name == "PUSH_NULL":
            stack.append(Marker.NULL)
        elif name == "KW_NAMES":
            state.keywords = self._closure.code.co_consts[step.arg or 0]
        elif name == "POP_TOP":
            state.pop(1)
        elif name == "COPY":
            stack.append(stack[-step.argval])
        elif name == "SWAP":
            stack[-1], stack[-step.argval] = stack[-step.argval], stack[-1]
        elif name == "RETURN_GENERATOR":
            stack.append(None)
        else:
            return name in _WITHOUT_EFFECT
        return True

    def _compute(self, step: dis.Instruction, state: _State) -> bool:
        """Carry out an instruction that makes new values. Return whether it is one."""
        name, stack, notes = step.opname, state.stack, self._notes
        if name in ("BINARY_OP", "COMPARE_OP", "BINARY_SUBSCR"):
            left, right = state.pop(2)
            if name == "BINARY_SUBSCR" or step.argrepr == "[]":
                stack.append(operations.item(left, right))
            elif name == "COMPARE_OP":
                stack.append(operations.compare(step.argval, left, right, notes))
            else:
                stack.append(operations.apply_operator(step.argrepr, left, right, notes))
        elif name == "BINARY_SLICE":
            stack.append(operations.item(state.pop(3)[0], None))
        elif name == "UNARY_NEGATIVE":
            stack.append(operations.negate(state.pop(1)[0]))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            value = operations.attribute(state.pop(1)[0], step.argval, notes)
            stack += _beside_null(value) if dis.stack_effect(step.opcode, step.arg) else [value]
        elif name in ("BUILD_TUPLE", "BUILD_LIST") and step.argval:
            items = Items(tuple(state.pop(step.argval)))
            stack.append(items if name == "BUILD_TUPLE" else as_mutable(items))
        elif name == "UNPACK_SEQUENCE":
            (whole,) = state.pop(1)
            stack += [operations.item(whole, Known(k)) for k in reversed(range(step.argval))]
        elif name in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"):
            self._define(step, state)
        else:
            return False
        return True

    def _define(self, step: dis.Instruction, state: _State) -> None:
        """Make a nested function. Its defaults stay unknown, as do variables that change later."""
        (made,) = state.pop(1)
        if isinstance(made, Known):
            made = Closure(made.value, self._closure.scope)
        parts = {flag: state.pop(1)[0] for flag in _FUNCTION_FLAGS if flag & (step.arg or 0)}
        if isinstance(made, Closure) and isinstance(cells := parts.get(_CELLS_FLAG), Items):
            changing = _reassigned(self._closure.code)
            pairs = zip(made.code.co_freevars, cells.values, strict=True)
            made = replace(made, cells=tuple(None if n in changing else v for n, v in pairs))
        state.stack.append(made)

    def _other(self, step: dis.Instruction, state: _State) -> None:
        """Carry out any other instruction: whatever it leaves on the stack is unknown."""
        self._notes.writes |= step.opname in _MAY_WRITE
        if step.opcode in (*dis.haslocal, *dis.hasfree):
            raise _NotFollowedError
        effect = dis.stack_effect(step.opcode, step.arg)
        state.pop(max(-effect, 0))
        pushes_only = step.opname.startswith(("LOAD_", "BUILD_")) and effect == 1
        replaces = not (pushes_only or step.opname in _POP_ONLY)
        awaits_call = state.stack[-1:] == [Marker.NULL] and step.opname != "CALL_FUNCTION_EX"
        if replaces and state.stack and not awaits_call:
            varies = step.opname.startswith("UNARY_") and isinstance(state.stack[-1], TermSum)
            state.stack[-1] = VARYING if varies else None
        state.stack += [None] * effect


def _beside_null(value: Traced) -> list[Traced]:
    return [value, Marker.NULL] if sys.version_info >= (3, 13) else [Marker.NULL, value]


def _truth(value: Traced) -> bool | None:
    if isinstance(value, Known) and isinstance(value.value, int | float | str | None):
        return bool(value.value)
    return None


def _is_none(value: Traced) -> bool | None:
    return value.value is None if isinstance(value, Known) else None


def _closure_of(function: object) -> Closure | None:
    """Return a function of the user's as the tracer holds it, or None for any other object."""
    if not isinstance(function, FunctionType):
        return None
    if str(function.__module__).partition(".")[0] in _LIBRARIES - {"builtins"}:
        return None
    code = function.__code__
    cells: list[Traced] = []
    for cell in function.__closure__ or ():
        cells.append(None)
        with suppress(ValueError):  # The variable has not been assigned.
            cells[-1] = Known(cell.cell_contents)
    positional = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    defaults |= function.__kwdefaults__ or {}
    known = tuple((name, Known(value)) for name, value in defaults.items())
    return Closure(code, ChainMap(function.__globals__, vars(builtins)), tuple(cells), known)


def _arguments(
    closure: Closure, values: Sequence[Traced], keywords: Mapping[str, Traced]
) -> dict[str, Traced]:
    """Return the variables with which a call begins."""
    code = closure.code
    named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return {
        **dict(zip(code.co_freevars, closure.cells, strict=False)),
        **dict(closure.defaults),
        **dict(zip(code.co_varnames[: code.co_argcount], values, strict=False)),
        **{name: value for name, value in keywords.items() if name in named},
    }


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _reassigned(code: CodeType) -> set[str]:
    """Return the variables, of those that nested functions see, that get a second value."""
    names = [step.argval for step in _instructions(code) if step.opname in _STORES]
    names += code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return {name for name in code.co_cellvars if names.count(name) > 1}


def _is_untraceable(code: CodeType) -> bool:
    """Return whether the code, nested code included, catches exceptions or assigns nonlocally."""
    for step in _instructions(code):
        if step.opname in ("STORE_GLOBAL", "STORE_ATTR", "PUSH_EXC_INFO"):
            return True
        if step.opname == "STORE_DEREF" and step.argval in code.co_freevars:
            return True
    return any(_is_untraceable(each) for each in code.co_consts if isinstance(each, CodeType))
