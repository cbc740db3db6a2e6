"""Compiles the user's functions of one kernel, once for each combination of argument origins."""

import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from numba.core import compiler, ir, ssa, types
from numba.extending import is_jitted

from simduct.kernel.cpu.intermediate import inlined
from simduct.kernel.cpu.semantics.origins import Origin, OriginAnalysis, Origins, flat
from simduct.kernel.cpu.semantics.passes.comparisons import refuse_lists_compared_with_tuples
from simduct.kernel.cpu.semantics.passes.operations import OperationMarker
from simduct.kernel.cpu.semantics.passes.pipeline import PythonCompiler
from simduct.kernel.cpu.semantics.rules.selection import Result
from simduct.kernel.cpu.semantics.statements import assignments, fold_constants
from simduct.kernel.stops import REASONS_PER_LINE, SourceLine


@dataclass(eq=False)
class _Function:
    """A frozen copy of a user's function, and the stop code of each of its lines."""

    copy: FunctionType
    codes: Mapping[int, int]
    variants: dict[object, Any] = field(default_factory=dict)
    results: dict[tuple[Origins, ...], Origins] = field(default_factory=dict)


class Translation:
    """Makes Numba's dispatchers for users' functions.

    Attributes:
        lines: Every line of those functions. A stop's code holds its place here, counted from 1.
        originals: For the id of a frozen container, the user's own from which it was made.
    """

    def __init__(self) -> None:
        self.lines: list[SourceLine] = []
        self.originals: dict[int, Any] = {}
        self._functions: dict[Any, _Function] = {}

    def adopt(self, copy: FunctionType) -> Any:
        """Return the dispatcher for a frozen function whose callers are not known."""
        code, codes = copy.__code__, {}
        for number in sorted(set(line_numbers(code))):
            self.lines.append(SourceLine(code.co_name, code.co_filename, number))
            codes[number] = len(self.lines) * REASONS_PER_LINE
        return self._register(_Function(copy, codes))

    def entry(self, dispatcher: Any, dimensions: int | None) -> Any:
        """Return the version of a function that the loop calls, with floats and arrays.

        If it has one result, `dimensions` is the number of that result's axes.
        """
        if dispatcher not in self._functions:
            return dispatcher
        result = None if dimensions is None else Result(dimensions)
        return self._variant(self._functions[dispatcher], None, result)

    def origin_of(self, constant: object) -> Origins:
        original = self.originals.get(id(constant), constant)
        if isinstance(original, np.ndarray | np.generic):
            return Origin.NUMPY
        if isinstance(constant, tuple):
            return tuple(map(self.origin_of, constant))
        if isinstance(original, dict):
            return flat(tuple(map(self.origin_of, original.values())))
        if isinstance(original, list | tuple):
            samples = {type(item): item for item in original}
            return flat(tuple(map(self.origin_of, samples.values()))) | Origin.LIST
        return Origin.EITHER if callable(constant) else Origin.PYTHON

    def result_origin(
        self, function: object, given: Sequence[Origins], named: Mapping[str, Origins]
    ) -> Origins | None:
        if not (is_jitted(function) and (known := self._functions.get(function))):
            return None
        if (arguments := self._bind(known, given, named)) not in known.results:
            known.results[arguments] = Origin.EITHER  # What a recursive call gets.
            body = ssa.reconstruct_ssa(compiler.run_frontend(known.copy, inline_closures=True))
            constants = fold_constants(body, self.originals)
            known.results[arguments] = OriginAnalysis(body, arguments, constants, self).result
        return known.results[arguments]

    def helper(
        self, function: object, given: Sequence[Origins], named: Mapping[str, Origins]
    ) -> Any:
        """Return the version of a user's function for one call, or None for any other function."""
        if not (is_jitted(function) and (known := self._functions.get(function))):
            return None
        return self._variant(known, self._bind(known, given, named), None)

    def adopt_inner(self, body: ir.FunctionIR, outer: _Function) -> None:
        """Take over the nested functions that Numba did not inline, but made dispatchers of."""
        for value in (statement.value for statement in assignments(body)):
            inner: Any = value.value if isinstance(value, ir.Global) else None
            if is_jitted(inner) and "forceinline" not in inner.targetoptions:  # Ours all have it.
                value.value = self._register(_Function(inner.py_func, outer.codes))

    def _register(self, function: _Function) -> Any:
        count = function.copy.__code__.co_argcount + 1  # One more for a starred parameter.
        dispatcher = self._compile(_Variant(self, function, (Origin.EITHER,) * count, None))
        self._functions[dispatcher] = function
        return dispatcher

    def _bind(
        self, function: _Function, given: Sequence[Origins], named: Mapping[str, Origins]
    ) -> tuple[Origins, ...]:
        """Return the origin of each parameter in a call. Numba reports a call that does not fit."""
        origins: list[Origins] = []
        for index, parameter in enumerate(inspect.signature(function.copy).parameters.values()):
            if parameter.kind is parameter.VAR_POSITIONAL:
                origins.append(flat(tuple(given[index:])))
            elif index < len(given):
                origins.append(given[index])
            else:
                origins.append(named.get(parameter.name) or self.origin_of(parameter.default))
        return tuple(origins)

    def _variant(
        self, function: _Function, arguments: tuple[Origins, ...] | None, result: Result | None
    ) -> Any:
        if (key := (arguments, result)) not in function.variants:
            function.variants[key] = self._compile(_Variant(self, function, arguments, result))
        return function.variants[key]

    @staticmethod
    def _compile(variant: "_Variant") -> Any:
        pipeline = functools.partial(PythonCompiler, variant)
        return inlined(variant.function.copy, pipeline, boundscheck=True)


@dataclass(frozen=True)
class _Variant:
    """A function with the origins of its arguments, which are None if the loop calls it."""

    translation: Translation
    function: _Function
    arguments: tuple[Origins, ...] | None
    result: Result | None

    def code_of(self, place: ir.Loc) -> int:
        codes = self.function.codes
        return codes.get(place.line) or min(codes.values())

    def mark(self, function: ir.FunctionIR, arguments: tuple[types.Type, ...]) -> None:
        translation = self.translation
        translation.adopt_inner(function, self.function)
        origins = self.arguments or [
            Origin.NUMPY if isinstance(each, types.Array) else Origin.PYTHON for each in arguments
        ]
        constants = fold_constants(function, translation.originals)
        refuse_lists_compared_with_tuples(function, constants, translation.originals)
        analysis = OriginAnalysis(function, origins, constants, translation)
        OperationMarker(function, constants, analysis, self.result, translation.helper).run()


def line_numbers(code: CodeType) -> Iterator[int]:
    """Yield the line of each instruction, in nested functions too."""
    yield from (line or code.co_firstlineno for line, *_ in code.co_positions())
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from line_numbers(constant)
