"""Writes dense layers with int16 weights and activations, for chips without floating point.

Each integer stands for a real number times a scale, and all scales are folded into the weights.
An input's range is spread over all of int16, so saturation does the clipping. The weights are as
large as they can be if no input is to overflow a sum of 32 bits.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Array, Floats
from simduct.policy.controller.networks import Layers
from simduct.policy.normaliser import LIMIT
from simduct.policy.policy import ACTIVATIONS, Policy
from simduct.program.builder import Value
from simduct.program.operators import LARGEST_INT16, LARGEST_INT32, SEGMENTS, largest_sums
from simduct.program.program import Kind

MOST_UNITS = 4096  # In a layer, and among the inputs. Beyond it the weights keep too few digits.

_TANH_END = 5.0  # Beyond it, tanh is within 1e-4 of its limit.
_TANH = np.rint(LARGEST_INT16 * np.tanh(np.linspace(0, _TANH_END, SEGMENTS + 1)))
_TRIALS = 512  # Inputs from which the range of a sum is estimated.
_HEADROOM = 2.0
_NEGLIGIBLE = 1e-3  # Counts.


@dataclass(frozen=True, eq=False)
class FixedPointLayers:
    """A `WriteLayers` in fixed point, for inputs that lie between `low` and `high`."""

    low: Floats
    high: Floats

    @classmethod
    def for_policy(cls, policy: Policy, low: Floats, high: Floats) -> "FixedPointLayers":
        """Return the one for a policy whose flat observations are clipped to these limits."""
        mean, deviation = (policy.weights[f"normaliser.{each}"] for each in ("mean", "deviation"))
        return cls(*(np.clip((end - mean) / deviation, -LIMIT, LIMIT) for end in (low, high)))

    def __call__(self, layers: Layers, activation: str, value: Value) -> Value:
        code = value.builder
        middle, half = (self.high + self.low) / 2, (self.high - self.low) / 2
        (weight, bias), *others = layers
        # The first layer now takes inputs on [-1, 1], and none that it would ignore.
        weight, bias = half[:, None] * weight, bias + middle @ weight
        used = np.flatnonzero(weight.any(axis=1)) if weight.any() else np.zeros(1, np.intp)
        layers = [(weight[used], bias), *others]
        _require_size(layers)
        gain = LARGEST_INT16 / np.where(half > 0, half, 1.0)
        parts = zip(*_unscaled(_Scaled(value, middle, gain)), strict=True)
        sources, offsets, gains = (code.join(each)[used] for each in parts)
        scaled = (sources - offsets.named("input_middles")) * gains.named("input_gains")
        value = code.write("to_int16", [scaled], scaled.shape, Kind.INT16).named("layer_0")

        scales = np.full(len(used), float(LARGEST_INT16))
        ranges = _ranges(layers, activation)
        for depth, ((weight, bias), reach) in enumerate(zip(layers, ranges, strict=True), 1):
            is_hidden = depth < len(layers)
            is_tanh = is_hidden and activation == "tanh"
            wanted = np.full(len(bias), 2**15 / _TANH_END) if is_tanh else LARGEST_INT16 / reach
            table, shift = _table(weight.T / scales * wanted[:, None], bias * wanted, depth)
            operands = [value, code.constant(table, Kind.INT16).named(f"weights_{depth}")]
            value = code.write("dense_int16", operands, bias.shape, Kind.INT16, np.array([shift]))
            scales = wanted
            if is_tanh:
                operands = [value, code.constant(_TANH, Kind.INT16).named("tanh_table")]
                value = code.write("interpolate_int16", operands, bias.shape, Kind.INT16)
                scales = np.full(len(bias), float(LARGEST_INT16))
            elif is_hidden:
                value = code.write("relu_int16", [value], bias.shape, Kind.INT16)
            value.named(f"layer_{depth}")
        return code.apply("multiply", value, 1 / scales)


def _require_size(layers: Layers) -> None:
    if (widest := max(max(weight.shape) for weight, _ in layers)) > MOST_UNITS:
        raise InputError(
            f"In fixed point a network may have {MOST_UNITS:,} inputs, and as many units in a "
            f"layer. This one has {widest:,}. Leave out --dtype int16."
        )


def _ranges(layers: Layers, activation: str) -> list[Floats]:
    """Return the size at which each sum of each layer saturates, for inputs on [-1, 1].

    Interval arithmetic gives a size that no sum exceeds, but it wastes several bits with each ReLU
    layer. So it is cut to a multiple of the largest sum at random inputs, half of them corners.
    """
    activate, inputs = ACTIVATIONS[activation], len(layers[0][0])
    trials = np.random.default_rng(0).uniform(-1, 1, (_TRIALS, inputs))
    trials[::2] = np.sign(trials[::2])
    low, high, ranges = -np.ones(inputs), np.ones(inputs), []
    for weight, bias in layers:
        middle, spread = (high + low) / 2 @ weight + bias, (high - low) / 2 @ np.abs(weight)
        sums = trials @ weight + bias
        reach = np.minimum(np.abs(middle) + spread, _HEADROOM * np.abs(sums).max())
        # A unit that is always 0 can have any scale, and the smallest range spares the next layer.
        ranges.append(np.maximum(reach, 1e-6 * (reach.max() or 1.0)))
        trials, low, high = map(activate, (sums, middle - spread, middle + spread))
    return ranges


def _table(weights: Floats, biases: Floats, depth: int) -> tuple[Array, int]:
    """Return the table and the shift of "dense_int16" that are closest to these, in counts."""
    for shift in reversed(range(17)):
        whole = np.rint(weights * 2**shift)
        starts = np.rint(biases * 2**shift) + 2**shift // 2  # The shift then rounds to the nearest.
        fits = largest_sums(whole, starts).max() <= LARGEST_INT32
        if fits and np.abs(whole).max() <= LARGEST_INT16:
            return np.hstack([starts.astype("<i4")[:, None].view("<i2"), whole]), shift
    raise InputError(
        f"The weights of layer {depth} are too large for fixed point. Distil the policy with "
        "--hidden, or leave out --dtype int16."
    )


class _Scaled(NamedTuple):
    """Stands for `(source - middle) * gain`, which is then saturated to int16."""

    source: Value
    middle: Floats
    gain: Floats


def _unscaled(scaled: _Scaled) -> list[_Scaled]:
    """Return the same numbers in consecutive parts, from sources as early in the program as can be.

    A sensor's scaling and the normaliser thus become one subtraction and one multiplication, and
    their clipping is left to the saturation.
    """
    source, middle, gain = scaled
    code, operation = source.builder, source.operation
    operator = operation.operator
    operands = [Value(code, at, (code.operations[at].size,)) for at in operation.operands]
    if operator == "join":
        ends = np.cumsum([each.size for each in operands])[:-1]
        parts = zip(operands, np.split(middle, ends), np.split(gain, ends), strict=True)
        return [each for part in parts for each in _unscaled(_Scaled(*part))]
    if operator == "to_float32":
        return _unscaled(_Scaled(operands[0], middle, gain))
    constant = operands[1].constant if len(operands) == 2 else None
    if constant is not None and operands[0].size == source.size:
        counts, end = (constant - middle) * np.abs(gain), LARGEST_INT16 - _NEGLIGIBLE
        is_finite = np.isfinite(constant).all()
        if operator in ("add", "subtract") and is_finite:
            moved = middle - constant if operator == "add" else middle + constant
            return _unscaled(_Scaled(operands[0], moved, gain))
        if operator == "multiply" and is_finite and constant.all():
            return _unscaled(_Scaled(operands[0], middle / constant, gain * constant))
        if (operator == "maximum" and (counts <= -end).all()) or (
            operator == "minimum" and (counts >= end).all()
        ):
            return _unscaled(_Scaled(operands[0], middle, gain))
    # A middle of exactly 0 needs no subtraction.
    return [_Scaled(source, np.where(np.abs(middle * gain) < _NEGLIGIBLE, 0.0, middle), gain)]
