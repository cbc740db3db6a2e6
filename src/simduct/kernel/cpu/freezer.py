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

import numpy as np
from numba.extending import is_jitted

from simduct.core.errors import InputError
from simduct.core.formula import Formula
from simduct.core.source_writer import SourceWriter
from simduct.kernel.cpu.intermediate import inlined
from simduct.kernel.cpu.semantics.operands import GLOBAL_WRITE
from simduct.kernel.cpu.semantics.substitutes import substitute
from simduct.kernel.cpu.semantics.translation import Translation, line_numbers

_LIBRARIES = {"builtins", "cmath", "math", "numba", "numpy", "operator", "_operator", "_functools"}
_SUBSTITUTES = substitute.__module__
_STATEFUL = ("random.", "numpy.random.")
_LONGEST_TUPLE = 100
_LARGEST_EMBEDDED = 10**6  # Bytes. Numba refers to a larger array by its address.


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
    """Copies functions for Numba, with the present values of all that they read, and hashes both.

    Users' functions are compiled through `translation`, which gives them Python's meaning.
    """

    def __init__(self) -> None:
        self.cacheable = True
        self.formulas: dict[Formula, Any] = {}
        self.files: set[str] = set()
        self.translation = Translation()
        self._frozen: list[object] = []  # The translation knows them by their ids.
        self._hash = hashlib.sha256()
        self._seen: dict[FunctionType, tuple[int, Any]] = {}

    def add_to_hash(self, *facts: object) -> None:
        self._hash.update(repr(facts).encode())

    def finish(self) -> str:
        """Return the fingerprint of all that was frozen."""
        return self._hash.hexdigest()[:32]

    def freeze(self, value: Any, uses: Collection[_Use] = ()) -> Any:
        """Return what compiled code should see in place of `value`, which is read at `uses`."""
        if isinstance(value, Formula):
            return self._formula(value)
        if _is_data(value):
            return self._data(value, uses)
        value = substitute(value, [use.code for use in uses])
        if is_jitted(value):
            value = value.py_func
        module = _module_of(value)
        if uses and f"{module}.".startswith(_STATEFUL):
            raise next(iter(uses)).refuse(
                "draws random numbers of its own, which no seed could reproduce. Declare a "
                "distribution in the task's start instead, with every= to draw it again."
            )
        if uses and all(use.attributes for use in uses):
            return self._namespace(value, uses)
        if module.partition(".")[0] in _LIBRARIES and hasattr(value, "__name__"):
            self.add_to_hash("library", module, value.__name__)
            return value
        if isinstance(value, FunctionType):
            return self._function(value)
        if is_dataclass(value) and _is_data(getattr(value, "__dict__", ...)):
            return self._data(vars(value), uses)
        self.cacheable = False
        return value

    def _data(self, value: Any, uses: Collection[_Use]) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return self._array(value, uses)
        if not isinstance(value, dict | tuple | list):
            self.add_to_hash(value)
            return value
        items = list(value.values() if isinstance(value, dict) else value)
        kinds = [type(item) for item in items]
        type_names = [kind.__name__ for kind in (type(value), *kinds)]
        self.add_to_hash("container", type_names, getattr(value, "_fields", None))
        # Among floats, an integer is held as one.
        bits = 53 if float in kinds and not isinstance(value, dict) else 63
        if any(type(item) is int and abs(item) >= 2**bits for item in items):
            raise _refusal(uses, f"reads an integer of over {bits} bits. Write that as a float.")
        if isinstance(value, dict):  # Numba reads a record's fields by the same syntax.
            frozen = self._array(np.array([tuple(items)], list(zip(value, kinds, strict=True)))[0])
        elif hasattr(value, "_fields"):
            frozen = type(value)(*(self._item(item, uses) for item in items))
        elif len(items) > _LONGEST_TUPLE and all(map(_is_number, items)):
            frozen = self._array(np.array(items))
        elif set(kinds) == {int, float}:  # Only a tuple of one type can be indexed by a variable.
            self.add_to_hash(items)
            frozen = tuple(map(float, items))
        else:
            frozen = tuple(self._item(item, uses) for item in items)
        self._frozen.append(frozen)
        self.translation.originals[id(frozen)] = value
        return frozen

    def _item(self, item: Any, uses: Collection[_Use]) -> Any:
        return self._data(item, uses) if _is_data(item) else self.freeze(item)

    def _array(self, array: Any, uses: Collection[_Use] = ()) -> Any:
        if isinstance(array, np.ndarray) and type(array) not in (np.ndarray, np.memmap):
            raise _refusal(
                uses,
                f"reads a {type(array).__name__}, whose operators differ from those of an array. "
                "Convert it with np.asarray, and write a matrix product with @.",
            )
        self.add_to_hash(array.dtype, array.shape)
        self.cacheable &= array.nbytes <= _LARGEST_EMBEDDED
        self._hash.update(array.tobytes())
        if isinstance(array, np.generic):
            return array.copy()
        frozen = np.array(array, order="C")
        frozen.flags.writeable = False  # Numba then refuses a write to it.
        return frozen

    def _namespace(self, value: Any, uses: Collection[_Use]) -> ModuleType:
        """Return a stand-in for a module, class or object, with only the attributes in use."""
        frozen = ModuleType(getattr(value, "__name__", type(value).__name__))
        by_attribute = defaultdict(list)
        for use in uses:
            by_attribute[use.attributes[0]].append(use.deeper())
        for attribute, deeper in by_attribute.items():
            if not hasattr(value, attribute):
                raise deeper[0].refuse(f'reads "{attribute}", which {frozen.__name__} lacks.')
            self.add_to_hash("attribute", attribute)
            setattr(frozen, attribute, self.freeze(getattr(value, attribute), deeper))
        return frozen

    def _formula(self, formula: Formula) -> Any:
        """Return the dispatcher for a formula's function, with its constants filled in."""
        if formula not in self.formulas:
            function = formula.function
            if formula.constants:
                source = SourceWriter(function=function, __name__=None)  # It counts as the user's.
                values = {name: f"s{index}" for index, name in enumerate(formula.reads)}
                header = f"def formula({', '.join(values.values())}):"
                values |= {n: source.define(f"{n}_", c) for n, c in formula.constants.items()}
                arguments = ", ".join(values[n] for n in inspect.signature(function).parameters)
                with source.block(header):
                    source.line(f"return function({arguments})")
                function = source.run()["formula"]
            if not isinstance(function, FunctionType) and not is_jitted(function):
                raise InputError(
                    f"{formula.label} is a {type(function).__name__}, and only a plain function "
                    "can be compiled. Call it from one, or pass compile=False."
                )
            shapes = list(formula.returns.values())
            self.add_to_hash("results", shapes)
            dimensions = len(shapes[0]) if len(shapes) == 1 else None
            try:
                frozen = self.freeze(function)
            except _UnplacedError as error:
                raise InputError(f"{formula.label} {error}{formula.place}") from None
            self.formulas[formula] = self.translation.entry(frozen, dimensions)
        self.add_to_hash("formula", list(self.formulas).index(formula))
        return self.formulas[formula]

    def _function(self, function: FunctionType) -> Any:
        if function in self._seen:
            self.add_to_hash("again", self._seen[function][0])
            return self._seen[function][1]
        code = function.__code__
        self.add_to_hash("function", *_behaviour(code))
        names: dict[str, Any] = {"__name__": __name__, "__builtins__": builtins}
        cells = {name: CellType() for name in code.co_freevars}
        # Numba mishandles keyword-only arguments, so in the copy they are ordinary ones.
        if code.co_kwonlyargcount and code.co_flags & inspect.CO_VARARGS:
            raise _Use((), code, code.co_firstlineno).refuse(
                "cannot be compiled: it has arguments after a starred one. Pass a tuple instead."
            )
        arguments = code.co_argcount + code.co_kwonlyargcount
        plain = code.replace(co_argcount=arguments, co_kwonlyargcount=0)
        copy = FunctionType(plain, names, function.__name__, None, tuple(cells.values()))
        by_keyword = function.__kwdefaults__ or {}
        defaults = [by_keyword.get(name) for name in code.co_varnames[code.co_argcount : arguments]]
        copy.__defaults__ = tuple(map(self.freeze, [*(function.__defaults__ or ()), *defaults]))

        if _is_ours(function):
            dispatcher = inlined(copy)
        else:
            _refuse_assignments(code, code.co_freevars)
            if _module_of(function) != _SUBSTITUTES:
                self.files.add(code.co_filename)
            numbers = list(line_numbers(code))  # A stop's code tells its line by its rank.
            self.add_to_hash("lines", np.unique(numbers, return_inverse=True)[1].tolist())
            dispatcher = self.translation.adopt(copy)
        self._seen[function] = len(self._seen), dispatcher

        uses = defaultdict(list)
        for name, use in _uses(code, code.co_freevars):
            uses[name].append(use)
        enclosed = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, places in uses.items():
            self.add_to_hash("name", name)
            if name in cells:
                cells[name].cell_contents = self.freeze(enclosed[name].cell_contents, places)
            elif name in function.__globals__:
                names[name] = self.freeze(function.__globals__[name], places)
            elif name in ("all", "any"):  # These have substitutes.
                names[name] = self.freeze(getattr(builtins, name), places)
            elif not hasattr(builtins, name):
                raise places[0].refuse(
                    f'uses "{name}", which is not defined. To read a signal, add it as an argument.'
                )
        return self._seen[function][1]


