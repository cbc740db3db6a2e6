"""The elementwise operators of a program, in ONNX's operators.

Some are composed of others. ONNX lacks them, or does not say what they give for NaN, or
onnxruntime has them only for float32.
"""

import math
from collections.abc import Callable

import numpy as np

from simduct.policy.export.onnx.nodes import Nodes

_STEEPEST = 1e30  # Its arc tangent is a right angle in float64 too.

_DIRECT = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "absolute": "Abs",
    "floor": "Floor",
    "ceil": "Ceil",
    "rint": "Round",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "tanh": "Tanh",
    "sin": "Sin",
    "cos": "Cos",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "equal": "Equal",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_not": "Not",
    "where": "Where",
}
_DIRECT_IN_FLOAT32 = {"tan": "Tan", "arcsin": "Asin", "arccos": "Acos"}


def write_function(node: Nodes, operator: str, *operands: str) -> str:
    """Write one of `operators.ELEMENTWISE`. For "where", the alternatives must be reals."""
    direct = _DIRECT | _DIRECT_IN_FLOAT32 if node.dtype == np.float32 else _DIRECT
    if operator in direct:
        return node(direct[operator], *operands)
    return _COMPOSED[operator](node, *operands)


def limited(node: Nodes, operator: str, value: str, limit: str | float) -> str:
    """Write the "minimum" or "maximum" of a value, which may be NaN, and a limit that is not."""
    is_beyond = node("Greater" if operator == "minimum" else "Less", value, limit)
    return node("Where", is_beyond, limit, value)


def _extreme(operator: str) -> Callable[[Nodes, str, str], str]:
    return lambda node, a, b: node("Where", node("IsNaN", b), b, limited(node, operator, a, b))


def _isfinite(node: Nodes, x: str) -> str:
    return node("Less", node("Abs", x), math.inf)


def _truncated_remainder(node: Nodes, a: str, b: str) -> tuple[str, str]:
    """Write C's `fmod`, and whether flooring the quotient lowers it by 1 from truncating it."""
    is_defined = node("And", _isfinite(node, a), node("Greater", node("Abs", b), 0.0))
    rest = node("Where", is_defined, node("Mod", a, b, fmod=1), math.nan)
    has_other_sign = node("Xor", node("Less", rest, 0.0), node("Less", b, 0.0))
    return rest, node("And", has_other_sign, node("Not", node("Equal", rest, 0.0)))


def _remainder(node: Nodes, a: str, b: str) -> str:
    rest, is_lowered = _truncated_remainder(node, a, b)
    return node("Where", is_lowered, node("Add", rest, b), rest)


def _floor_divide(node: Nodes, a: str, b: str) -> str:
    """Write it as Python does, for which 1 // 0.1 is 9 although 1 / 0.1 is 10."""
    rest, is_lowered = _truncated_remainder(node, a, b)
    truncated = node("Round", node("Div", node("Sub", a, rest), b))
    floored = node("Sub", truncated, node.cast(is_lowered))
    return node("Where", node("Equal", b, 0.0), node("Div", a, b), floored)


def _expm1(node: Nodes, x: str) -> str:
    return node("Mul", node("Tanh", node("Mul", x, 0.5)), node("Add", node("Exp", x), 1.0))


def _log1p(node: Nodes, x: str) -> str:
    """Write the logarithm of the rounded sum, corrected by the share that rounding changed."""
    total = node("Add", x, 1.0)
    corrected = node("Mul", node("Log", total), node("Div", x, node("Sub", total, 1.0)))
    is_itself = node("Or", node("Equal", total, 1.0), node("Equal", x, math.inf))
    return node("Where", is_itself, x, corrected)


def _arctan(node: Nodes, x: str) -> str:
    if node.dtype == np.float32:
        return node("Atan", x)
    x = limited(node, "minimum", limited(node, "maximum", x, -_STEEPEST), _STEEPEST)
    rough = node.cast(node("Atan", node.cast(x, np.float32)))
    sine, cosine = node("Sin", rough), node("Cos", rough)
    # The angle that is missing is so small that it equals its tangent, which is this quotient.
    across = node("Sub", node("Mul", x, cosine), sine)
    along = node("Add", node("Mul", x, sine), cosine)
    return node("Add", rough, node("Div", across, along))


def _arcsin(node: Nodes, x: str) -> str:
    cosine = node("Sqrt", node("Mul", node("Sub", 1.0, x), node("Add", 1.0, x)))
    return _arctan(node, node("Div", x, cosine))


def _arccos(node: Nodes, x: str) -> str:
    tangent_of_half = node("Sqrt", node("Div", node("Sub", 1.0, x), node("Add", 1.0, x)))
    return node("Mul", _arctan(node, tangent_of_half), 2.0)


def _arctan2(node: Nodes, y: str, x: str) -> str:
    def has_minus(value: str) -> str:  # As -0 has.
        return node("Or", node("Less", value, 0.0), node("Less", node("Div", 1.0, value), 0.0))

    # Two zeros or two infinities have no quotient. The signs give 0, 1 or -1 in its place.
    is_diagonal = node("Equal", node("Abs", y), node("Abs", x))
    diagonal = node("Mul", node("Sign", y), node("Sign", x))
    angle = _arctan(node, node("Where", is_diagonal, diagonal, node("Div", y, x)))
    half_turn = node("Where", has_minus(y), -math.pi, math.pi)
    return node("Where", has_minus(x), node("Add", angle, half_turn), angle)


def _to_float32(node: Nodes, x: str) -> str:
    return x if node.dtype == np.float32 else node.cast(node.cast(x, np.float32))


_COMPOSED: dict[str, Callable[..., str]] = {
    "minimum": _extreme("minimum"),
    "maximum": _extreme("maximum"),
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "expm1": _expm1,
    "log1p": _log1p,
    "tan": lambda node, x: node("Div", node("Sin", x), node("Cos", x)),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _arctan,
    "arctan2": _arctan2,
    "not_equal": lambda node, a, b: node("Not", node("Equal", a, b)),
    "isfinite": _isfinite,
    "to_real": Nodes.cast,
    "to_float32": _to_float32,
}
