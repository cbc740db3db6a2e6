"""A digest of what a task, a model or an environment does, to tell later whether that has changed.

A fingerprint is stored with data, so it must come out the same on another machine, at another path
and after an edit to a comment. In that it differs from the freezer's digest, which keys a cache of
machine code and follows bytecode.

The walk visits values, and goes from a function to all that it refers to. It stops at installed
libraries, which count by their version, and at simduct's own classes, which count by their name. A
class can say what counts of its objects with a `simduct.core.identity.Identity`.
"""

import contextlib
import dataclasses
import enum
import functools
import hashlib
import importlib.metadata
import inspect
import numbers
import re
import sys
from collections import deque
from collections.abc import Callable, Collection, Mapping
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import unescape

import numpy as np

from simduct.core.identity import Identity
from simduct.core.values import Array
from simduct.io.files import is_installed
from simduct.io.syntax import names_in, wording

# The bits that count of a float's 53. The last few of a computed constant differ between machines.
_BITS = 40
_DEEPEST = 60  # The limit of nested objects. Python's stack would not hold many more.
_UNVERSIONED = {*sys.stdlib_module_names, "numba", "numpy"}  # Their results do not change.
# These packages hold only the names that have been used so far.
_LAZY = ("simduct", "simduct.live", "simduct.tasks")
MODEL_KIND = "kind of model"
"""The name of a model's class, kept beside its fingerprint. It is comparable across revisions."""
_NO_IDENTITY = Identity()
_MARKUP = re.compile(r'\s*[<>"]\s*')


def fingerprint(value: object) -> str:
    """Return 16 hexadecimal digits that identify `value`, followed by "-REVISION" if it has one."""
    walk = _Walk()
    walk.visit(value)
    return walk.hash.hexdigest()[:16] + (f"-{walk.revision}" if walk.revision else "")


def changed_parts(then: Mapping[str, str] | None, now: Mapping[str, str] | None) -> list[str]:
    """Return the parts, such as "task" or "model", whose fingerprints show a change."""
    unknown = incomparable_parts(then, now)
    return [part for part, old, new in _pairs(then, now) if old != new and part not in unknown]


def incomparable_parts(then: Mapping[str, str] | None, now: Mapping[str, str] | None) -> list[str]:
    """Return the parts whose earlier fingerprint is of a lower revision, and so says nothing."""
    if then and now and then.get(MODEL_KIND) not in (None, now.get(MODEL_KIND)):
        return []  # The revisions differ because another kind of model has taken its place.
    return [part for part, old, new in _pairs(then, now) if _revision(old) < _revision(new)]


def _revision(digest: str) -> int:
    suffix = str(digest).partition("-")[2]
    return int(suffix) if suffix.isdecimal() else 0


def _pairs(
    then: Mapping[str, str] | None, now: Mapping[str, str] | None
) -> list[tuple[str, str, str]]:
    then, now = then or {}, now or {}
    return [(part, then[part], now[part]) for part in now if part in then and part != MODEL_KIND]


def xml_pieces(text: str) -> list[str]:
    """Return XML in pieces, without its indentation, and with each path as a string of its own."""
    pieces = _MARKUP.split(text.strip())
    return [path if _names_file(path := unescape(each)) else each for each in pieces]


def _mujoco_model(model: Any) -> object:
    """Return the numbers of a MuJoCo model, into which all of its files have been compiled."""
    return [
        {
            name: each
            for name in dir(part)
            if "path" not in name and isinstance(each := getattr(part, name), kinds)
        }
        for part, kinds in ((model, (np.ndarray,)), (model.opt, (np.ndarray, int, float)))
    ]


_LIBRARY_SUMMARIES: dict[str, Callable[[Any], object]] = {
    "functools.partial": lambda bound: (bound.func, bound.args, sorted(bound.keywords.items())),
    "mujoco._structs.MjModel": _mujoco_model,
    "torch.Tensor": lambda tensor: np.array(tensor.tolist()),
    "torch.nn.parameter.Parameter": lambda tensor: np.array(tensor.tolist()),
    "xml.etree.ElementTree.Element": lambda root: xml_pieces(ElementTree.tostring(root, "unicode")),
}
"""What counts of the types of other libraries whose attributes do not show their content."""


