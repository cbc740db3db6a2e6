"""Calls an object of any kind. A user's function is inlined."""

import ast
import dataclasses
import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from types import FunctionType, MethodType

import numpy as np

from simduct.program.translation.library.dispatch import call_known, is_known, title
from simduct.program.translation.state.objects import Choice, LocalDict, Object, Store
from simduct.program.translation.state.refusal import MOST_CALL_DEPTH, Refusal
from simduct.program.translation.state.state import Exit, State
from simduct.program.translation.syntax.expressions import Expressions
from simduct.program.translation.syntax.scopes import Closure, Scope, local_names
from simduct.program.translation.syntax.source import definition_of
from simduct.program.translation.syntax.statements import Statements

_LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "numba", "pandas", "torch"}


def call(
    state: State, function: Object, arguments: Sequence[Object], keywords: Mapping[str, Object]
) -> Object:
    """Return what `function(*arguments, **keywords)` gives."""
    if isinstance(function, Choice):
        return state.distribute(lambda each: call(state, each, arguments, keywords), function)
    if isinstance(function, Closure):
        return _inline(state, function, arguments, keywords)
    if is_known(function):
        return call_known(state, function, arguments, keywords)
    if function is functools.partial:
        return functools.partial(_call_later, *arguments, **keywords)
    if function is _call_later:
        return call(state, arguments[0], arguments[1:], keywords)
    if type(function) is functools.partial:
        given = [*function.args, *arguments]
        return call(state, function.func, given, {**function.keywords, **keywords})
    if isinstance(function, np.poly1d):
        return call(state, np.polyval, [function.coeffs, *arguments], keywords)
    if _package(type(function)) == "numba" and hasattr(function, "py_func"):
        return call(state, function.py_func, arguments, keywords)
    if isinstance(function, type) and _only_holds_fields(function):
        return function(*arguments, **keywords)
    if isinstance(function, MethodType) and _is_users(function.__func__):
        return call(state, function.__func__, [function.__self__, *arguments], keywords)
    if _is_users(function):
        defaults = function.__defaults__ or (), function.__kwdefaults__ or {}
        closure = Closure(definition_of(function), function, None, *defaults)
        return _inline(state, closure, arguments, keywords)
    if _is_users(method := inspect.getattr_static(type(function), "__call__", None)):
        return call(state, method, [function, *arguments], keywords)
    raise Refusal(f"calls {title(function)}, which cannot be translated")


def _call_later() -> None:
    """Stands for the function of a `partial` that is made here, which may be any object."""


def _package(thing: object) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def _is_users(function: Object) -> bool:
    """Return whether an object is a Python function that is not part of a well-known library."""
    if not isinstance(function, FunctionType):
        return False
    # `functools.wraps` copies `__module__`, but not the globals.
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    loaded = getattr(sys.modules.get(str(function.__globals__.get("__name__"))), "__dict__", None)
    return package not in _LIBRARIES or loaded is not function.__globals__


def _only_holds_fields(kind: type) -> bool:
    """Return whether a class is a named tuple or dataclass whose constructor is all generated."""
    if issubclass(kind, tuple):
        maker = next(each for each in kind.__mro__ if "__new__" in vars(each))
        return "_fields" in vars(maker) and kind.__init__ is object.__init__
    if not dataclasses.is_dataclass(kind) or hasattr(kind, "__post_init__"):
        return False
    code = getattr(kind.__init__, "__code__", None)
    is_generated = code is not None and code.co_filename == "<string>"
    has_factory = any(
        each.default_factory is not dataclasses.MISSING for each in dataclasses.fields(kind)
    )
    is_frozen = kind.__dataclass_params__.frozen  # type: ignore[attr-defined]
    held = (inspect.getattr_static(kind, each.name, None) for each in dataclasses.fields(kind))
    has_setter = not (is_frozen or kind.__setattr__ is object.__setattr__) or any(
        hasattr(each, "__set__") and not inspect.ismemberdescriptor(each) for each in held
    )
    return is_generated and not (has_factory or has_setter) and kind.__new__ is object.__new__


def _inline(
    state: State, closure: Closure, arguments: Sequence[Object], keywords: Mapping[str, Object]
) -> Object:
    definition, place = closure.definition, state.place
    state.count_iteration()
    if state.call_depth >= MOST_CALL_DEPTH:
        raise Refusal(f"nests calls more than {MOST_CALL_DEPTH} deep")
    scope = Scope(closure.function, local_names(definition), closure.outer)
    for name, thing in _bound(closure, arguments, keywords).items():
        scope.write(state, name, thing)

    def run(returns: list[Exit]) -> Object:
        if isinstance(definition, ast.Lambda):
            return Expressions(state, scope).evaluate(definition.body)
        Statements(state, scope, returns).run(definition.body)
        return None

    state.call_depth += 1
    try:
        result = state.block(run, scope.ended)
    finally:
        state.call_depth -= 1
    state.place = place
    return result


def _bound(
    closure: Closure, arguments: Sequence[Object], keywords: Mapping[str, Object]
) -> dict[str, Object]:
    """Return the object for each parameter."""
    declared = closure.definition.args
    positional = [each.arg for each in (*declared.posonlyargs, *declared.args)]
    by_keyword = [each.arg for each in (*declared.args, *declared.kwonlyargs)]
    given = dict(zip(positional, arguments, strict=False))
    named = {name: each for name, each in keywords.items() if name in by_keyword}
    others = {name: each for name, each in keywords.items() if name not in by_keyword}
    defaults = dict(zip(reversed(positional), reversed(closure.defaults), strict=False))
    bound = {**defaults, **closure.keyword_defaults, **given, **named}
    if (
        given.keys() & named.keys()
        or bound.keys() != {*positional, *by_keyword}
        or (len(arguments) > len(positional) and not declared.vararg)
        or (others and not declared.kwarg)
    ):
        name = getattr(closure.definition, "name", "a lambda")
        raise Refusal(f"calls {name} with arguments that it does not take")
    if declared.vararg:
        bound[declared.vararg.arg] = tuple(arguments[len(positional) :])
    if declared.kwarg:
        bound[declared.kwarg.arg] = LocalDict(Store(others))
    return bound
