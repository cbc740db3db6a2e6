"""Measures how far a task is from each of its end conditions, as a number with a gradient.

A comparison `a > b` holds by `a - b`. "And" holds by the least of its parts, "or" by the greatest,
and "not" by the negative, as in the robustness of signal temporal logic (Donzé and Maler, 2010).
"""

from collections.abc import Iterator, Mapping

import numpy as np

from simduct.core.values import Array, Floats
from simduct.program.interpreter import evaluate_all
from simduct.program.operators import OPERATORS
from simduct.program.program import Program

_SIGNS = {"greater": 1, "greater_equal": 1, "less": -1, "less_equal": -1}
_LARGEST = 1e6  # The margin of whatever is true or false by no measure, such as a constant.


class Margin:
    """The margin to the condition that is the output `name` of a program.

    It is negative where the condition holds. Each comparison counts in units of its own median
    distance in the `usual` inputs, so a margin of 1 is ordinary whatever the signals' units are.
    """

    def __init__(self, program: Program, name: str, usual: Mapping[str, Array]) -> None:
        self._program, self._position = program, program.outputs[name].position
        self._units: dict[int, float] = {}
        self(usual)

    def __call__(self, inputs: Mapping[str, Array]) -> Floats:
        """Return a margin for each row of the inputs."""
        values, known = evaluate_all(self._program, inputs), dict[int, Floats]()

        def truth(position: int) -> Floats:
            if position not in known:
                operands = self._program.operations[position].operands
                known[position] = self._truth(position, values, map(truth, operands))
            return known[position]

        return -truth(self._position)[:, 0]

    def _truth(self, position: int, values: list[Array], truths: Iterator[Floats]) -> Floats:
        """Return by how much an operation's result is true, given that of its operands."""
        operation = self._program.operations[position]
        match operation.operator:
            case operator if operator in _SIGNS:
                left, right = (values[each] for each in operation.operands)
                excess = _SIGNS[operator] * (left - right)
                if position not in self._units:
                    self._units[position] = float(np.median(np.abs(excess))) or 1.0
                return np.asarray(excess / self._units[position])
            case "logical_and":
                return np.asarray(np.minimum(*truths))
            case "logical_or":
                return np.asarray(np.maximum(*truths))
            case "logical_not":
                return -next(truths)
            case "where":
                condition, then, otherwise = truths
                branches = np.minimum(condition, then), np.minimum(-condition, otherwise)
                return np.asarray(np.maximum(*branches))
            case "any" | "all" as operator:
                parts = next(truths)
                parts = parts.reshape(len(parts), operation.size, -1)
                return np.asarray((np.max if operator == "any" else np.min)(parts, axis=2))
            case "to_real":
                return next(truths)
            case "take" | "join":
                return OPERATORS[operation.operator](operation, *truths)
        return np.where(values[position], _LARGEST, -_LARGEST)
