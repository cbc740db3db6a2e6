"""Translates a formula into a program."""

import warnings
from collections.abc import Mapping

import numpy as np

from simduct.core.errors import InputError
from simduct.core.formula import Formula
from simduct.core.values import Shape
from simduct.program.builder import TooLargeError
from simduct.program.program import Program
from simduct.program.translation.library.iteration import iterate
from simduct.program.translation.library.numpy_shapes import shape_of
from simduct.program.translation.state.heap import ARRAYS, SEQUENCES
from simduct.program.translation.state.objects import FLOAT, Complex, Numbers, Object, described
from simduct.program.translation.state.refusal import MOST_OPERATIONS, Refusal
from simduct.program.translation.state.state import PathEnded, State
from simduct.program.translation.syntax.calls import call
from simduct.program.translation.syntax.source import base_name

SUCCEEDED = "(succeeded)"  # No signal can have this name.


class UntranslatableError(InputError):
    """A function uses something that a program cannot hold. The message names it and its line."""


def translate(formula: Formula, shapes: Mapping[str, Shape]) -> Program:
    """Return the program of a formula whose arguments have the given shapes.

    It has an input for each of `formula.reads`, and a real output for each of `formula.returns`.
    The boolean output `SUCCEEDED` is false where the function would have raised an exception, and
    the other outputs then mean nothing. It leaves out the checks that only an input could fail
    which is NaN or beyond `bounds.LARGEST_INPUT`, so the caller must check the inputs for both.

    Raises:
        UntranslatableError: For any function that cannot be translated. Nothing else is raised.
    """
    state = State(call)
    code = getattr(getattr(formula.function, "py_func", formula.function), "__code__", None)
    state.place = f"{base_name(code)}, line {code.co_firstlineno}" if code else ""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return _program(state, formula, shapes)
    except Exception as error:
        refusal = _as_refusal(state, error)
        place = refusal.place or state.place
        message = f"{formula.label} {refusal.phrase}{f' ({place})' if place else ''}."
        raise UntranslatableError(message) from error


def _as_refusal(state: State, error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, PathEnded):
        return Refusal(f"always raises {state.last_failure[0]}", state.last_failure[1])
    if isinstance(error, TooLargeError):
        return Refusal(f"needs more than {MOST_OPERATIONS:,} operations")
    if isinstance(error, RecursionError):
        return Refusal("is nested too deeply")
    detail = str(error).strip().rstrip(".") if isinstance(error, ValueError) else ""
    return Refusal(f"does something that cannot be translated: {detail or type(error).__name__}")


def _program(state: State, formula: Formula, shapes: Mapping[str, Shape]) -> Program:
    arguments = {name: _argument(state, name, tuple(shapes[name])) for name in formula.reads}
    for name, constant in formula.constants.items():
        state.name(constant, name)
    if formula.constants:
        result = state.call(formula.function, [], {**arguments, **formula.constants})
    else:
        result = state.call(formula.function, list(arguments.values()), {})
    results = state.distribute(lambda each: _results(state, formula.returns, each), result)
    outputs = {name: state.real(each) for name, each in zip(formula.returns, results, strict=True)}
    state.require_small()
    return state.code.program({**outputs, SUCCEEDED: state.succeeded()})


def _argument(state: State, name: str, shape: Shape) -> Object:
    argument = state.result(Numbers(state.code.input(name, shape), FLOAT, not shape))
    if shape:
        argument.store.owner = f'its argument "{name}"; copy it first'
    return argument


def _results(state: State, returns: Mapping[str, Shape], result: Object) -> tuple[Object, ...]:
    """Return an object for each result, by the rules of `Formula.checked`."""
    is_sequence = isinstance(result, SEQUENCES) or (isinstance(result, ARRAYS) and result.shape)
    items = [result]
    if len(returns) == 1:
        if is_sequence and state.call(len, [result], {}) == 1:
            (inner,) = iterate(state, result)
            items = [inner] if [shape_of(state, inner)] == list(returns.values()) else items
    elif result is None:
        state.fail("an error, because it returns None")
    elif not is_sequence or len(items := list(iterate(state, result))) != len(returns):
        raise Refusal(f"does not return {len(returns)} values")
    return tuple(
        state.distribute(lambda each, due=due: _checked(state, each, *due), item)
        for item, due in zip(items, returns.items(), strict=True)
    )


def _checked(state: State, result: Object, name: str, shape: Shape) -> Object:
    if result is None or isinstance(result, Complex | complex):
        state.fail(f"an error, because it returns {described(result)}")
    value = state.real(result)
    if value.shape != shape:
        raise Refusal(f'returns the shape {value.shape} for "{name}", which has the shape {shape}')
    return state.result(Numbers(value, FLOAT))
