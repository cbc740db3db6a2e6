"""Prepares ordinary Python functions for Numba, and fingerprints all that they depend on.

Numba compiles only functions that were decorated, and its cache notices only edits to the file of
the outermost one. So each function is copied here, with every name that it uses replaced by a
frozen value or by such a copy, and the same walk feeds a hash. What the walk cannot see into is
passed on as it is, and then nothing is cached.
"""

import builtins
import dis
import hashlib
import inspect
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, is_dataclass
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

from simduct.core.errors import InputError
from simduct.core.formula import Formula
from simduct.core.source import Source
from simduct.engine.kernel.intrinsics import INLINED, REPLACEMENTS

_LIBRARIES = {"builtins", "cmath", "math", "numba", "numpy", "operator", "_operator"}
_STATEFUL = ("random.", "numpy.random.")
_LONGEST_TUPLE = 100
_LARGEST_EMBEDDED = 10**6  # Bytes. Numba refers to a larger array by its address.
_REPLACEMENTS = {id(plain): (n, fast) for n, (plain, fast) in enumerate(REPLACEMENTS.items())}


@dataclass(frozen=True)
class _Use:
    """A place where a function reads a name, and the attributes that it goes on to read."""

    attributes: tuple[str, ...]
    code: CodeType
    line: int | None

    def deeper(self) -> "_Use":
        return _Use(self.attributes[1:], self.code, self.line)

    def refuse(self, problem: str) -> InputError:
        place = f"{self.code.co_filename}, line {self.line}"
        return InputError(f'"{self.code.co_name}" {problem} See {place}.')


class Freezer:
    """Walks functions. `packed` are the formulas that return their one value in a tuple."""

    def __init__(self, packed: Collection[Formula] = ()) -> None:
        self.cacheable = True
        self.formulas: dict[Formula, Any] = {}
        self.files: set[str] = set()
        self._packed = packed
        self._hash = hashlib.sha256()
        self._seen: dict[FunctionType, tuple[int, Any]] = {}

    def note(self, *facts: object) -> None:
        self._hash.update(repr(facts).encode())

    def finish(self) -> str:
        """The fingerprint. It also goes into the copies' names, which become symbols in machine
        code, so that kernels that were cached by different processes cannot be confused."""
        fingerprint = self._hash.hexdigest()[:32]
        for _, dispatcher in self._seen.values():
            dispatcher.py_func.__qualname__ += f"_{fingerprint}"
        return fingerprint

    def freeze(self, value: Any, uses: Collection[_Use] = ()) -> Any:
        """What compiled code should see in place of `value`."""
        if replacement := _REPLACEMENTS.get(id(value)):
            self.note("replaced", replacement[0])
            return replacement[1]
        if isinstance(value, Formula):
            return self._formula(value)
        if _is_data(value):
            return self._data(value)
        if is_jitted(value):
            value = value.py_func
        home = _home(value)
        if uses and f"{home}.".startswith(_STATEFUL):
            raise next(iter(uses)).refuse(
                "draws random numbers of its own, which no seed could reproduce. Declare a "
                "distribution in the task's start instead, with every= to draw it again."
            )
        if uses and all(use.attributes for use in uses):
            return self._namespace(value, uses)
        if home.partition(".")[0] in _LIBRARIES and hasattr(value, "__name__"):
            self.note("library", home, value.__name__)
            return value
        if isinstance(value, FunctionType):
            return self._function(value)
        if is_dataclass(value) and _is_data(getattr(value, "__dict__", ...)):
            return self._data(vars(value))
        self.cacheable = False
        return value

    def _data(self, value: Any) -> Any:
        if isinstance(value, dict):  # Numba reads a record's fields by the same syntax.
            value = np.array([tuple(value.values())], [(k, type(v)) for k, v in value.items()])[0]
        if isinstance(value, list) and len(value) > _LONGEST_TUPLE and all(map(_is_number, value)):
            value = np.array(value)
        if isinstance(value, np.ndarray | np.generic):
            self.note(value.dtype, value.shape)
            self.cacheable &= value.nbytes <= _LARGEST_EMBEDDED
            self._hash.update(value.tobytes())
            return value.copy()
        if not isinstance(value, tuple | list):
            self.note(value)
            return value
        self.note("sequence", len(value), getattr(value, "_fields", None))
        if not hasattr(value, "_fields") and {type(each) for each in value} == {int, float}:
            value = [float(each) for each in value]  # Only a tuple of one type can be indexed.
        items = [self.freeze(each) for each in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)

    def _namespace(self, value: Any, uses: Collection[_Use]) -> ModuleType:
        """A module, class or object, reduced to the attributes that are read from it."""
        frozen = ModuleType(getattr(value, "__name__", type(value).__name__))
        by_attribute = defaultdict(list)
        for use in uses:
            by_attribute[use.attributes[0]].append(use.deeper())
        for attribute, deeper in by_attribute.items():
            if not hasattr(value, attribute):
                raise deeper[0].refuse(f'reads "{attribute}", which {frozen.__name__} lacks.')
            self.note("attribute", attribute)
            setattr(frozen, attribute, self.freeze(getattr(value, attribute), deeper))
        return frozen

    def _formula(self, formula: Formula) -> Any:
        """Its function with the constants filled in, taking and returning what a call does."""
        if formula not in self.formulas:
            function = formula.function
            if formula.constants or formula in self._packed:
                source = Source(function=function)
                values = {name: f"s{index}" for index, name in enumerate(formula.reads)}
                header = f"def formula({', '.join(values.values())}):"
                values |= {n: source.define(f"{n}_", c) for n, c in formula.constants.items()}
                arguments = ", ".join(values[n] for n in inspect.signature(function).parameters)
                with source.block(header):
                    source.line(f"return function({arguments}){'[0]' * (formula in self._packed)}")
                function = source.run()["formula"]
            if not isinstance(function, FunctionType) and not is_jitted(function):
                raise InputError(
                    f"{formula.label} is a {type(function).__name__}, and only a plain function "
                    "can be compiled. Call it from one, or pass compile=False."
                )
            self.formulas[formula] = self.freeze(function)
        self.note("formula", list(self.formulas).index(formula))
        return self.formulas[formula]

    def _function(self, function: FunctionType) -> Any:
        if function in self._seen:
            self.note("again", self._seen[function][0])
            return self._seen[function][1]
        code = function.__code__
        self.note("function", *_facts(code))
        names: dict[str, Any] = {"__name__": __name__, "__builtins__": builtins}
        cells = {name: CellType() for name in code.co_freevars}
        # Numba mishandles keyword-only arguments, so in the copy they are ordinary ones.
        arguments = code.co_argcount + code.co_kwonlyargcount
        plain = code.replace(co_argcount=arguments, co_kwonlyargcount=0)
        copy = FunctionType(plain, names, function.__name__, None, tuple(cells.values()))
        by_keyword = function.__kwdefaults__ or {}
        defaults = [by_keyword.get(name) for name in code.co_varnames[code.co_argcount : arguments]]
        copy.__defaults__ = tuple(map(self.freeze, [*(function.__defaults__ or ()), *defaults]))

        ours = function.__module__.startswith(("simduct.engine.", "simduct.core.source"))
        if not ours:
            self.files.add(code.co_filename)
        options = {**INLINED, "error_model": "numpy", "boundscheck": not ours}
        self._seen[function] = len(self._seen), numba.njit(**options)(copy)

        uses = defaultdict(list)
        for name, use in _uses(code, code.co_freevars):
            uses[name].append(use)
        enclosed = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, places in uses.items():
            self.note("name", name)
            if name in cells:
                cells[name].cell_contents = self.freeze(enclosed[name].cell_contents, places)
            elif name in function.__globals__:
                names[name] = self.freeze(function.__globals__[name], places)
            elif not hasattr(builtins, name):
                raise places[0].refuse(
                    f'uses "{name}", which is not defined. To read a signal, add it as an argument.'
                )
        return self._seen[function][1]


