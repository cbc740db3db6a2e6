"""A `Policy` as ONNX nodes. Between nodes, a choice is a number that counts from 0."""

from collections.abc import Iterable, Sequence

import numpy as np
from gymnasium import spaces

from simduct.learn.coding import ActionDecoder, Array
from simduct.learn.export.nodes import Nodes
from simduct.learn.normaliser import LIMIT
from simduct.learn.policy import Policy

_OPERATORS = {"tanh": "Tanh", "relu": "Relu"}


def write_policy(node: Nodes, policy: Policy, seen: str) -> str:
    """From flat observations to the flat action."""
    weights, space = policy.weights, policy.action_space
    layers = [
        (weights[f"actor.{depth}.weight"].T, weights[f"actor.{depth}.bias"])
        for depth in range(len(policy.hidden) + 1)
    ]
    outputs = write_layers(node, layers, policy.form.activation, normalised(node, policy, seen))
    outputs = node("Tanh", outputs) if policy.form.squashed else outputs
    decoder = ActionDecoder(space)
    if isinstance(space, spaces.Box):
        return held(node, space, node.affine(outputs, decoder.half.ravel(), decoder.middle.ravel()))
    scores = node.split(outputs, decoder.choices)
    return node.join([node.cast(node("ArgMax", each, axis=1)) for each in scores])


def normalised(node: Nodes, policy: Policy, seen: str) -> str:
    centred = node("Sub", seen, policy.weights["normaliser.mean"])
    return node.clip(node("Div", centred, policy.weights["normaliser.deviation"]), -LIMIT, LIMIT)


def write_layers(
    node: Nodes, layers: Iterable[tuple[Array, Array]], activation: str, value: str
) -> str:
    for depth, (weight, bias) in enumerate(layers):
        value = node("Gemm", node(_OPERATORS[activation], value) if depth else value, weight, bias)
    return value


def held(node: Nodes, space: spaces.Box, action: str) -> str:
    """Within the limits of the space, and rounded to its type."""
    return node.rounded(node.clip(action, space.low.ravel(), space.high.ravel()), space.dtype)


def one_hot(node: Nodes, value: str, choices: Sequence[int]) -> str:
    elements = node.constant(np.repeat(np.arange(len(choices)), choices), np.int64)
    alternatives = np.concatenate([np.arange(count) for count in choices])
    return node.cast(node("Equal", node("Gather", value, elements, axis=1), alternatives))