class _Walk:
    """Feeds a value, and all that it refers to, into one hash."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self._seen: dict[object, tuple[int, object]] = {}  # Holding a value keeps its id unique.
        self._depth = 0
        self.revision = 0

    def note(self, *facts: object) -> None:
        self.hash.update(repr(facts).encode(errors="replace"))

    def visit(self, value: Any, attributes: Collection[str] = ()) -> None:
        """Add a value to the hash.

        If it is a module, only its `attributes` count: those that the referring function reads of
        any object.
        """
        if isinstance(value, PurePath) or (isinstance(value, str) and _names_file(value)):
            self._file(Path(value))
        elif isinstance(value, enum.Enum):
            self.visit((value.name, value.value))
        elif isinstance(value, np.ndarray):
            self._array(value)
        elif isinstance(value, np.generic):
            self.visit(value.item())
        elif isinstance(value, float):
            self.note(float(_rounded(np.array(value))))
        elif isinstance(value, int):
            self.note(float(value) if abs(value) < 2**_BITS else value)  # So 2 is the same as 2.0.
        elif isinstance(value, str | bytes | numbers.Number | range | slice):
            self.note(value)
        # These are never recorded as seen, because Python may or may not share equal ones.
        elif isinstance(value, tuple | frozenset):
            self._collection(value)
        elif isinstance(value, np.dtype) or value is None:
            self.note(str(value))
        elif self._is_new(value, attributes if isinstance(value, ModuleType) else ()):
            self._depth += 1
            if self._depth < _DEEPEST:
                self._object(value, attributes)
            self._depth -= 1

    def _is_new(self, value: object, attributes: Collection[str]) -> bool:
        if (key := (id(value), *sorted(attributes))) in self._seen:
            self.note("again", self._seen[key][0])
            return False
        self._seen[key] = len(self._seen), value
        return True

    def _object(self, value: Any, attributes: Collection[str]) -> None:
        kind = type(value)
        self.revision = max(self.revision, *(_identity(base).revision for base in kind.__mro__))
        if (identity := _identity(kind)) is not _NO_IDENTITY:
            self._stated(value, identity)
        elif summary := _LIBRARY_SUMMARIES.get(f"{kind.__module__}.{kind.__qualname__}"):
            self.visit(summary(value))
        elif isinstance(value, Mapping | list | set | deque):
            self._collection(value)
        elif hasattr(kind, "to_numpy"):  # A table or a column.
            self._array(np.asarray(value.to_numpy()))
        elif isinstance(value, ModuleType):
            self._module(value, attributes)
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, MethodType):
            self.visit((value.__func__, value.__self__))
        elif isinstance(value, FunctionType) and not _is_library(value.__globals__.get("__name__")):
            self._function(value)
        elif isinstance(value, property):
            self.visit((value.fget, value.fset))
        elif isinstance(value, functools.cached_property):
            self.visit(value.func)
        elif wrapped := inspect.getattr_static(value, "__wrapped__", None):  # By njit, cache, ...
            self.visit(value.__wrapped__ if inspect.ismemberdescriptor(wrapped) else wrapped)
        elif inspect.isroutine(value) or isinstance(value, np.ufunc):
            self.note(getattr(value, "__name__", None), _version(getattr(value, "__module__", "")))
        else:
            self.visit(kind)
            if isinstance(value, SimpleNamespace) or _package(kind) not in _UNVERSIONED:
                self.visit(_state(value))

    def _stated(self, value: object, identity: Identity) -> None:
        """Hash an object whose class states what counts of it."""
        if identity.name != "" or _package(type(value)) != "simduct":
            self.visit(type(value))
        if identity.summary:
            self.visit(identity.summary(value))
            return
        self.visit({n: v for n, v in _state(value).items() if n not in identity.ignore})
        if isinstance(value, Mapping | list | set | deque):
            self._collection(value)

    def _collection(self, value: Collection[Any]) -> None:
        self.note("items", len(value))
        if isinstance(value, set | frozenset):
            self.note(sorted(map(fingerprint, value)))
            return
        for each in list(value.items() if isinstance(value, Mapping) else value):
            self.visit(each)

    def _array(self, array: Array) -> None:
        self.note(array.dtype.kind, array.shape)
        if array.dtype.kind in "biuf":
            self.hash.update(_rounded(array).astype("<f8").tobytes())
        else:
            self.visit(array.tolist())

    def _file(self, path: Path) -> None:
        """Add a file's content to the hash, and not its location."""
        self.note("path")
        with contextlib.suppress(OSError):
            if path.is_file():
                with path.open("rb") as stream:
                    self.note(hashlib.file_digest(stream, "sha256").hexdigest())

    def _function(self, function: FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        names, attributes = names_in(code)
        self.note(wording(code))
        self.visit((function.__defaults__, function.__kwdefaults__))
        known = {name: scope[name] for name in names & scope.keys() if not _is_special(name)}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It has not been assigned.
                known[name] = cell.cell_contents
        for name in sorted(known):
            self.visit(known[name], attributes)

    def _module(self, module: ModuleType, attributes: Collection[str]) -> None:
        if module.__name__ in _LAZY or _is_library(module.__name__):
            self.note(module.__name__, _version(module.__name__))
            return
        for name in sorted(vars(module).keys() & attributes):
            if not _is_special(name):
                self.visit(vars(module)[name], attributes)

    def _class(self, kind: type) -> None:
        if _package(kind) == "simduct" or _is_library(kind.__module__):
            self.note(_identity(kind).name or kind.__name__, _version(kind.__module__))
            return
        self.visit(kind.__bases__)
        for name, member in sorted(vars(kind).items()):
            if not _is_special(name) or _is_written(member):
                self.visit((name, member))


def _rounded(values: Array) -> Array:
    fractions, exponents = np.frexp(values.astype(np.float64))
    with np.errstate(over="ignore"):
        rounded = np.ldexp(np.rint(fractions * 2.0**_BITS), exponents - _BITS)
    return np.where(np.isnan(values), np.nan, rounded + 0.0)  # One NaN, and one zero.


def _state(value: object) -> dict[str, object]:
    """Return an object's attributes, without cached properties and unset options."""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if not _is_unset(value, field)]
    else:
        slots = inspect.getmembers_static(kind, inspect.ismemberdescriptor)
        names = [*getattr(value, "__dict__", ()), *(name for name, _ in slots)]
    return {
        name: getattr(value, name, None)
        for name in sorted(names)
        if not _is_special(name)
        and not isinstance(getattr(kind, name, None), functools.cached_property)
    }