def _is_data(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    if isinstance(value, dict):
        entries = value.items()
        return bool(value) and all(type(k) is str and _is_number(v) for k, v in entries)
    return value is None or _is_number(value) or isinstance(value, str | bytes | tuple | list)


def _is_number(value: object) -> bool:
    return type(value) in (bool, int, float, complex) or isinstance(value, np.number | np.bool_)


def _home(value: object) -> str:
    """The module that `value` is or comes from."""
    if isinstance(value, ModuleType):
        return value.__name__
    if inspect.isroutine(value) and (owner := getattr(value, "__self__", None)) is not None:
        return _home(owner)
    return getattr(value, "__module__", None) or ""


def _facts(code: CodeType) -> Iterator[object]:
    """What determines a function's behaviour: not its file, comments or line numbers."""
    yield code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames, code.co_freevars
    yield code.co_argcount, code.co_kwonlyargcount
    for constant in code.co_consts:
        yield tuple(_facts(constant)) if isinstance(constant, CodeType) else constant


def _uses(code: CodeType, enclosed: Collection[str]) -> Iterator[tuple[str, _Use]]:
    """Each global or `enclosed` name that `code` reads, in nested functions too."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opname == "LOAD_GLOBAL" or (
            step.opname == "LOAD_DEREF" and step.argval in enclosed
        ):
            stop = index + 1
            while steps[stop].opname in ("LOAD_ATTR", "LOAD_METHOD"):
                stop += 1
            attributes = tuple(each.argval for each in steps[index + 1 : stop])
            yield step.argval, _Use(attributes, code, step.positions and step.positions.lineno)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _uses(constant, set(enclosed) & set(constant.co_freevars))
