"""Measures how far a task is from each of its end conditions, as a number with a gradient.

A comparison `a > b` holds by `a - b`. "And" holds by the least of its parts, "or" by the greatest,
and "not" by the negative, as in the robustness of signal temporal logic (Donzé and Maler, 2010).
"""

from collections.abc import Mapping, Sequence

import numpy as np

from simduct.core.values import Array, Floats
from simduct.program.interpreter import evaluate_all
from simduct.program.operators import LOGIC, OPERATORS
from simduct.program.program import Operation, Program

_SIGNS = {"greater": 1, "greater_equal": 1, "less": -1, "less_equal": -1}
_CONNECTIVES = (*LOGIC, "where", "any", "all", "to_real", "take", "join")
_LARGEST = 1e6  # The margin of whatever is true or false by no measure, such as a constant.


class Margin:
    """The margin to the condition that is the output `name` of a program.

    It is negative where the condition holds. Each comparison counts in units of its own median
    distance in the `usual` inputs, so a margin of 1 is ordinary whatever the signals' units are.
    """

    def __init__(self, program: Program, name: str, usual: Mapping[str, Array]) -> None:
        self._program, self._position = program, program.outputs[name].position
        self._units: dict[int, float] = {}
        parts = {self._position}
        for position in range(self._position, -1, -1):
            operation = program.operations[position]
            if position in parts and operation.operator in _CONNECTIVES:
                parts.update(operation.operands)
        self._parts = sorted(parts)  # The operations whose truth counts, with operands first.
        self(usual)

    def __call__(self, inputs: Mapping[str, Array]) -> Floats:
        """Return a margin for each row of the inputs, or a single one if it depends on none."""
        values, truths = evaluate_all(self._program, inputs), dict[int, Floats]()
        for position in self._parts:
            operation = self._program.operations[position]
            if operation.operator in _CONNECTIVES:
                truths[position] = _combined(operation, [truths[n] for n in operation.operands])
            else:
                truths[position] = self._measured(position, values)
        return -truths[self._position][:, 0]

    def _measured(self, position: int, values: Sequence[Array]) -> Floats:
        """Return by how much a comparison holds. Anything else is true or false by no measure."""
        operation = self._program.operations[position]
        unmeasured = np.where(values[position], _LARGEST, -_LARGEST)
        if operation.operator not in _SIGNS:
            return unmeasured
        left, right = (values[each] for each in operation.operands)
        with np.errstate(all="ignore"):  # A branch that Python would not take may hold NaN.
            excess = _SIGNS[operation.operator] * (left - right)
        finite = np.isfinite(excess)
        if position not in self._units:
            median = np.median(np.abs(excess[finite])) if finite.any() else 0.0
            self._units[position] = float(median) or 1.0
        return np.where(finite, excess / self._units[position], unmeasured)


def _combined(operation: Operation, truths: Sequence[Floats]) -> Floats:
    """Return by how much the result of one of the `_CONNECTIVES` is true, given its operands'."""
    match operation.operator:
        case "logical_and":
            return np.asarray(np.minimum(*truths))
        case "logical_or":
            return np.asarray(np.maximum(*truths))
        case "logical_not":
            return -truths[0]
        case "where":
            condition, then, otherwise = truths
            branches = np.minimum(condition, then), np.minimum(-condition, otherwise)
            return np.asarray(np.maximum(*branches))
        case "any":
            return OPERATORS["max"](operation, *truths)
        case "all":
            return OPERATORS["min"](operation, *truths)
    return OPERATORS[operation.operator](operation, *truths)