def _is_unset(value: object, field: "dataclasses.Field[Any]") -> bool:
    """Return whether a field of one of simduct's dataclasses is left out of the fingerprint.

    A field at its default is left out, so that a later release can add options without changing the
    fingerprints of those who do not use them.
    """
    given, plain = getattr(value, field.name, None), None | bool | int | float | str
    if _package(type(value)) != "simduct":
        return False
    if not field.compare:  # It says how the value was written, and not what it means.
        return True
    usual = field.default_factory() if callable(field.default_factory) else field.default
    if all(isinstance(each, Mapping | list | tuple) for each in (given, usual)):
        return given is usual or not (given or usual)
    if dataclasses.is_dataclass(usual) and type(given) is type(usual):
        return given is usual or not (_state(given) or _state(usual))
    return given == usual if isinstance(given, plain) else given is usual


def _names_file(text: str) -> bool:
    with contextlib.suppress(OSError):  # It is too long for a path, or in a closed folder.
        return (path := Path(text)).is_absolute() and path.exists()
    return False


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_written(member: object) -> bool:
    """Return whether a class member is a function that the class's author wrote.

    The methods that a dataclass generates do not count, as they depend on the version of Python.
    """
    if not isinstance(member, FunctionType):
        return False
    code = inspect.unwrap(member).__code__
    return code.co_filename != "<string>" and not _is_library(member.__globals__.get("__name__"))


def _identity(kind: type) -> Identity:
    """Return the identity that a class states in its own body, or else `_NO_IDENTITY`."""
    stated = vars(kind).get("__identity__")
    return stated if isinstance(stated, Identity) else _NO_IDENTITY


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    loaded = sys.modules.get(module or "")
    places = getattr(loaded, "__file__", None) or next(iter(getattr(loaded, "__path__", ())), "")
    return package != "simduct" and (is_installed(places) or package in _UNVERSIONED)


@functools.cache
def _version(module: str | None) -> str | None:
    package = (module or "").partition(".")[0]
    if package in _UNVERSIONED or not _is_library(module):
        return None
    if isinstance(version := getattr(sys.modules.get(package), "__version__", None), str):
        return version
    names = importlib.metadata.packages_distributions().get(package, ())
    return " ".join(sorted(map(importlib.metadata.version, set(names))))
