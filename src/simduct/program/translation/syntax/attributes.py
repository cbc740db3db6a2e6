"""Reads the attributes of modules and of a user's objects, without running the user's code."""

import enum
import functools
import inspect
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType

from simduct.program.translation.library import methods
from simduct.program.translation.state.objects import Object, described
from simduct.program.translation.state.refusal import Refusal
from simduct.program.translation.state.state import State

_ABSENT = object()


def attribute(state: State, thing: Object, name: str) -> Object:
    """Return `thing.name`. A property is inlined, as any other function is."""
    if methods.has_known_attributes(thing):
        return methods.attribute(state, thing, name)
    if thing is None:
        state.fail("AttributeError")
    if isinstance(thing, ModuleType) or (
        isinstance(thing, enum.Enum) and name in ("name", "value")
    ):
        found = getattr(thing, name, _ABSENT)
    else:
        found = _of_object(state, thing, name)
    if found is _ABSENT:
        raise Refusal(f'reads "{name}" of {described(thing)}, which is no plain attribute of it')
    state.name(found, name)
    return found


def _of_object(state: State, thing: Object, name: str) -> Object:
    if isinstance(inspect.getattr_static(type(thing), "__getattribute__"), FunctionType):
        return _ABSENT
    if isinstance(thing, enum.EnumType) and name in thing.__members__:
        return thing.__members__[name]
    found = inspect.getattr_static(thing, name, _ABSENT)
    if isinstance(found, property | functools.cached_property) and not isinstance(thing, type):
        return state.call(found.fget if isinstance(found, property) else found.func, [thing], {})
    if not hasattr(type(found), "__get__") or _is_own(thing, name, found):
        return found
    # These descriptors, and those of built-in types, only bind a function or read a field.
    plain = FunctionType, staticmethod, classmethod, MemberDescriptorType, GetSetDescriptorType
    is_builtin = not isinstance(inspect.getattr_static(type(found), "__get__"), FunctionType)
    if isinstance(found, plain) or is_builtin:
        return getattr(thing, name)
    return found if hasattr(found, "py_func") and isinstance(thing, type) else _ABSENT


def _is_own(thing: Object, name: str, found: Object) -> bool:
    """Return whether an instance holds an attribute itself, so that it is not bound."""
    return not isinstance(thing, type) and getattr(thing, "__dict__", {}).get(name) is found
