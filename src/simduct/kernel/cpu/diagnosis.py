"""Reduces Numba's message for a failed compilation to the user's line and one reason."""

import linecache
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from simduct.core.errors import InputError
from simduct.core.formula import Formula
from simduct.kernel.binding import Binding
from simduct.kernel.cpu.formulas import argument_type
from simduct.kernel.cpu.freezer import Freezer
from simduct.kernel.cpu.semantics.operands import GLOBAL_WRITE, REFUSED

_REMEDY = (
    "Compiled functions can use numbers, NumPy arrays, math, and helpers written the same way. "
    "To run any Python, far more slowly, give compile=False to make, make_vec or Problem."
)
_NO_REASON = "Numba gives no reason, as when a list holds rows of integers and rows of floats"
_PLACE = re.compile(r'File "([^"]+)", line (\d+)|(?:at|from) (\S+) \((\d+)')
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_REASONS = {
    rf".*{REFUSED}(.+)": "{0}",
    r"Cannot modify readonly|>>> (?:static_)?setitem\((?:readonly|(?:Uni)?Tuple|Record)"
    r"|Unknown attribute '(?:append|extend|insert|pop|remove|clear|update|fill)' of type "
    r"(?:readonly|(?:Uni)?Tuple|Record)": GLOBAL_WRITE,
    r"scipy .* is required": "linear algebra needs SciPy (pip install scipy)",
    r"Untyped global name '(\w+?)_?'.*<class 'dict'>": (
        '"{0}" is a dictionary, and one can only map names to numbers; use a list or an array'
    ),
    r">>> getitem\(.*(?:, float64|Tuple\(float64 x \d+\))\)\s": (
        "every signal is a float, so index with int(...)"
    ),
    r"Untyped global name '(\w+?)_?'": '"{0}" is not a number, an array or a plain function',
    r"Unknown attribute '(\w+)' of type Module": '"{0}" is not available in compiled code',
    r"Use of unsupported NumPy function '([\w.]+)'": "{0} is not available in compiled code",
    r"Cannot determine Numba type of <class '([\w.]+)'>": "it uses an object of the type {0}",
    r"non-precise type pyobject": "it uses an object that is not a number or an array",
    r"Can't unify return type": "it returns different kinds of value in different places",
    r"Cannot unify (.+) and (.+) for '(\w+)": '"{2}" is first {0} and then {1}',
    r"unsupported opcode \(IMPORT_NAME\)": "it imports inside the function, not at the file's top",
    r"yield in a closure": "it has a generator expression; put that in square brackets",
    r"found for signature:\s+>>> (.+)": "there is no compiled form of {0}",
}


def refuse_uncompilable(freezer: Freezer, binding: Binding, formulas: Iterable[Formula]) -> None:
    """Compile the user's functions one by one, and raise for the first that fails."""
    for formula in formulas:
        kinds = tuple(map(argument_type, binding.argument_shapes(formula)))
        dispatcher = freezer.formulas[formula]
        try:
            dispatcher.compile(kinds)
        except Exception as own:
            raise _describe(formula, _COLOUR.sub("", str(own)), freezer.files) from None


def explain_unstorable(error: Exception) -> InputError:
    """Return the error for a function that compiles, but whose result cannot be stored."""
    reason = reason_of(error)
    return InputError(
        f"A function's result cannot be stored: {reason}. Return floats, and for a signal with "
        "a shape an array, or a tuple of nothing but floats."
    )


def reason_of(error: Exception) -> str:
    """Return the reason in one of Numba's errors, as a clause."""
    return _reason(_COLOUR.sub("", str(error)))


def _describe(formula: Formula, message: str, files: Collection[str]) -> InputError:
    where = formula.place
    own = {Path(file).resolve(): file for file in files}
    for match in _PLACE.finditer(message):  # The innermost place comes first.
        if file := own.get(Path(match[1] or match[3]).resolve()):
            number = int(match[2] or match[4])
            where = f"\n  {file}, line {number}\n    {linecache.getline(file, number).strip()}"
            break
    return InputError(f"{formula.label} cannot be compiled: {_reason(message)}.{where}\n{_REMEDY}")


def _reason(message: str) -> str:
    for pattern, reason in _REASONS.items():
        if match := re.search(pattern, message):
            return reason.format(*match.groups())
    lines = (line.strip() for line in message.splitlines())
    first = next((line for line in lines if line and not line.startswith("Failed in")), "")
    return first.partition(" Raised from")[0][:200].rstrip(".") or _NO_REASON
