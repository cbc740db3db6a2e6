"""Compiles a scripted controller, if it is a function of nothing but its arguments.

A task's function must compile, whereas a controller may be any Python. So this module also refuses
what would compile but behave differently, and its caller then plays the controller in Python.
"""

import inspect
import re
from collections.abc import Collection
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from simduct.core.errors import InputError, SimductError
from simduct.core.formula import Formula
from simduct.core.task import Task
from simduct.core.values import Array
from simduct.kernel.codegen.controller import readable_shapes, write_control
from simduct.kernel.cpu import cache
from simduct.kernel.cpu.compiler import load_kernel, toolchain
from simduct.kernel.cpu.diagnosis import reason_of
from simduct.kernel.cpu.formulas import FrozenFormula
from simduct.kernel.cpu.freezer import Freezer
from simduct.kernel.cpu.lowering.entries import Parameter, write_entries
from simduct.kernel.cpu.lowering.functions import Linked, Module
from simduct.kernel.cpu.machine_code import Code
from simduct.kernel.cpu.routines import Call


class UncompilableError(SimductError):
    """A controller has to run in Python. The message is the reason, as a clause."""


def compile_controller(task: Task, formula: Formula, *arrays: Array) -> Call:
    """Return the call of `write_control`'s function on `arrays`, which must be contiguous.

    Raises:
        UncompilableError: If the controller has to run in Python.
    """
    controller = _Controller(task, formula)
    module = Module(lambda _: Linked(controller.frozen.symbol, 0))
    parameters = [Parameter(array.dtype, array.shape[1:]) for array in arrays]
    write_entries(module, write_control(task, formula), parameters)
    code = load_kernel(module, controller)
    return Call(code.address("control.native"), arrays, code)


class _Controller:
    """The one formula of a controller's kernel."""

    def __init__(self, task: Task, formula: Formula) -> None:
        readable = readable_shapes(task, formula)
        shapes = [readable[name] for name in formula.reads]
        try:
            self.frozen = FrozenFormula(formula, shapes, toolchain(), _StrictFreezer())
        except Exception as error:  # Reading a user's objects can raise anything.
            first_sentence = re.split(r"\.(?:\s|$)", str(error))[0]
            reason = first_sentence.replace(formula.label, "it")
            raise UncompilableError(reason.rpartition("cannot be compiled: ")[2]) from None

    def compile(self) -> dict[str, Code]:
        """Return the formula's code by its symbol. A failure is cached too, as it is as slow."""
        fingerprint = self.frozen.fingerprint
        if reason := cache.load(fingerprint, "refusal"):
            raise UncompilableError(reason)
        if not (code := cache.load(fingerprint)):
            try:
                code = self.frozen.compile()
            except Exception as error:  # Numba raises many types, not all of them its own.
                cache.store(fingerprint, reason := reason_of(error), "refusal")
                raise UncompilableError(reason) from None
            if code.portable:
                cache.store(fingerprint, code)
        return {self.frozen.symbol: code}


class _StrictFreezer(Freezer):
    """Also refuses output, properties and opaque objects, any of which may act at each call."""

    def freeze(self, value: Any, uses: Collection[Any] = ()) -> Any:
        frozen = super().freeze(value, uses)
        if not self.cacheable:
            owner = value.__self__ if inspect.ismethod(value) else value
            kind = f"an object of the type {type(owner).__name__}"
            what = "an array of over 1 MB" if isinstance(value, np.ndarray) else kind
            raise InputError(f"it uses {what}.")
        return frozen

    def _namespace(self, value: Any, uses: Collection[Any]) -> ModuleType:
        for use in () if isinstance(value, ModuleType) else uses:
            stored = inspect.getattr_static(value, use.attributes[0], property())
            if isinstance(stored, property):
                raise use.refuse(f'reads "{use.attributes[0]}", which its object computes.')
        return super()._namespace(value, uses)

    def _function(self, function: FunctionType) -> Any:
        if _prints(function.__code__):
            raise InputError(f'"{function.__name__}" calls print.')
        return super()._function(function)


def _prints(code: CodeType) -> bool:
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return "print" in code.co_names or any(map(_prints, nested))