class _UnplacedError(InputError):
    """A refusal of a default argument's value, for which there is no line that reads it."""


def _refusal(uses: Collection[_Use], problem: str) -> InputError:
    return next(iter(uses)).refuse(problem) if uses else _UnplacedError(problem)


def _refuse_assignments(code: CodeType, enclosed: Collection[str]) -> None:
    """Refuse assignments to globals, attributes and `enclosed` names, which Numba may drop."""
    for step in dis.get_instructions(code):
        nonlocal_write = step.opname == "STORE_DEREF" and step.argval in enclosed
        if nonlocal_write or step.opname in ("STORE_GLOBAL", "STORE_ATTR"):
            use = _Use((), code, step.positions and step.positions.lineno)
            raise use.refuse(f"cannot be compiled: {GLOBAL_WRITE}.")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _refuse_assignments(constant, set(enclosed) & set(constant.co_freevars))


def _is_ours(function: FunctionType) -> bool:
    """Return whether a function was generated or is the kernel's, and so has Numba's semantics."""
    module, ours = _module_of(function), ("simduct.kernel.", "simduct.core.source_writer")
    return module.startswith(ours) and module != _SUBSTITUTES


def _is_data(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    if isinstance(value, dict):
        entries = value.items()
        return bool(value) and all(type(k) is str and _is_number(v) for k, v in entries)
    return value is None or _is_number(value) or isinstance(value, str | bytes | tuple | list)


def _is_number(value: object) -> bool:
    return type(value) in (bool, int, float, complex) or isinstance(value, np.number | np.bool_)


def _module_of(value: object) -> str:
    """Return the name of the module that `value` is or comes from."""
    if isinstance(value, ModuleType):
        return value.__name__
    if inspect.isroutine(value) and (owner := getattr(value, "__self__", None)) is not None:
        return _module_of(owner)
    return getattr(value, "__module__", None) or ""


def _behaviour(code: CodeType) -> Iterator[object]:
    """Yield what determines a function's behaviour: not its file, comments or line numbers."""
    yield code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames, code.co_freevars
    yield code.co_argcount, code.co_kwonlyargcount
    for constant in code.co_consts:
        yield tuple(_behaviour(constant)) if isinstance(constant, CodeType) else constant


def _uses(code: CodeType, enclosed: Collection[str]) -> Iterator[tuple[str, _Use]]:
    """Yield each global or `enclosed` name that `code` reads, in nested functions too."""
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
